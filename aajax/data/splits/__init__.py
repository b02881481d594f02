"""Which images are trained on and which are scored, so that none is both."""
