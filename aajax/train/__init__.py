"""Training a model with a policy, and using the trained model."""

from aajax.train.run import train
from aajax.train.trained import TrainedModel, load_model

__all__ = ["TrainedModel", "load_model", "train"]
