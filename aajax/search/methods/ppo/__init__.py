"""The paper's search, in which a controller learns from many trials, and its simpler rivals."""
