"""Training a model with a policy, and using the trained model."""

from aajax.train.export import export_model
from aajax.train.prediction import predict_files
from aajax.train.run import train
from aajax.train.trained import TrainedModel, load_model

__all__ = ["TrainedModel", "export_model", "load_model", "predict_files", "train"]
