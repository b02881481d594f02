"""RandAugment and TrivialAugment, as torchvision defines them, written as policy tables."""

from aajax.policy.table import Policy

_BINS = 31
_OPERATIONS = (
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "AutoContrast",
    "Equalize",
    "Solarize",
    "Posterize",
    "Contrast",
    "Color",
    "Brightness",
    "Sharpness",
    "Identity",
)


def randaugment(n: int = 2, m: int = 9) -> Policy:
    """Builds RandAugment (Cubuk et al. 2020) as a policy, as torchvision defines it.

    Args:
        n: how many operations each image gets. They are drawn from 14, with replacement.
        m: the magnitude bin of every operation, from 0 to 30.

    Returns:
        The policy.

    Example:
        >>> import aajax
        >>> policy = aajax.randaugment(n=3, m=15)
        >>> policy.draws, policy.sub_policies[0]
        (3, [('ShearX', 1.0, 15)])
    """
    rows = [[(name, 1.0, m)] for name in _OPERATIONS]
    return Policy.from_sub_policies(rows, "torchvision", bins=_BINS, draws=n)


def trivialaugment() -> Policy:
    """TrivialAugment (Müller and Hutter 2021): one of 14 operations at any of 31 wide bins."""
    rows = [[(name, 1.0, magnitude)] for name in _OPERATIONS for magnitude in range(_BINS)]
    return Policy.from_sub_policies(rows, "wide", bins=_BINS)
