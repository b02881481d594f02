"""From a split to the arrays that a model trains on."""
