"""Bayesian optimization of all that an expert chooses, with a full-length child for each trial.

`probes` measures how strange each operation looks to a trained child. `space` turns that into the
policies to choose from, and `model` into a prior on their rewards. `strategy` chooses the trials,
and `finals` the result.
"""
