"""The settings that all searches have, and the presets that give their defaults."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

import msgspec

from aajax.data.sources.paper import REDUCED_SIZES
from aajax.data.splits.cuts import MAX_HELD_OUT
from aajax.policy.operations import PAPER_OPERATIONS, Operation
from aajax.policy.table import Policy
from aajax.runs.config import Aspect, Count, Pixels, Rate, Side, Whole
from aajax.search.space import MAGNITUDES, Table
from aajax.train.config import Tune
from aajax.train.metrics import Metric
from aajax.train.optimizer import OptimizerConfig
from aajax.train.recipes import FINE_TUNE

PRESETS = ("quick", "paper")
CHILD_STEPS = 1600  # of a quick child, whatever the size of the data


@dataclass(frozen=True, kw_only=True)
class ChildConfig:
    """Everything but the data and the policy on which a full-length child depends.

    Attributes:
        held_out_size: the most validation images, and the most test images.
        cuts_test: whether test images are cut from the training images if the data has none.
            With a target, it is whether they are cut from the labeled target photos.
        weights: a hash of the pretrained weights that a child starts from; empty from scratch.
        tune: which of their layers train.
        balance: whether all classes count alike, in a child's batches and in its score.
        multi_label: whether an image can have several labels.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
        whole_from: the aspect ratio from which an image is stretched to a square, and not cropped.
        near_copies: whether resized and re-encoded images count as copies when the splits are made.
    """

    child_arch: str
    child: OptimizerConfig
    train_size: Count = 4000
    image_size: Side | None = None
    flip: bool = False
    pad: Pixels = 0
    cutout: Pixels = 0
    seed: Whole = 0
    held_out_size: Count = MAX_HELD_OUT
    cuts_test: bool = True
    weights: str = ""
    tune: Tune = "all"
    balance: bool = False
    multi_label: bool = False
    bands: Count | None = None
    whole_from: Aspect | None = None
    near_copies: bool = False

    @property
    def metric(self) -> Metric:
        return "map" if self.multi_label else "balanced" if self.balance else "accuracy"

    def describe_child(self) -> str:
        return f"{'pretrained ' * bool(self.weights)}{self.child_arch}, {self.child.epochs} epochs"

    def values_of(self, kind: type["ChildConfig"]) -> dict[str, Any]:
        """Returns the settings that a class of configs has, by name."""
        return {each.name: getattr(self, each.name) for each in fields(kind)}


@dataclass(frozen=True, kw_only=True)
class SearchConfig(ChildConfig):
    """Everything but the data on which a search's results depend. A method may add to it.

    Attributes:
        method: a key of `METHODS`. A preset leaves it empty, as it does the next two.
        strategy: one of that method's `strategies`, or the name of a user's object.
        reward: one of its `rewards`, or the name of a user's function.
        samples: how many policies are tried; 0 if `budget` decides that.
        budget: the seconds that the search was given.
        operations: those that the search chooses from, and that random policies are made of.
        moves: the flips and Shift, if the search chooses from those too.
        extras: other operations that it may choose, and that random policies lack.
        custom_operations: the name and range of each operation that is the user's own.
        scale: the name of the scale that turns a magnitude into degrees or pixels.
        padded_size: a child's policy is repeated to this many sub-policies, so that all children
            share one compilation.
        padded_length: its sub-policies are likewise padded to this many operations.
        target: the fingerprint of the target photos; empty without a target.
    """

    preset: str
    method: str = ""
    strategy: str = ""
    reward: str = ""
    samples: Whole
    samples_per_update: Count
    budget: Rate | None = None
    operations: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    moves: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    custom_operations: tuple[str, ...] = ()
    scale: str = "paper"
    padded_size: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 25
    padded_length: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    verdict_seeds: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 4
    target: str = ""

    @property
    def choices(self) -> tuple[str, ...]:
        """Every operation that a trial may have, apart from Identity."""
        return tuple(dict.fromkeys((*self.moves, *self.operations, *self.extras)))

    def policy(self, table: Table, scale: str = "", bins: int = MAGNITUDES) -> Policy:
        """Returns the policy with these sub-policies, in which a user's operations are names."""
        own = [name for name in self.operations if isinstance(name, Operation)]
        return Policy.from_sub_policies(table, scale or self.scale, bins=bins, custom=own)


QUICK = SearchConfig(
    preset="quick",
    samples=640,
    samples_per_update=8,
    child_arch="small",
    child=OptimizerConfig(
        epochs=80, batch_size=50, learning_rate=0.1, weight_decay=2e-3, warmup_epochs=4.0
    ),
    padded_size=200,
    # Masks and per-image pipelines cannot use SamplePairing.
    operations=tuple(name for name in PAPER_OPERATIONS if name != "SamplePairing"),
)
# `Task.defaults` fits the child and the image size to the weights and the data.
PRETRAINED = replace(
    QUICK,
    samples=0,
    budget=600.0,
    child=replace(FINE_TUNE, batch_size=16),
    train_size=1000,
    held_out_size=500,
    flip=True,
    # Such a model copes with small changes already. It gains from those that the data really has.
    scale="wide",
    operations=(*QUICK.operations, "Temperature", "Tint"),
)
_PAPER = SearchConfig(
    preset="paper",
    samples=15_000,
    samples_per_update=20,
    child_arch="wrn-40-2",
    child=OptimizerConfig(epochs=120, batch_size=128, learning_rate=0.01, weight_decay=1e-4),
    operations=PAPER_OPERATIONS,
)
_PAPER_BY_DATASET = {
    "cifar10": replace(_PAPER, scale="authors", cutout=16),
    "cifar100": replace(_PAPER, scale="authors", cutout=16),
    "svhn": replace(_PAPER, scale="authors"),
    "imagenet": replace(
        _PAPER,
        child=replace(_PAPER.child, epochs=200, learning_rate=0.1, weight_decay=1e-5),
    ),
}


def preset_config(preset: str, dataset: str) -> SearchConfig:
    """Returns the preset for the dataset of this name. Only the paper's photographs are flipped."""
    dataset = dataset.removeprefix("reduced_")
    config = QUICK if preset == "quick" else _PAPER_BY_DATASET.get(dataset, _PAPER)
    train_size = REDUCED_SIZES.get(f"reduced_{dataset}", config.train_size)
    if dataset in ("cifar10", "cifar100", "imagenet"):
        config = replace(config, flip=True, pad=4)
    return replace(config, train_size=train_size)


def with_epochs(config: SearchConfig, epochs: int) -> SearchConfig:
    return replace(config, child=replace(config.child, epochs=epochs))


def quick_epochs(images: int) -> int:
    """Returns the length of a quick child that trains on that many images."""
    return max(round(CHILD_STEPS / max(images // QUICK.child.batch_size, 1)), 1)


def describe_operation(own: Operation) -> str:
    return f"{own} from {own.low:g} to {own.high:g}{', signed' if own.signed else ''}"
