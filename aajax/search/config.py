"""The settings of a search, and the two presets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from aajax.data.sources.paper import REDUCED_SIZES
from aajax.policy.operations import PAPER_OPERATIONS
from aajax.search.ppo import PPOSettings
from aajax.train.optimiser import Optimisation


@dataclass(frozen=True)
class FineTune:
    """A cheap reward: a short training that starts from weights that all children share."""

    share: float  # of a full child's epochs
    learning_rate: float

    def of(self, child: Optimisation) -> Optimisation:
        epochs = max(round(self.share * child.epochs), 1)
        return replace(child, epochs=epochs, learning_rate=self.learning_rate)


@dataclass(frozen=True)
class SearchConfig:
    """Everything but the data on which a search's results depend.

    Attributes:
        samples: how many policies are tried; 0 until a `budget` has been turned into a number.
        budget: seconds that the search was given, if that is what sizes it.
        fine_tune: how a policy is scored; without it, by a full child.
        pooled: how many sub-policies the result takes, on their own merits; 0 joins whole policies.
        composed: whether those are made of the operations that help, and not taken from the trials.
    """

    preset: str
    samples: int
    samples_per_update: int
    child_arch: str
    child: Optimisation
    controller: PPOSettings
    operations: tuple[str, ...]
    fine_tune: FineTune | None = None
    pooled: int = 0
    strategy: str = "ppo"
    budget: float | None = None
    train_size: int = 4000
    scale: str = "paper"
    image_size: int | None = None
    flip: bool = False
    pad: int = 0
    cutout: int = 0
    verdict_seeds: int = 4
    seed: int = 0
    composed: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The inverse of `asdict` and a trip through JSON."""
        child, fine_tune = settings["child"], settings["fine_tune"]
        parts = {
            "child": Optimisation(**child | {"drop_epochs": tuple(child["drop_epochs"])}),
            "controller": PPOSettings(**settings["controller"]),
            "operations": tuple(settings["operations"]),
            "fine_tune": fine_tune and FineTune(**fine_tune),
        }
        return cls(**{**settings, **parts})

    @property
    def rewarded(self) -> Optimisation:
        """How the children whose accuracy is a reward train."""
        return self.fine_tune.of(self.child) if self.fine_tune else self.child

    def describe_child(self) -> str:
        return f"{self.child_arch}, {self.child.epochs} epochs"

    def describe_reward(self) -> str:
        if not self.fine_tune:
            return "a child's accuracy on validation images"
        epochs = self.rewarded.epochs
        return f"the likelihood of validation labels, after {epochs} epoch(s) from shared weights"


_QUICK = SearchConfig(
    preset="quick",
    samples=640,
    samples_per_update=8,
    child_arch="small",
    child=Optimisation(
        epochs=80, batch_size=50, learning_rate=0.1, weight_decay=2e-3, warmup_epochs=4
    ),
    fine_tune=FineTune(share=6 / 80, learning_rate=0.05),
    # The paper's rate needs thousands of rewards to move the controller. Fine-tunes tell good
    # policies from bad, but among the good they favour the mild, so it must not settle on one.
    controller=PPOSettings(learning_rate=0.005, entropy_weight=0.05, standardise=True),
    pooled=200,
    composed=True,
    # Masks and per-image pipelines cannot use SamplePairing.
    operations=tuple(name for name in PAPER_OPERATIONS if name != "SamplePairing"),
)
_PAPER = SearchConfig(
    preset="paper",
    samples=15_000,
    samples_per_update=20,
    child_arch="wrn-40-2",
    child=Optimisation(epochs=120, batch_size=128, learning_rate=0.01, weight_decay=1e-4),
    controller=PPOSettings(),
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


def preset_config(preset: str, dataset: str) -> SearchConfig:
    """The preset for the dataset of this name. Only the paper's photographs are flipped."""
    dataset = dataset.removeprefix("reduced_")
    config = _QUICK if preset == "quick" else _PAPER_BY_DATASET.get(dataset, _PAPER)
    train_size = REDUCED_SIZES.get(f"reduced_{dataset}", config.train_size)
    if dataset in ("cifar10", "cifar100", "imagenet"):
        config = replace(config, flip=True, pad=4)
    return replace(config, train_size=train_size)
