"""`strength`: how a policy is weakened, from all of its effect at 1 to none at 0.

An operation's value moves toward its neutral value, at which it changes nothing. Bins are whole
numbers, so the result is rounded up or down at random, and is in proportion on average. An
operation without a neutral value keeps its bin, and is applied less often.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_number, invalid
from aajax.policy.operations import Operation, definition_of
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy

Strength = float | jax.Array

# The value (not the bin) at which each operation changes nothing. It may lie between two bins, or
# outside the range. It is safe to leave an operation out.
NEUTRAL_VALUES = {
    "ShearX": 0,
    "ShearY": 0,
    "TranslateX": 0,
    "TranslateY": 0,
    "Rotate": 0,
    "Solarize": 256,
    "Posterize": 8,
    "Contrast": 1,
    "Color": 1,
    "Brightness": 1,
    "Sharpness": 1,
    "Cutout": 0,
    "SamplePairing": 0,
    "Temperature": 0,
    "Tint": 0,
    "Shift": 0,
    "SolarizeAdd": 0,
    "Desaturate": 1,
    "GaussianBlur": 0,
    "Hue": 0,
    "Stain": 0,
    "Gamma": 0,
    "Noise": 0,
    "RandomConvolution": 0,
    "MotionBlur": 0,
    "Grayscale": 1,
    "Zoom": 0,
    "ZoomIn": 0,
    "ZoomOut": 0,
}
_SIDE = 1000  # any size of image gives the same neutral bin


def checked_strength(strength: Any) -> Strength:
    """Refuses a number outside 0 to 1. A traced one cannot be checked, so it is clipped."""
    if not isinstance(strength, jax.core.Tracer):
        return checked_number("strength", strength, 0, 1)
    if jnp.ndim(strength):
        raise invalid("strength", "one number for the whole batch", jax.typeof(strength))
    return jnp.clip(jnp.asarray(strength, jnp.float32), 0, 1)


def neutral_bins(policy: Policy) -> np.ndarray:
    """Where each of the policy's `operations` has its neutral value, in bins, or else NaN."""
    return np.array([_neutral_bin(name, policy) for name in policy.operations], np.float32)


def _neutral_bin(name: str, policy: Policy) -> float:
    magnitude = definition_of(name).magnitude
    if isinstance(name, Operation) or name not in NEUTRAL_VALUES or magnitude is None:
        return np.nan
    values, steps = magnitude.on(SCALES[policy.scale], policy.bins)
    first, last = (values.value(end, steps, 1, _SIDE, _SIDE) for end in (0, steps))
    return steps * (NEUTRAL_VALUES[name] - first) / (last - first)


def weakened(
    bins: jax.Array, neutral: jax.Array, fraction: jax.Array, strength: Strength, last_bin: int
) -> tuple[jax.Array, jax.Array]:
    """Returns each operation's new bin, and whether it is still applied.

    Args:
        bins: the bins at full strength.
        neutral: the neutral bin of each operation, or NaN.
        fraction: a uniform number for each. With the same ones, more strength is never milder.
        strength: from 0 to 1.
        last_bin: the policy's highest bin.
    """
    offset = neutral - bins.astype(jnp.float32)
    distance = jnp.where(jnp.abs(offset) > 0, jnp.abs(offset), 1)  # 1 leaves no room to move
    # `room` steps lead to the mildest bin that still changes the image. From there to the neutral
    # value, that bin is applied less and less often.
    to_end = jnp.where(offset > 0, last_bin - bins, bins).astype(jnp.float32)
    room = jnp.minimum(jnp.ceil(distance) - 1, to_end)
    steps = jnp.minimum(jnp.ceil((1 - strength) * distance - fraction), room).astype(bins.dtype)
    is_applied = fraction * (distance - room) < strength * distance
    return bins + jnp.where(offset > 0, steps, -steps), is_applied
