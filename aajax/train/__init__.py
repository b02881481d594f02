"""Training: one step for children and final models, and the loop around it for the latter."""

from aajax.train.trained import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model"]
