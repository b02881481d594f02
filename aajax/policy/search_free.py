"""RandAugment and TrivialAugment, as torchvision defines them, written as policy tables."""

from aajax.policy.operations import OPERATIONS
from aajax.policy.table import Policy

_BINS = 31
_OPERATIONS = [name for name in OPERATIONS if name not in ("Invert", "Cutout", "SamplePairing")]


def randaugment(n: int = 2, m: int = 9) -> Policy:
    """RandAugment (Cubuk et al. 2020): `n` of 14 operations, with replacement, at bin `m` of 31."""
    rows = [[(name, 1.0, m)] for name in _OPERATIONS]
    return Policy.from_sub_policies(rows, "torchvision", bins=_BINS, draws=n)


def trivialaugment() -> Policy:
    """TrivialAugment (Müller and Hutter 2021): one of 14 operations at any of 31 wide bins."""
    rows = [[(name, 1.0, magnitude)] for name in _OPERATIONS for magnitude in range(_BINS)]
    return Policy.from_sub_policies(rows, "wide", bins=_BINS)
