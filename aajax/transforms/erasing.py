"""Random erasing (Zhong et al. 2020) and Cutout (DeVries and Taylor 2017).

Both belong after `normalize`. They leave masks, boxes and keypoints as they are, and lower
"box_visibility" by what they cover.
"""

from dataclasses import dataclass
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import lax

from aajax.checks import (
    checked_choice,
    checked_count,
    checked_interval,
    checked_number,
)
from aajax.ops.annotations import moved
from aajax.ops.batch import MAX_SIDE
from aajax.ops.choices import fractions
from aajax.policy.operations.hashing import normal, random_bits, scramble
from aajax.transforms.calls import recorded
from aajax.transforms.transform import (
    About,
    AboutArguments,
    Entries,
    Transform,
    on_batch,
    per_image,
)
from aajax.transforms.windows import Interval, Window, centered_window, random_window


@recorded
def erase(
    probability: float = 0.25,
    *,
    scale: Interval = (0.02, 1 / 3),
    ratio: Interval = (0.3, 1 / 0.3),
    mode: str = "pixel",
    **about: Unpack[AboutArguments],
) -> Transform:
    """Erases a random rectangle of some images, as timm's RandomErasing does.

    Args:
        probability: the chance that an image is erased.
        scale: the least and the greatest share of the image's area to erase.
        ratio: the least and the greatest height of the rectangle over its width.
        mode: "pixel" fills it with noise, "rand" with one random color, and "const" with zeros.
            Noise is standard normal in float images, and uniform in uint8 and uint16.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws an `Erasure`: a `window`, which may be empty, and a `seed`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> erased = T.erase(1, mode="const")(np.ones((16, 16, 3), np.float32), jax.random.key(0))
        >>> np.unique(erased).tolist()
        [0.0, 1.0]
    """
    return Erase(
        checked_number("probability", probability, 0, 1),
        checked_interval("scale", scale, 0, 1),
        checked_interval("ratio", ratio, 1e-3, 1e3),
        checked_choice("mode", mode, ("pixel", "rand", "const")),
        about=About.of(about),
    )


@recorded
def cutout(size: int, **about: Unpack[AboutArguments]) -> Transform:
    """Sets a square of every image to zero. Its center is any pixel, so an edge may cut it off.

    Args:
        size: the side of the square.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws a `Window`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> int((T.cutout(1)(np.ones((8, 8, 1), np.float32), jax.random.key(0)) == 0).sum())
        1
    """
    return Cutout(checked_count("size", size, 0, MAX_SIDE), about=About.of(about))


class Erasure(NamedTuple):
    window: Window
    seed: jax.Array  # of each image's noise


@dataclass(frozen=True)
class Erase(Transform):
    probability: float
    scale: Interval
    ratio: Interval
    mode: str

    name = "erase"

    def _needs_range(self) -> bool:
        return self.mode != "const"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Erasure:
        aspect, limit = (1 / self.ratio[1], 1 / self.ratio[0]), (height - 1, width - 1)
        size, nothing = (height, width), (0, 0, 0, 0)
        window, chance = random_window(key, count, size, self.scale, aspect, limit, nothing)
        window = Window(*(jnp.where(chance < self.probability, each, 0) for each in window))
        seed = lax.bitcast_convert_type(chance, jnp.uint32)
        for each in window:
            seed = scramble(seed + each.astype(jnp.uint32))
        return Erasure(window, seed)

    def _apply(self, entries: Entries, drawn: Erasure, about: About) -> Entries:
        def fill(images: jax.Array, seed: jax.Array) -> jax.Array:
            if self.mode == "const":
                return jnp.zeros((), images.dtype)
            shape = (1, *images.shape[1:]) if self.mode == "pixel" else (1, 1, 1, images.shape[-1])
            bits = random_bits(per_image(seed), shape)
            if jnp.issubdtype(images.dtype, jnp.floating):
                return normal(bits).astype(images.dtype)
            low, high = map(int, about.pixels(images).value_range)
            return (low + ((bits >> 16) * (high - low + 1) >> 16)).astype(images.dtype)

        def run(images: jax.Array, drawn: Erasure) -> jax.Array:
            return jnp.where(drawn.window.covers(images.shape), fill(images, drawn.seed), images)

        return {"image": on_batch(run, entries["image"], drawn)} | _hidden(entries, drawn.window)


@dataclass(frozen=True)
class Cutout(Transform):
    size: int

    name = "cutout"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        return centered_window(fractions(key, 2, count), self.size, self.size, (height, width))

    def _apply(self, entries: Entries, drawn: Window, about: About) -> Entries:
        def run(images: jax.Array, window: Window) -> jax.Array:
            return jnp.where(window.covers(images.shape), jnp.zeros((), images.dtype), images)

        return {"image": on_batch(run, entries["image"], drawn)} | _hidden(entries, drawn)


def _hidden(entries: Entries, window: Window) -> Entries:
    after = moved(entries, window.as_cover(*entries["image"].shape[-3:-1]))
    return {key: value for key, value in after.items() if key != "boxes"}
