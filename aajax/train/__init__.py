"""Training a model with a policy, and using the trained model."""

from aajax.train.export import export_model
from aajax.train.fragility import robustness
from aajax.train.fragility_result import Robustness
from aajax.train.prediction import predict_files
from aajax.train.run import train
from aajax.train.trained import TrainedModel, load_model

__all__ = [
    "Robustness",
    "TrainedModel",
    "export_model",
    "load_model",
    "predict_files",
    "robustness",
    "train",
]
