"""Warps that are not affine: a change of perspective, and elastic bending."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.checks import checked_number
from aajax.ops.bending import bent
from aajax.ops.choices import fractions
from aajax.ops.pixel_format import Fill, checked_fill
from aajax.ops.tpu_fetches import fetch_by_tiles
from aajax.ops.warps import Fetch
from aajax.transforms.calls import recorded
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import About, AboutArguments, Entries, Transform
from aajax.transforms.warping import Point, Size, Warping

_CORNERS = np.array([[[0, 0], [0, 1], [1, 1], [1, 0]]], np.float32)  # y, x, clockwise
_MARGIN = 3  # bumps beyond each edge, so that the edges bend as much as the middle


@recorded
def perspective(
    distortion: float = 0.5,
    *,
    fill: Fill = 0,
    interpolation: str = "bilinear",
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Moves each corner of the image inward, as torchvision's RandomPerspective does.

    Args:
        distortion: the longest move along each axis, as a share of half the side. It is at most
            0.6, because a little above that the image can fold over.
        fill: the color of uncovered pixels, from 0 to 255 for any dtype.
        interpolation: "nearest", "bilinear" or "bicubic". Masks always use the nearest pixel.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether it is `applied`, and a `value`: where the four corners go,
        clockwise from the top left, as y and x from 0 to 1.

    Example:
        >>> import jax
        >>> from aajax import transforms as T
        >>> T.perspective(0).draw(jax.random.key(0), (8, 8, 3)).value.tolist()
        [[[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]]]
    """
    settings = checked_fill(fill), "constant", interpolation
    distortion = checked_number("distortion", distortion, 0, 0.6)
    return Perspective(probability, *settings, distortion, about=About.of(about))


@recorded
def elastic(
    alpha: float = 50.0,
    sigma: float = 5.0,
    *,
    border: str = "constant",
    fill: Fill = 0,
    interpolation: str = "bilinear",
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Moves pixels by a smooth random field, as torchvision's ElasticTransform does.

    This is the method of Simard et al. (2003).
    Along each axis, the moves have a standard deviation of 0.081 * alpha / sigma pixels.

    Args:
        alpha: the strength. Above 4 * sigma ** 2, the image starts to fold over itself, and a
            keypoint may then have no single place.
        sigma: the width of a bend, in pixels.
        border: "constant" fills what is uncovered, and "reflect" shows mirror images there. That
            refuses boxes and keypoints, because a mirrored object would have none.
        fill: the color of uncovered pixels, from 0 to 255 for any dtype.
        interpolation: "nearest", "bilinear" or "bicubic". Masks always use the nearest pixel.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether it is `applied`, and a `value`: for y and for x, a grid of
        Gaussian bumps, whose heights are in pixels. Their sum leads from a pixel to its source.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.elastic()(np.zeros((2, 24, 32, 3), np.uint8), jax.random.key(0)).shape
        (2, 24, 32, 3)
    """
    settings = checked_fill(fill), border, interpolation
    sigma = checked_number("sigma", sigma, 1, 1e4)
    alpha = checked_number("alpha", alpha, 0, 1e9)
    return Elastic(probability, *settings, alpha, sigma, about=About.of(about))


@dataclass(frozen=True)
class Perspective(Warping):
    distortion: float

    name = "perspective"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return _CORNERS + (0.5 - _CORNERS) * self.distortion * fractions(key, count, 4, 2)

    def _sources(self, value: jax.Array, centers: Point, size: Size) -> Point:
        y, x, w = _homography(value)
        inverse = jnp.stack([jnp.cross(x, w), jnp.cross(w, y), jnp.cross(y, x)], axis=1)
        y, x = _projected(inverse, centers[0] / size[0], centers[1] / size[1])
        return y * size[0], x * size[1]

    def _fetch_on_tpu(self) -> Fetch:
        return partial(fetch_by_tiles, stretch=math.inf)  # there is no limit near a horizon

    def _follow(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        def forward(corners: jax.Array, point: jax.Array) -> jax.Array:
            return jnp.stack(_projected(_homography(corners), *point))

        return bent(entries, forward, *drawn, points_a_side=1)


def _homography(corners: jax.Array) -> jax.Array:
    """The matrix that takes (y, x, 1) in the unit square to these corners (Heckbert 1989)."""
    origin, right, far, below = corners
    excess, down, across = origin - right + far - below, below - far, right - far

    def area(one: jax.Array, other: jax.Array) -> jax.Array:
        return one[0] * other[1] - one[1] * other[0]

    g, h = area(excess, across) / area(down, across), area(down, excess) / area(down, across)
    top = jnp.stack([below - origin + g * below, right - origin + h * right, origin], axis=1)
    return jnp.concatenate([top, jnp.stack([g, h, jnp.ones_like(g)])[None]])


def _projected(matrix: jax.Array, y: jax.Array, x: jax.Array) -> Point:
    """A point beyond the horizon goes far outside the image."""
    down, across, weight = ((row[0] * y + row[2]) + row[1] * x for row in matrix)
    return down / jnp.maximum(weight, 1e-6), across / jnp.maximum(weight, 1e-6)


@dataclass(frozen=True)
class Elastic(Warping):
    """The field is a sum of Gaussian bumps, `sigma` apart.

    It has the covariance of blurred noise. It needs fewer random numbers, and has a value at any
    point, which keypoints need.
    """

    alpha: float
    sigma: float

    name = "elastic"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        grid = (math.ceil(side / self.sigma) + 2 * _MARGIN + 1 for side in (height, width))
        return (2 * fractions(key, count, 2, *grid) - 1) * (self.alpha / (4 * math.pi * self.sigma))

    def _field(self, bumps: jax.Array, y: jax.Array, x: jax.Array) -> jax.Array:
        """Returns the moves in pixels at every y with every x, of shape (2, len(y), len(x))."""

        def weights(places: jax.Array, count: int) -> jax.Array:
            apart = places[:, None] / self.sigma + _MARGIN - lax.iota(places.dtype, count)[None]
            return jnp.where(jnp.abs(apart) < 6, jnp.exp(-(apart**2) / 2), 0)

        down, across = map(weights, (y, x), bumps.shape[1:])
        return jnp.einsum("yi,cij,xj->cyx", down, bumps, across, precision="highest")

    def _sources(self, value: jax.Array, centers: Point, size: Size) -> Point:
        down, across = self._field(value, *map(jnp.ravel, centers))
        return centers[0] + down, centers[1] + across

    def _fetch_on_tpu(self) -> Fetch:
        return partial(fetch_by_tiles, stretch=1, slack=self.alpha / self.sigma)

    def _follow(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        size = np.array(entries["image"].shape[-3:-1], np.float32)

        def forward(bumps: jax.Array, point: jax.Array) -> jax.Array:
            """Finds the place whose source is the point."""

            def improve(_: Any, place: jax.Array) -> jax.Array:
                source = place + self._field(bumps, place[:1], place[1:]).ravel()
                return place + 0.6 * (point * size - source)

            return lax.fori_loop(0, 12, improve, point * size) / size

        points_a_side = math.ceil(min(size.max() / self.sigma, 32))
        return bent(entries, forward, *drawn, points_a_side=points_a_side)
