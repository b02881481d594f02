"""Opening a training workdir as a model that predicts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aajax.data.dataset import Split
from aajax.distributed.devices import Cluster
from aajax.files import as_path
from aajax.models.registry import build_model
from aajax.train.checkpoints import open_checkpoints
from aajax.train.classifier import Classifier, ImageSource, Scores
from aajax.train.step import Variables
from aajax.train.workdir import read_config
from aajax.transforms.preprocessing import Preprocessing


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The latest checkpoint of a run.

    Attributes:
        class_names: in the order of the model's outputs.
        step: how many steps it was trained for.
        variables: the Flax variables of `module`.
    """

    class_names: tuple[str, ...]
    step: int
    variables: Variables = field(repr=False)
    _classifier: Classifier = field(repr=False)

    @property
    def module(self) -> nn.Module:
        return self._classifier.model

    def predict(self, images: Iterable[ImageSource]) -> np.ndarray:
        """Class probabilities, a row an image, after the run's own resizing and standardising.

        `images` is a uint8 NHWC array, or a list of paths or of uint8 HWC arrays. They may have
        any size if the model's images are square.
        """
        return self._classifier.predict(self.variables, images)


def load_model(workdir: str | os.PathLike[str]) -> TrainedModel:
    """The model that `aajax train` left in `workdir`. It opens on any devices."""
    config = read_config(as_path(workdir), "train")
    checkpoints = open_checkpoints(as_path(workdir))
    variables = jax.device_put(checkpoints.restore_weights())
    classifier = classifier_from(config["settings"], config["inputs"], Cluster.found())
    names = tuple(config["inputs"]["class_names"])
    return TrainedModel(names, checkpoints.latest_step or 0, variables, classifier)


def score_model(model: TrainedModel, split: Split) -> Scores:
    return model._classifier.score(model.variables, split, Cluster.found())


def classifier_from(
    settings: Mapping[str, Any], inputs: Mapping[str, Any], cluster: Cluster
) -> Classifier:
    """From the two sections of config.json that describe it."""
    baseline = {name: settings[name] for name in ("flip", "pad", "colour_jitter", "cutout")}
    return Classifier(
        build_model(settings["arch"], len(inputs["class_names"]), cluster.compute_dtype),
        Preprocessing(tuple(inputs["mean"]), tuple(inputs["std"]), **baseline),
        tuple(inputs["image_shape"]),
        settings["crop_fraction"],
        settings["micro_batch"],
    )
