"""AutoAugment in JAX: the paper's policies, per example and inside jit.

>>> policy = aajax.load_policy("cifar10")
>>> images = aajax.augment(images, policy, rng)
"""

from aajax.ops.augment import apply, augment
from aajax.ops.choices import Choices, draw
from aajax.policy.load import load_policy
from aajax.policy.operations import Operation
from aajax.policy.search_free import randaugment
from aajax.policy.table import Policy

__all__ = [
    "Choices",
    "Operation",
    "Policy",
    "apply",
    "augment",
    "draw",
    "load_policy",
    "randaugment",
]
__version__ = "0.1.0"
