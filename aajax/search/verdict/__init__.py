"""Whether a policy helps: the controls, comparisons, the paper's analyses and the report."""
