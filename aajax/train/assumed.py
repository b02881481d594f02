"""What a search assumed about the training that would use its policy."""

from dataclasses import dataclass, replace
from typing import Any, Self

from aajax.data.batches.reduced import MIXED_IMAGE_SIZE
from aajax.data.dataset import Dataset
from aajax.files import as_path
from aajax.policy.table import Policy
from aajax.runs.config import CONFIG_FILE, Pixels, Side, convert
from aajax.runs.migration import migrated
from aajax.runs.workdir import is_workdir, read_json
from aajax.train.config import RECIPES, Tune
from aajax.train.options import TrainOptions
from aajax.train.weights import source_name
from aajax.transforms import Transform

IN_PIXELS = frozenset({"pad", "cutout"})


@dataclass(frozen=True)
class _Settings:
    image_size: Side | None = None
    flip: bool = False
    pad: Pixels = 0
    cutout: Pixels = 0
    balance: bool = False
    tune: Tune = "all"


@dataclass(frozen=True)
class _Inputs:
    class_names: tuple[str, ...] = ()
    weights: str = ""


@dataclass(frozen=True)
class Assumed:
    """The part of a search's config.json that training needs. The default assumes nothing."""

    settings: _Settings = _Settings()
    inputs: _Inputs = _Inputs()
    chosen: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: TrainOptions, dataset: Dataset) -> Self:
        """Only a search on the same classes counts, and the paper's recipes stay as they are."""
        source = options.policy
        if not source or isinstance(source, Policy | Transform) or not is_workdir(source):
            return cls()
        content = read_json(path := as_path(source) / CONFIG_FILE)
        if content["command"] != "search" or options.recipe or dataset.name in RECIPES:
            return cls()
        search = convert(migrated(content, path), cls, path)
        return search if search.inputs.class_names == dataset.class_names else cls()

    def with_model(self, options: TrainOptions) -> TrainOptions:
        """Adds the weights, and what the user chose for the search."""
        weights = self.inputs.weights
        is_other = options.arch or (options.weights and source_name(options.weights) != weights)
        # Another model may not take the same size, or have the same layers.
        names = {"flip", "balance"} if is_other else {"flip", "balance", "image_size", "tune"}
        chosen = {*self.chosen, *["flip"] * bool(weights)}
        values = {name: getattr(self.settings, name) for name in names & chosen}
        return _filled(options, values | {"weights": None if is_other else weights or None})

    def with_preprocessing(
        self, options: TrainOptions, dataset: Dataset, image_size: int | None, is_plain: bool
    ) -> TrainOptions:
        """Adds the lengths in pixels, at this size. A plain network is not cropped, as a child."""
        own = min(dataset.image_shape or [MIXED_IMAGE_SIZE])
        factor = (image_size or own) / (self.settings.image_size or own)
        pixels = {name: getattr(self.settings, name) for name in IN_PIXELS}
        values: dict[str, Any] = {name: round(factor * n) for name, n in pixels.items() if n}
        if is_plain and self.inputs.class_names and not self.inputs.weights:
            values["preprocessing"] = "none"
        return _filled(options, values)


def _filled(options: TrainOptions, values: dict[str, Any]) -> TrainOptions:
    return replace(options, **{k: v for k, v in values.items() if getattr(options, k) is None})
