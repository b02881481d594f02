"""What a policy is for: a dataset and, in a fine-tune, the weights that it starts from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aajax.data.batches.balance import is_uneven
from aajax.data.batches.reduced import SearchData, search_data
from aajax.data.dataset import Dataset
from aajax.data.decoding.scale import PixelScale
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.arguments import Arguments, dataset_as_stored
from aajax.runs.config import Request, differences
from aajax.runs.progress import Progress
from aajax.search.config import (
    BAYESIAN,
    PRETRAINED,
    ChildConfig,
    SearchConfig,
    preset_config,
    quick_epochs,
    search_request,
    with_bayesian_search,
)
from aajax.train.recipes import fine_tune_epochs
from aajax.train.weights import Weights, load_weights
from aajax.transforms.preprocessing import unfit_operations

# The default image size lets a slow CPU finish a verdict within the budget. It goes by these
# figures and not by a timing, so that the same command gives the same size.
_FLOPS_A_CORE = 50e9  # a second
_PASSES_A_VERDICT = 48_000  # forward passes of one image
_SMALLEST_IMAGE = 96  # a pretrained model recognizes little in smaller ones


@dataclass(frozen=True, eq=False)
class Task:
    dataset: Dataset
    weights: Weights | None = None
    _decoded: dict[object, SearchData] = field(default_factory=dict, init=False, repr=False)
    _as_stored: dict[object, "Task"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, dataset: Dataset, arguments: Arguments, progress: Progress) -> Self:
        if "weights" not in arguments:
            return cls(dataset)
        arch = arguments.get("child_arch")
        return cls(dataset, load_weights(arguments["weights"], dataset, arch, progress))

    @property
    def digest(self) -> str:
        return self.weights.digest if self.weights else ""

    @property
    def source(self) -> str:
        return self.weights.source if self.weights else ""

    def as_stored(self, arguments: Arguments, scale: PixelScale, bands: int | None) -> "Task":
        """With the data of `arguments` read as a stored run with this scale and bands reads it."""
        if (key := (scale, bands)) not in self._as_stored:
            dataset = dataset_as_stored(self.dataset, arguments, scale, bands)
            if dataset is self.dataset:
                return self
            self._as_stored[key] = Task(dataset, self.weights)
        return self._as_stored[key]

    def data(self, config: ChildConfig) -> SearchData:
        """The images at the sizes that these children take. They are decoded once."""
        sizes = config.train_size, config.image_size, config.held_out_size
        if sizes not in self._decoded:
            crop, seen = (self.weights.crop, self.weights.seen) if self.weights else (None, None)
            self._decoded[sizes] = search_data(self.dataset, *sizes, crop, seen)
        return self._decoded[sizes]

    def defaults(self, preset: str, arguments: Arguments, cluster: Cluster) -> SearchConfig:
        """The preset, fitted to the labels and to the weights."""
        dataset, weights = self.dataset, self.weights
        config = preset_config(preset, dataset.name)
        if weights:
            config = (
                PRETRAINED if preset == "quick" else replace(config, **PRETRAINED.child_settings())
            )
        balance = is_uneven(dataset.train.labels) and not dataset.official
        config = replace(config, balance=balance, multi_label=dataset.multi_label)
        unfit = unfit_operations(config.operations, dataset.scale.dtype, dataset.bands)
        fitting = tuple(name for name in config.operations if name not in unfit)
        config = replace(config, operations=fitting, bands=dataset.bands)
        if not weights:
            if preset == "quick":
                sizes = {n: arguments[n] for n in ("train_size", "image_size") if n in arguments}
                epochs = quick_epochs(len(self.data(replace(config, **sizes)).train.labels))
                config = replace(config, child=replace(config.child, epochs=epochs))
            return config
        budget: Any = arguments.get("budget", PRETRAINED.budget)
        size = arguments.get("image_size") or _image_size(weights, budget, cluster)
        tune = arguments.get("tune", "last" if weights.card else "all")
        config = replace(config, image_size=size, tune=tune)
        sized = replace(config, train_size=arguments.get("train_size", config.train_size))
        child = replace(config.child, epochs=fine_tune_epochs(len(self.data(sized).train.labels)))
        child = weights.with_fitting_rates(child, tune, dataset, size, False)
        return replace(config, child=child, child_arch=weights.arch, weights=weights.digest)

    def search_defaults(self, arguments: Arguments, cluster: Cluster) -> SearchConfig:
        """`defaults`, with the strategy that the arguments name or imply."""
        preset = arguments.get("preset", "paper" if "tpu" in arguments else "quick")
        config = self.defaults(preset, arguments, cluster)
        is_plain = preset == "quick" and not arguments.keys() & {"tpu", "weights"}
        is_default = is_plain and arguments.get("reward", "smooth_accuracy") == "smooth_accuracy"
        if arguments.get("strategy", BAYESIAN if is_default else "") != BAYESIAN:
            return config
        shape = None if self.weights or "image_size" in arguments else self.dataset.image_shape
        config = with_bayesian_search(config, is_square=not shape or shape[0] == shape[1])
        if "budget" in arguments:  # the result depends on the hardware anyway, so fill it
            size = min(max(len(cluster.devices), 2), 8) if cluster.is_cpu else 8
            config = replace(config, samples_per_update=size)
        # It chooses flips and shifts itself, whatever the dataset is called.
        return replace(config, flip=False, pad=0) if is_plain else config

    def request(self, arguments: Arguments, defaults: SearchConfig) -> Request[SearchConfig]:
        """`defaults` with the arguments applied. Weights and the paper's datasets are choices."""
        if "tune" in arguments and not self.weights:
            raise InputError("`tune` says which layers of pretrained `weights` train; give those")
        request = search_request(arguments, defaults)
        by_name = differences(*(preset_config(defaults.preset, n) for n in ("", self.dataset.name)))
        chosen = request.chosen.union(["weights"] if self.weights else by_name)
        return replace(request, chosen=chosen)


def _image_size(weights: Weights, budget: float, cluster: Cluster) -> int:
    """The model's own size, or less on a CPU."""
    own, step = weights.inputs.size, weights.card.size_step if weights.card else 1
    if not cluster.is_cpu or own <= _SMALLEST_IMAGE:
        return own
    affordable = _FLOPS_A_CORE * len(cluster.devices) * budget / _PASSES_A_VERDICT
    size = max(own * math.sqrt(affordable / weights.flops(own)), _SMALLEST_IMAGE)
    return min(step * round(size / step), own)
