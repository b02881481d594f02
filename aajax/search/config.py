"""The settings of a search, the two presets, and how arguments change them."""

from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

import msgspec

from aajax.data.sources.paper import REDUCED_SIZES
from aajax.data.splits.cuts import MAX_HELD_OUT
from aajax.errors import InputError
from aajax.policy.operations import PAPER_OPERATIONS, Operation, operation_set
from aajax.runs.arguments import Arguments, is_custom, name_of
from aajax.runs.config import Count, Fraction, Pixels, Rate, Request, Side, Whole, override
from aajax.search.ppo import PPOConfig
from aajax.search.scoring import Metric
from aajax.search.space import FLIPS
from aajax.train.config import Tune
from aajax.train.optimizer import OptimizerConfig
from aajax.train.recipes import FINE_TUNE

BAYESIAN = "bayesian"
CHILD_STEPS = 1600  # of a quick child, whatever the size of the data


@dataclass(frozen=True, kw_only=True)
class ChildConfig:
    """Everything but the data and the policy on which a full-length child depends.

    Attributes:
        held_out_size: the most validation images, and the most test images.
        weights: a hash of the pretrained weights that a child starts from; empty from scratch.
        tune: which of their layers train.
        balance: whether all classes count alike, in a child's batches and in its score.
        multi_label: whether an image can have several labels.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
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
    weights: str = ""
    tune: Tune = "all"
    balance: bool = False
    multi_label: bool = False
    bands: Count | None = None

    @property
    def metric(self) -> Metric:
        return "map" if self.multi_label else "balanced" if self.balance else "accuracy"

    def describe_child(self) -> str:
        return f"{'pretrained ' * bool(self.weights)}{self.child_arch}, {self.child.epochs} epochs"

    def child_settings(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(ChildConfig)}


@dataclass(frozen=True)
class FineTuneConfig:
    """The short training of the `fine_tune` reward."""

    share: Fraction = 6 / 80  # of a full child's epochs
    learning_rate: Rate = 0.05


@dataclass(frozen=True, kw_only=True)
class SearchConfig(ChildConfig):
    """Everything but the data on which a search's results depend.

    Attributes:
        samples: how many policies are tried; 0 until a `budget` has been turned into a number.
        operations: those that the search chooses from.
        moves: the flips and the shift, which the Bayesian search chooses from too.
        custom_operations: the name and range of each that is the user's own.
        reward: a key of `REWARDS`, or the name of a user's function.
        strategy: a key of `STRATEGIES`, or the name of a user's object.
        budget: the seconds that the search was given, if they decide `samples`.
        pooled: how many sub-policies the result takes one by one; 0 joins the best whole policies.
        composed: whether those are made of the operations that help, and not taken from the trials.
        padded_size: a child's policy is repeated to this many sub-policies, to compile once.
        padded_length: its sub-policies are likewise padded to this many operations.
    """

    preset: str
    samples: Whole
    samples_per_update: Count
    operations: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    moves: tuple[str, ...] = ()
    custom_operations: tuple[str, ...] = ()
    reward: str = "accuracy"
    fine_tune: FineTuneConfig = field(default_factory=FineTuneConfig)
    strategy: str = "ppo"
    controller: PPOConfig = field(default_factory=PPOConfig)
    budget: Rate | None = None
    pooled: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0
    composed: bool = False
    padded_size: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 25
    padded_length: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    scale: str = "paper"
    verdict_seeds: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 4

    @property
    def choices(self) -> tuple[str, ...]:
        """Every operation that a trial may have."""
        plain = ("Identity",) if self.strategy == BAYESIAN else ()
        return tuple(dict.fromkeys((*self.moves, *self.operations, *plain)))


# For the strategies that need hundreds of rewards. `with_bayesian_search` gives the default.
_QUICK = SearchConfig(
    preset="quick",
    samples=640,
    samples_per_update=8,
    child_arch="small",
    child=OptimizerConfig(
        epochs=80, batch_size=50, learning_rate=0.1, weight_decay=2e-3, warmup_epochs=4.0
    ),
    reward="fine_tune",
    # The paper's rate needs thousands of rewards to move the controller. Fine-tunes tell good
    # policies from bad, but among the good they prefer mild ones, so it must stay varied.
    controller=PPOConfig(learning_rate=0.005, entropy_weight=0.05, standardize=True),
    pooled=200,
    composed=True,
    padded_size=200,
    # Masks and per-image pipelines cannot use SamplePairing.
    operations=tuple(name for name in PAPER_OPERATIONS if name != "SamplePairing"),
)
# `Task.defaults` fits the child and the image size to the weights and the data.
PRETRAINED = replace(
    _QUICK,
    samples=0,
    budget=600.0,
    child=replace(FINE_TUNE, batch_size=16),
    train_size=1000,
    held_out_size=500,
    flip=True,
    reward="features",
    # Such a model copes with small changes already. It gains from those that the data really has.
    scale="wide",
    operations=(*_QUICK.operations, "Temperature", "Tint"),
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
PRESETS = ("quick", "paper")

# Arguments that set the setting of the same name.
_SETTINGS = (
    *("train_size", "image_size", "flip", "pad", "cutout", "seed", "tune", "balance"),
    *("samples", "samples_per_update", "budget", "scale", "verdict_seeds"),
)
_OF_FULL_CHILDREN = ("smooth_accuracy", "accuracy")
_NAMES_OR_CODE = ("child_arch", "reward", "strategy")


def preset_config(preset: str, dataset: str) -> SearchConfig:
    """The preset for the dataset of this name. Only the paper's photographs are flipped."""
    dataset = dataset.removeprefix("reduced_")
    config = _QUICK if preset == "quick" else _PAPER_BY_DATASET.get(dataset, _PAPER)
    train_size = REDUCED_SIZES.get(f"reduced_{dataset}", config.train_size)
    if dataset in ("cifar10", "cifar100", "imagenet"):
        config = replace(config, flip=True, pad=4)
    return replace(config, train_size=train_size)


def with_bayesian_search(config: SearchConfig, is_square: bool) -> SearchConfig:
    """The same children, under the Bayesian search."""
    return replace(
        config,
        strategy=BAYESIAN,
        reward="smooth_accuracy",
        samples=0 if config.budget else 24,
        samples_per_update=4,
        moves=(*(name for name in FLIPS if is_square or name != "Transpose"), "Shift"),
        scale="quick",
        pooled=0,
        composed=False,
        padded_size=2520,  # a multiple of every number up to 10
        padded_length=6,
    )


def quick_epochs(images: int) -> int:
    """The length of a quick child that trains on that many images."""
    return max(round(CHILD_STEPS / max(images // _QUICK.child.batch_size, 1)), 1)


def search_request(arguments: Arguments, defaults: SearchConfig) -> Request[SearchConfig]:
    """`defaults` with the arguments of `search` applied."""
    given = {name: arguments[name] for name in _SETTINGS if name in arguments}
    given |= {name: name_of(arguments[name]) for name in _NAMES_OR_CODE if name in arguments}
    if "child_epochs" in arguments:
        given["child.epochs"] = arguments["child_epochs"]
    if "child_learning_rate" in arguments:
        rate = given["child.learning_rate"] = arguments["child_learning_rate"]
        ratio = defaults.fine_tune.learning_rate / defaults.child.learning_rate
        given["fine_tune.learning_rate"] = ratio * rate
    if "operations" in arguments or arguments.get("exclude"):
        given |= _operations(arguments, defaults)
    if "bands" in arguments:  # The data has it already. This makes it one of the run's choices.
        given["bands"] = defaults.bands
    if is_custom(given.get("reward")):  # composing assumes that operations add up, as for children
        defaults = replace(defaults, pooled=0, composed=False)
    if "budget" in given:
        defaults = replace(defaults, samples=0)
    if given.get("reward") == ("fine_tune" if defaults.weights else "features"):
        with_or_without = "without" if defaults.weights else "with"
        raise InputError(f'`reward="{given["reward"]}"` works only {with_or_without} `weights`')
    if defaults.strategy == BAYESIAN and given.get("reward", "accuracy") not in _OF_FULL_CHILDREN:
        raise InputError(
            f'`strategy="{BAYESIAN}"` needs full-length children, so `reward` must be '
            f"{' or '.join(_OF_FULL_CHILDREN)}"
        )
    free = frozenset({"samples", "verdict_seeds"})
    return Request(override(defaults, given), frozenset({"preset", *given}), free)


def _operations(arguments: Arguments, defaults: SearchConfig) -> dict[str, tuple[str, ...]]:
    names = operation_set(arguments.get("operations", defaults.operations))
    own = [name for name in names if isinstance(name, Operation)]
    excluded = operation_set(arguments.get("exclude", ()), own)
    if not (kept := tuple(name for name in names if name not in excluded)):
        reason = "`exclude` leaves no operation" if names else "`operations` is empty"
        raise InputError(f"{reason}, so there is nothing to search")
    ranges = tuple(describe_operation(name) for name in own if name in kept)
    moves = tuple(m for m in defaults.moves if m not in excluded and "operations" not in arguments)
    changed = {"moves": moves} if moves != defaults.moves else {}
    return {"operations": kept, "custom_operations": ranges} | changed


def describe_operation(own: Operation) -> str:
    return f"{own} from {own.low:g} to {own.high:g}{', signed' if own.signed else ''}"
