"""What all children of a run share: the images, the devices and the model to start from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np

from aajax.data.batches.reduced import SearchData
from aajax.data.dataset import Examples
from aajax.distributed.devices import Cluster, copy_to_each
from aajax.train.sizing import Sizing
from aajax.train.weights import Weights

SplitName = Literal["train", "validation", "test"]

_MAX_SCORING_BATCH = 250
_MAX_SCORING_PIXELS = _MAX_SCORING_BATCH * 32 * 32
_SCORED_TRAINING_IMAGES = 1000


class PlacedData:
    """The images on each of these devices. A split is copied there when it is first used."""

    def __init__(self, data: SearchData, devices: Sequence[Any]) -> None:
        self._data, self._devices = data, devices
        fitting = _MAX_SCORING_PIXELS // math.prod(data.validation.images.shape[1:3])
        self.scoring_batch = min(max(fitting, 16), _MAX_SCORING_BATCH)
        self._scored: dict[SplitName, tuple[list[jax.Array], np.ndarray]] = {}

    @cached_property
    def train(self) -> Examples:
        return copy_to_each(self._data.train, self._devices)

    def scored(self, split: SplitName) -> tuple[list[jax.Array], np.ndarray]:
        """Returns a split's batches and labels. Of the training images, it takes a sample."""
        if split not in self._scored:
            images, labels = getattr(self._data, split)
            step = math.ceil(len(labels) / _SCORED_TRAINING_IMAGES) if split == "train" else 1
            self._scored[split] = self.batches(images[::step]), labels[::step]
        return self._scored[split]

    def batches(self, images: np.ndarray) -> list[jax.Array]:
        """Returns batches of one shape, so that one compilation scores any images."""
        images = np.pad(images, [(0, -len(images) % self.scoring_batch), *[(0, 0)] * 3])
        batches = np.split(images, len(images) // self.scoring_batch)
        return [copy_to_each(batch, self._devices) for batch in batches]


@dataclass(frozen=True, eq=False)
class Setup:
    """The things that the settings of a search only name.

    Attributes:
        cluster: all devices of the run.
        children_per_device: overrides the choice of how many children a device trains at once.
        module: the user's own child, if the setting `child_arch` stands for one.
        weights: those that the setting `weights` stands for.
        model: what `train` would choose, if the child is a cheaper form of that.
    """

    data: SearchData
    cluster: Cluster
    children_per_device: int | None = None
    module: nn.Module | None = None
    weights: Weights | None = None
    model: Sizing | None = None
    _placed: dict[object, PlacedData] = field(default_factory=dict, init=False, repr=False)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """That of a child's input. A fine-tune crops it from larger training images."""
        return self.data.validation.images.shape[1:]

    def placed_on(self, devices: tuple[Any, ...]) -> PlacedData:
        return self._placed.setdefault(devices, PlacedData(self.data, devices))
