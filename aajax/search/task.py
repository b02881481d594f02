"""What a policy is for: a dataset and, in a fine-tune, the weights that it starts from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn

from aajax.data.batches.aspect import whole_from
from aajax.data.batches.balance import is_uneven
from aajax.data.batches.reduced import MIXED_IMAGE_SIZE, SearchData, search_data
from aajax.data.dataset import Dataset
from aajax.data.decoding.scale import PixelScale
from aajax.data.target import Target
from aajax.distributed.devices import Cluster
from aajax.models import small
from aajax.runs.config import differences, name_of
from aajax.runs.progress import Progress
from aajax.runs.reading import DataReader, for_defaults
from aajax.search.budget import LAPTOP_FLOPS
from aajax.search.children.setup import Setup
from aajax.search.config import (
    PRETRAINED,
    ChildConfig,
    SearchConfig,
    preset_config,
    quick_epochs,
    with_epochs,
)
from aajax.search.options import ChildOptions
from aajax.train.config import RECIPES
from aajax.train.mirroring import may_flip
from aajax.train.recipes import fine_tune_epochs
from aajax.train.sizing import Sizing, affordable_size, from_scratch, has_small_images
from aajax.train.weights import Weights
from aajax.transforms.preprocessing import unfit_operations

_PASSES_IN_A_VERDICT = 48_000  # forward passes of one image
_LEAST_SIDE, _MOST_SIDE = 24, 64  # of the images of a child from scratch


@dataclass(frozen=True, eq=False)
class Task:
    """The inputs of a search or a comparison, from which its defaults follow."""

    options: ChildOptions
    reader: DataReader
    weights: Weights | None
    cluster: Cluster
    progress: Progress = field(default_factory=Progress)
    target: Target | None = None
    _decoded: dict[object, SearchData] = field(default_factory=dict, init=False, repr=False)

    @property
    def dataset(self) -> Dataset:
        return self.reader.dataset

    def data(self, config: ChildConfig, stored_scale: PixelScale | None = None) -> SearchData:
        """Returns the images as these children take them. A stored run gives its pixel scale."""
        dataset = (
            self.reader.as_stored(stored_scale, config.bands) if stored_scale else self.dataset
        )
        sizes = config.train_size, config.image_size, config.held_out_size
        rules = config.cuts_test, config.near_copies, config.whole_from
        if (key := (dataset, sizes, rules)) not in self._decoded:
            crop, seen = (self.weights.crop, self.weights.seen) if self.weights else (None, None)
            self._decoded[key] = search_data(dataset, *sizes, crop, seen, *rules, self.target)
        return self._decoded[key]

    def setup(self, data: SearchData, children_per_device: int | None = None) -> Setup:
        arch = self.options.child_arch
        module = arch if isinstance(arch, nn.Module) else None
        return Setup(data, self.cluster, children_per_device, module, self.weights, self._model)

    def defaults(self, preset: str, flops: float, **fixed: Any) -> SearchConfig:
        """Returns the preset, fitted to the data and to the weights.

        Args:
            preset: its name.
            flops: what the budget is worth. It decides the children's image size.
            **fixed: settings to fit it to, where the options do not give them.
        """
        dataset, weights = self.dataset, self.weights
        config = preset_config(preset, dataset.name)
        if weights:
            child = PRETRAINED.values_of(ChildConfig)
            config = PRETRAINED if preset == "quick" else replace(config, **child)
        unfit = unfit_operations(config.operations, dataset.scale.dtype, dataset.bands)
        given = self.options.settings()
        fixed |= {name: given[name] for name in given.keys() & {"train_size", "image_size", "tune"}}
        config = replace(
            config,
            balance=is_uneven(dataset.train.labels) and not dataset.official,
            multi_label=dataset.multi_label,
            bands=dataset.bands,
            whole_from=None if dataset.official and not weights else whole_from(dataset),
            near_copies=True,
            operations=tuple(name for name in config.operations if name not in unfit),
            **fixed,
        )
        if not weights and preset == "quick":
            config = self.with_cheaper_child(config, flops)
            return with_epochs(config, quick_epochs(self._count(config)))
        if not weights:
            return config
        size = config.image_size or affordable_size(
            weights, flops / _PASSES_IN_A_VERDICT, self.cluster
        )
        tune = fixed.get("tune", weights.usual_tune)
        flip = self.options.flip is None and may_flip(weights, dataset, size, self.progress)
        config = replace(config, image_size=size, tune=tune, flip=self.options.flip or flip)
        optimizer = replace(config.child, epochs=fine_tune_epochs(self._count(config)))
        optimizer = weights.with_fitting_rates(optimizer, tune, dataset, size, False)
        return replace(config, child=optimizer, child_arch=weights.arch, weights=weights.digest)

    def with_cheaper_child(self, config: SearchConfig, flops: float) -> SearchConfig:
        """Half of what a larger budget buys goes to pixels, and the rest to more children."""
        if not self._has_plain_child:
            return config
        side = 8 * round(MIXED_IMAGE_SIZE * (flops / LAPTOP_FLOPS) ** 0.25 / 8)
        side, shape = min(max(side, _LEAST_SIDE), _MOST_SIDE), self.dataset.image_shape
        is_cheap = shape and math.prod(shape) <= max(MIXED_IMAGE_SIZE**2, 2 * side**2)
        # The model will see small images in their own shape, so the child must too.
        is_small_oblong = shape and has_small_images(shape) and shape[0] != shape[1]
        if config.image_size or is_cheap or is_small_oblong:
            return config
        return replace(config, image_size=side, child_arch=small.name_of(1, small.depth_for(side)))

    def given(self) -> dict[str, Any]:
        """Returns the settings that the options give. A user's own code is there by its name."""
        given = self.options.settings()
        given |= {n: name_of(given[n]) for n in given.keys() & {"child_arch", "reward", "strategy"}}
        given |= {"target": self.target.fingerprint} if self.target else {}
        return given | ({"bands": self.dataset.bands} if self.options.bands else {})

    def implied(self, preset: str) -> set[str]:
        """Returns the settings that are chosen by naming weights or one of the paper's datasets."""
        if self.weights:
            return {"weights"}
        return set(differences(*(preset_config(preset, name) for name in ("", self.dataset.name))))

    @property
    def _has_plain_child(self) -> bool:
        """Whether the child is one of the plain networks, which `train` takes for such data."""
        arch, options = self.options.child_arch or "small", self.options
        is_papers = self.dataset.name in RECIPES or options.preset_name == "paper"
        return not (self.weights or is_papers) and isinstance(arch, str) and bool(small.find(arch))

    @property
    def _model(self) -> Sizing | None:
        if not self._has_plain_child:
            return None
        return from_scratch(self.dataset, self.cluster, None, self.options.image_size)

    def _count(self, config: ChildConfig) -> int:
        def data(config: ChildConfig, near_copies: bool) -> SearchData:
            return self.data(replace(config, near_copies=near_copies))

        return len(for_defaults(data, config).train.labels)
