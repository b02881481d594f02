"""Removing the entries of a policy that change no pixel."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from aajax.interop.transform import apply_operation
from aajax.policy.operations import Operation, definition_of, physical_value
from aajax.policy.operations.kinds import Mix, NoOp
from aajax.policy.table import Policy
from aajax.search.space import PLAIN


def tidied(policy: Policy, image_shape: Sequence[int]) -> Policy:
    """The same effect on such images, without the entries that do nothing.

    A sub-policy that is left empty becomes Identity, so that the others are drawn as often.
    """
    if policy.sampling.changed():  # With noise on the magnitudes, any entry may act.
        return policy
    height, width, channels = image_shape
    shape = max(height, 16), max(width, 16), 1 if channels == 1 else 3
    noise = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    noise.flat[-256:] = np.arange(256)  # every level, for Solarize
    image = Image.fromarray(noise[..., 0] if channels == 1 else noise)

    @cache
    def acts(name: str, magnitude: int) -> bool:
        operation = definition_of(name)
        if isinstance(name, Operation) or operation.magnitude is None:
            return not isinstance(operation, NoOp)
        size = {"scale": policy.scale, "bins": policy.bins, "height": height, "width": width}
        values = [physical_value(operation, magnitude, sign, **size) for sign in (1, -1)]  # type: ignore[arg-type]
        if isinstance(operation, Mix):
            return any(values)
        fill = (128,) * len(image.mode)
        return any(apply_operation(image, operation, v, (0, 0), fill) != image for v in values)

    rows = [
        [(name, p, magnitude) for name, p, magnitude in row if p and acts(name, magnitude)]
        for row in policy.sub_policies
    ]
    rows = [row or PLAIN[0] for row in rows] if any(rows) else PLAIN
    return Policy.from_sub_policies(rows, policy.scale, bins=policy.bins, draws=policy.draws)
