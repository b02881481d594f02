"""The settings of a search, and the two presets."""

from dataclasses import dataclass, replace

from aajax.data.paper import REDUCED_SIZES
from aajax.policy.operations import PAPER_OPERATIONS
from aajax.search.ppo import PPOSettings
from aajax.train.optimiser import Optimisation


@dataclass(frozen=True)
class SearchConfig:
    """Everything but the data on which a search's results depend."""

    preset: str
    samples: int
    samples_per_update: int
    child_arch: str
    child: Optimisation
    controller: PPOSettings
    operations: tuple[str, ...]
    train_size: int = 4000
    scale: str = "paper"
    image_size: int | None = None
    flip: bool = False
    pad: int = 0
    cutout: int = 0
    verdict_seeds: int = 3
    seed: int = 0


_QUICK = SearchConfig(
    preset="quick",
    samples=64,
    samples_per_update=8,
    child_arch="small",
    child=Optimisation(
        epochs=80, batch_size=50, learning_rate=0.1, weight_decay=2e-3, warmup_epochs=4
    ),
    # The paper's rate needs thousands of rewards to move the controller.
    controller=PPOSettings(learning_rate=0.005),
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
