"""Bayesian optimization of all that an expert chooses, with a full-length child for each trial.

`affinity` measures how strange each operation looks to a trained child. `space` turns that into
the policies to choose from, `model` into a prior on their rewards, and `strategy` chooses.
"""
