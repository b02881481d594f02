"""Affine maps and quarter turns. Masks, boxes and keypoints move with the image."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_interval, checked_number, checked_range, frozen, invalid
from aajax.ops.annotations import Motion, moved
from aajax.ops.choices import fractions, pick
from aajax.ops.following import point_maps
from aajax.ops.indexing import take
from aajax.ops.pixel_format import Fill, checked_fill
from aajax.ops.sharding import on_auto_axes
from aajax.ops.tpu_fetches import fetch_by_tiles, fetch_upright
from aajax.ops.warps import Fetch
from aajax.policy.operations.turns import quarter_turn, turned
from aajax.transforms.calls import recorded
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import About, AboutArguments, Entries, Transform
from aajax.transforms.warping import Moving, Point, Size, Warping
from aajax.transforms.windows import Interval


@recorded
def affine(
    degrees: float | Interval = 0.0,
    *,
    scale: float | Interval = (1.0, 1.0),
    translate: float | tuple[float, float] = 0.0,
    shear: float | tuple[float, ...] = 0.0,
    border: str = "constant",
    fill: Fill = 0,
    interpolation: str = "bilinear",
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Shears, rotates and zooms about the center, then moves, as torchvision's RandomAffine.

    Args:
        degrees: x draws a clockwise angle from -x to x. Two numbers give its range.
        scale: the least and the greatest zoom, or one zoom. Below 1, the content gets smaller.
        translate: the longest move, as a share of the side. Two numbers are across and down.
        shear: x draws a shear along the rows from -x to x degrees. Two numbers give its range, and
            two more give the range of a shear along the columns.
        border: "constant" fills what is uncovered, and "reflect" shows mirror images there. That
            refuses boxes and keypoints, because a mirrored object would have none.
        fill: the color of uncovered pixels, from 0 to 255 for any dtype.
        interpolation: "nearest", "bilinear" or "bicubic". Masks always use the nearest pixel.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether it is `applied`, and a `value` of `degrees`, `translate` (x
        and y in whole pixels), `scale` and `shear` (x and y).

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> turn = T.affine(degrees=(90, 90))
        >>> turn(np.uint8([[1, 2], [3, 4]])[..., None], jax.random.key(0))[..., 0].tolist()
        [[3, 1], [4, 2]]
    """
    moves = frozen(translate) if np.ndim(translate) else (translate, translate)
    shears = frozen(shear) if np.ndim(shear) else None
    if len(moves) != 2:
        raise invalid("translate", "one number or two", translate)
    if shears is not None and len(shears) not in (2, 4):
        raise invalid("shear", "one number, two or four", shear)
    across, down = (checked_number("translate", each, 0, 1) for each in moves)
    ranges = (
        _either_way("degrees", degrees, 360),
        (-across, across),
        (-down, down),
        checked_range("scale", scale, 1 / 64, 64),
        _either_way("shear", shear if shears is None else shears[:2], 80),
        _either_way("shear", (shears and shears[2:]) or 0, 80),
    )
    return Affine(
        probability, checked_fill(fill), border, interpolation, ranges, about=About.of(about)
    )


@recorded
def rot90(
    *, fill: Fill = 0, probability: float = 1.0, **about: Unpack[AboutArguments]
) -> Transform:
    """Turns each image by 0, 90, 180 or 270 degrees, which are equally likely.

    All images of a batch have one shape. So if an oblong image is turned on its side, only its
    central square stays.

    Args:
        fill: the color beside that square, from 0 to 255 for any dtype.
        probability: the chance that an image gets one of the four turns.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether it is `applied`, and a `value`: the number of quarter turns,
        counterclockwise as in `numpy.rot90`.

    Example:
        >>> import numpy as np
        >>> from aajax import transforms as T
        >>> image = np.uint8([[1, 2], [3, 4]])[..., None]
        >>> T.rot90().apply(image, T.Draw([True], [1]))[..., 0].tolist()
        [[2, 4], [1, 3]]
    """
    return Rot90(probability, checked_fill(fill), about=About.of(about))


def _either_way(name: str, value: Any, most: float) -> Interval:
    if np.ndim(value):
        return checked_interval(name, value, -most, most)
    return -checked_number(name, value, 0, most), float(value)


class AffineMap(NamedTuple):
    """The arguments of torchvision's `affine`."""

    degrees: jax.Array
    translate: jax.Array
    scale: jax.Array
    shear: jax.Array

    def inverse(self) -> list[jax.Array]:
        """The matrix that takes (y, x) back to its source about the center, row by row."""
        cos, sin = (each(jnp.radians(self.degrees)) / self.scale for each in (jnp.cos, jnp.sin))
        along_x, along_y = jnp.unstack(jnp.tan(jnp.radians(self.shear)), axis=-1)
        y_by_y, y_by_x = cos + along_y * sin, along_y * cos - sin
        return [y_by_y, y_by_x, sin + along_x * y_by_y, cos + along_x * y_by_x]


@dataclass(frozen=True)
class Affine(Warping):
    ranges: tuple[Interval, ...]  # of the numbers in an `AffineMap`, with moves as shares

    name = "affine"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> AffineMap:
        ends = np.transpose(self.ranges) * [[1, width, height, 1, 1, 1]]
        low, high = ends[:, None].astype(np.float32)
        drawn = low + (high - low) * fractions(key, count, 6)
        return AffineMap(drawn[:, 0], jnp.round(drawn[:, 1:3]), drawn[:, 3], drawn[:, 4:])

    def _sources(self, value: AffineMap, centers: Point, size: Size) -> Point:
        a, b, c, d = value.inverse()
        y = centers[0] - size[0] / 2 - value.translate[1]
        x = centers[1] - size[1] / 2 - value.translate[0]
        return (a * y + size[0] / 2) + b * x, (c * y + size[1] / 2) + d * x

    def _fetch_on_tpu(self) -> Fetch:
        angle, _, _, _, *shears = (math.radians(max(map(abs, each))) for each in self.ranges)
        if not angle and not any(shears):
            return fetch_upright
        angle = min(angle, math.pi / 4)
        by_shears = math.prod(1 + math.tan(each) for each in shears)
        stretch = (math.cos(angle) + math.sin(angle)) * by_shears / self.ranges[3][0]
        return partial(fetch_by_tiles, stretch=stretch)

    def _follow(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        height, width = entries["image"].shape[-3:-1]
        a, b, c, d = drawn.value.inverse()
        b, c = b * (width / height), c * (height / width)
        y, x = 0.5 + drawn.value.translate[:, 1] / height, 0.5 + drawn.value.translate[:, 0] / width
        back = a, b, 0.5 - a * y - b * x, c, d, 0.5 - c * y - d * x
        a, b, c, d = (each / (a * d - b * c) for each in (d, -b, -c, a))
        forth = a, b, y - (a + b) / 2, c, d, x - (c + d) / 2
        return moved(entries, _one_step(jnp.stack(forth + back, axis=1), drawn.applied))


@dataclass(frozen=True)
class Rot90(Moving):
    name = "rot90"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return pick(fractions(key, count), 4)

    def _uncovers(self, height: int, width: int) -> bool:
        return height != width

    def _move(self, image: jax.Array, value: Any, fill: jax.Array, about: About | None) -> Any:
        return turned(image, value, fill)

    def _follow(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        size = entries["image"].shape[-3:-1]
        table = point_maps(np.array([quarter_turn(turns, *size) for turns in range(4)]), *size)
        turns = drawn.value % 4
        maps = on_auto_axes(take, like=turns)(table.reshape(4, 12), turns)
        return moved(entries, _one_step(maps, drawn.applied & (turns > 0)))


def _one_step(maps: jax.Array, moves: jax.Array) -> Motion:
    """`maps` has twelve numbers for each example: a map, and then its inverse."""
    forward, backward = jnp.split(maps.reshape(-1, 2, 2, 3), 2, axis=1)
    return Motion(forward, backward, moves[:, None], jnp.zeros((len(maps), 1, 4), jnp.float32))
