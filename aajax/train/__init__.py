"""Training: one step for children and final models, and the loop around it for the latter."""
