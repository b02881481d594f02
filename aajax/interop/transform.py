"""A policy as a function from a Pillow image to a Pillow image."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from aajax.interop.operations import operate
from aajax.ops.batch import Fill, fill_colour
from aajax.ops.choices import Choices, check_choices, check_policy, check_unpaired
from aajax.policy.operations import Operation
from aajax.policy.scales import physical_value
from aajax.policy.table import Policy

_MODES = ("L", "RGB", "RGBA")


class _Step(NamedTuple):
    name: str
    magnitude: int
    sign: int
    centre: Sequence[float]  # as fractions of the height and the width


class PillowTransform:
    """Call it with an L, RGB or RGBA image. It can be pickled, and starts no JAX backend.

    It draws from Python's `random`, which a PyTorch DataLoader seeds anew for each worker and
    epoch. `fill` is that of `aajax.augment`.
    """

    def __init__(self, policy: Policy, *, fill: Fill = 128) -> None:
        check_policy(policy)
        check_unpaired(policy, "a transform of one image cannot do")
        self._rows = policy.sub_policies
        # Rebuilt, since a policy that has been through jit holds arrays on a device.
        self._policy = Policy.from_sub_policies(
            self._rows, policy.scale, bins=policy.bins, draws=policy.draws
        )
        for name in self._policy.operations:
            if isinstance(name, Operation) and name.pillow is None:
                raise ValueError(
                    f"{name} has no Pillow form; give aajax.Operation(..., pillow=function), "
                    f"or use policy.without({name!r})"
                )
        self._fill = np.asarray(fill).tolist()
        fill_colour(self._fill, 4)  # checks it now, and not in a worker
        self._fills: dict[str, tuple[int, ...]] = {}

    def __call__(self, image: Image.Image) -> Image.Image:
        return self._run(image, self._draw())

    def apply(self, images: Sequence[Image.Image], choices: Choices) -> list[Image.Image]:
        """The pixels that `aajax.apply` gives for these choices, which `aajax.draw` made."""
        check_choices(choices, self._policy, len(images))
        each = zip(images, *(np.asarray(field).tolist() for field in choices), strict=True)
        return [self._run(image, self._replay(Choices(*own))) for image, *own in each]

    def __repr__(self) -> str:
        return f"PillowTransform({self._policy}, fill={self._fill})"

    def _draw(self) -> Iterator[_Step]:
        for row in random.choices(self._rows, k=self._policy.draws):
            for name, probability, magnitude in row:
                if random.random() < probability:
                    centre = random.random(), random.random()
                    yield _Step(name, magnitude, random.choice((1, -1)), centre)

    def _replay(self, choices: Choices) -> Iterator[_Step]:
        for index, *coins in zip(*choices[:4], strict=True):
            # A short sub-policy leaves its last coins unused.
            for (name, _, magnitude), fired, *rest in zip(self._rows[index], *coins, strict=False):
                if fired:
                    yield _Step(name, magnitude, *rest)

    def _run(self, image: Image.Image, steps: Iterable[_Step]) -> Image.Image:
        fill, (width, height) = self._fill_for(image), image.size
        scale, bins = self._policy.scale, self._policy.bins
        for name, magnitude, sign, (down, across) in steps:
            value = physical_value(
                name, magnitude, sign, scale=scale, bins=bins, height=height, width=width
            )
            image = operate(image, name, value, (_pick(down, height), _pick(across, width)), fill)
        return image

    def _fill_for(self, image: Image.Image) -> tuple[int, ...]:
        if not isinstance(image, Image.Image):
            raise TypeError(
                f"expected a Pillow image, got {type(image).__name__}; "
                "put this transform before the one that makes a tensor or an array"
            )
        if image.mode not in _MODES:
            raise ValueError(
                f"the image's mode is {image.mode}, and not one of {', '.join(_MODES)}; "
                "use image.convert('RGB')"
            )
        if image.mode not in self._fills:
            levels = fill_colour(self._fill, channels := len(image.mode))
            self._fills[image.mode] = tuple(np.broadcast_to(levels, channels).tolist())
        return self._fills[image.mode]


def _pick(fraction: float, options: int) -> int:
    """In float32, as `aajax.apply` does."""
    return min(int(np.float32(fraction) * np.float32(options)), options - 1)
