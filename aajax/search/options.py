"""The options of `search`, and the group of them that `compare` shares."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import flax.linen as nn

from aajax.checks import checked_choice, invalid
from aajax.data.load import Data
from aajax.data.options import DataOptions
from aajax.data.target import TargetOptions
from aajax.distributed.hardware import HardwareOptions
from aajax.errors import InputError
from aajax.options import Kind, count, number, one_of, option
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy
from aajax.runs.budget import TIME
from aajax.runs.options import RunOptions
from aajax.search.config import PRESETS
from aajax.search.methods import REWARDS, STRATEGIES
from aajax.search.runner import Strategy
from aajax.train.options import ARCH, MODULE_HELP, BaselineOptions, WeightsOptions


def _checked_strategy(name: str, value: Any) -> str | Strategy:
    if isinstance(value, Strategy) and not isinstance(value, type):
        return value
    if not (isinstance(value, str) and value in STRATEGIES):
        expected = f"one of {', '.join(STRATEGIES)}, or an object with the methods ask and tell"
        raise invalid(name, expected, value)
    return value


def _checked_reward(name: str, value: Any) -> Any:
    return value if callable(value) else checked_choice(name, value, REWARDS)


def _checked_names(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise invalid(name, "a list of names", value)
    return tuple(value)


class _ExtendWithNames(Action):
    """Takes names that commas or spaces separate, and a flag that is repeated."""

    def __call__(self, _: ArgumentParser, found: Namespace, texts: Any, flag: Any = None) -> None:
        names = filter(None, ",".join(texts).split(","))
        setattr(found, self.dest, [*(getattr(found, self.dest) or ()), *names])


_NAMES = Kind(_checked_names, {"action": _ExtendWithNames, "nargs": "+", "metavar": "NAME"})


@dataclass(frozen=True, kw_only=True)
class ChildOptions(WeightsOptions, BaselineOptions, RunOptions, DataOptions):
    """Children, the small models that score a policy (defaults come from the preset)."""

    preset: str | None = option(
        "quick by default; paper has the paper's settings, and is the default with `tpu`",
        one_of(PRESETS),
    )
    train_size: int | None = option(
        "a child trains on at most this many images", count(), setting="train_size"
    )
    child_arch: str | nn.Module | None = option(
        f"small, small-2, wrn-DEPTH-WIDTH or any other model. {MODULE_HELP}",
        ARCH,
        setting="child_arch",
    )
    child_epochs: int | None = option(
        "how long a full-length child trains", count(), setting="child.epochs"
    )
    child_learning_rate: float | None = option(
        "its peak learning rate", number("RATE"), setting="child.learning_rate"
    )
    verdict_seeds: int | None = option(
        "how many children each policy gets in the verdict, which is the final test against the "
        "usual policies; 4 by default. A search skips the verdict with 0",
        count(0, 1000),
        setting="verdict_seeds",
    )

    @property
    def preset_name(self) -> str:
        return self.preset or "quick"


@dataclass(frozen=True)
class SearchOptions(TargetOptions, ChildOptions, HardwareOptions):
    """The search (defaults come from the preset)."""

    data: Data
    _: KW_ONLY
    budget: str | float | None = option(
        "how long to search, such as 10m or 2h; in Python also a number of seconds. The verdict's "
        "time is extra. With `weights` it is 10m by default, and the search may end sooner",
        TIME,
        setting="budget",
    )
    samples: int | None = option(
        "how many policies to try, in place of `budget`; 24 for the default search. The same "
        "seed and number give the same policy. Raise it to extend a search",
        count(),
        setting="samples",
    )
    strategy: str | Strategy | None = option(
        "how the next policy is chosen. The default is bayesian, or direct with `weights`. It is "
        "ppo with the paper's preset, `tpu`, a `reward`, or both `weights` and `samples`. In "
        "Python it may be a new object with the methods ask(seed) and tell(all_sub_policies, "
        "rewards)",
        Kind(_checked_strategy, {"choices": STRATEGIES}),
        setting="strategy",
    )
    reward: str | Callable[[Policy], float] | None = option(
        "how a policy is scored: by a full-length child (accuracy, or the less noisy "
        "smooth_accuracy), a short fine_tune, or a pretrained model's features. In Python it may "
        "be a function from a Policy to a number, where higher is better",
        Kind(_checked_reward, {"choices": REWARDS}),
        setting="reward",
    )
    operations: Iterable[str] | None = option(
        "all the operations to choose from, such as Rotate,Invert; in Python also any Operation "
        "of your own",
        _NAMES,
    )
    exclude: Iterable[str] | None = option("operations to leave out, such as FlipX", _NAMES)
    scale: str | None = option(
        "the scale that turns magnitudes into degrees or pixels", one_of(SCALES), setting="scale"
    )
    samples_per_update: int | None = option(
        "how many policies are scored between two updates of the strategy",
        count(),
        setting="samples_per_update",
    )
    children_per_device: int | None = option(
        "1 on a CPU or GPU by default, and as many as fill a TPU core", count(1, 256)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget and self.compile_only:
            raise InputError("`budget` times the real devices; with `compile_only`, give `samples`")

    @property
    def preset_name(self) -> str:
        return self.preset or ("paper" if self.tpu else "quick")
