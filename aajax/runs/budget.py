"""Budgets of time: the option, the clock, and what a cluster can compute in that time."""

import re
import time
from collections.abc import Callable

from aajax.checks import invalid, is_number
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.options import Kind
from aajax.runs.progress import duration

# Sizes that must not depend on a timing go by the speed of a slow device, in a second.
FLOPS_OF_A_CORE, _FLOPS_OF_AN_ACCELERATOR = 50e9, 2e12

Clock = Callable[[], float]  # returns the seconds since the command began


def seconds_in(name: str, value: object) -> float:
    """Returns the seconds in a number, or in text such as "90s", "10m" or "1.5h"."""
    if is_number(value) and 0 < value < 1e100:  # type: ignore[operator]
        return float(value)  # type: ignore[arg-type]
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)", str(value).strip().lower())
    if not match or not float(match[1]):
        raise invalid(name, "a time such as 90s, 10m or 1.5h", value)
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][0]]


TIME = Kind(seconds_in, {"metavar": "TIME"})


def stopwatch() -> Clock:
    start = time.monotonic()
    return lambda: time.monotonic() - start


def flops_within(seconds: float, cluster: Cluster) -> float:
    """Returns what the cluster computes in that time, if its devices are slow ones."""
    each = FLOPS_OF_A_CORE if cluster.is_cpu else _FLOPS_OF_AN_ACCELERATOR
    return each * len(cluster.devices) * seconds


def too_short(work: str, missing: float, to_lower: str) -> InputError:
    """`to_lower` names the option that helps most, if any does."""
    advice = f", or lower {to_lower}" if to_lower else ""
    return InputError(
        f"the shortest {work} needs {duration(missing)} more than `budget` gives it here; raise "
        f"that{advice}"
    )
