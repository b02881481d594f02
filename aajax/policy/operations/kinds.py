"""The kinds of operation. Every entry of the registry is an instance of one of these classes.

An entry holds what is particular to its operation: its name, what its magnitude means and its
arithmetic. The backends in `aajax.ops` know the kinds and not the names, so a new entry works on
all of them. Its Pillow form is in `aajax.interop.pillow_forms`.

The JAX functions take one uint8 image of shape (height, width, channels), never with alpha, and a
float32 scalar `value`. They return uint8. Three channels are RGB, and any other number are bands.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple

import jax
import numpy as np

from aajax.policy.ranges import Range
from aajax.policy.scales import Scale

# (a, b, c, d, e, f): the output point (x, y) shows the input at (ax + by + c, dx + ey + f).
# The image covers 0 to width and 0 to height, so the first pixel's center is (0.5, 0.5).
Affine = tuple[float, float, float, float, float, float]
ImageFunction = Callable[[jax.Array, jax.Array], jax.Array]

_NOT_FUNCTIONS = ("name", "magnitude", "moves_pixels")


class Indexing(NamedTuple):
    """Gathers and scatters, done in the way that suits the backend."""

    histogram: Callable[[jax.Array], jax.Array]  # from an image to (channels, 256) counts
    take: Callable[[np.ndarray | jax.Array, jax.Array], jax.Array]  # table[index]


def _as_number(value: float, plus_minus: str) -> str:
    return f"{plus_minus}{abs(value) if plus_minus else value:.3g}"


class Magnitude(NamedTuple):
    """What an operation's magnitude means.

    Attributes:
        range: its values. A `Range` is the same on every scale, and ends at the last bin. A
            function takes the policy's `Scale` and returns a `Range`, which ends at `Scale.steps`.
        label: formats a value for people. Its second argument is "±" if the sign is drawn at
            random, and "" if not.
        for_jax: what the JAX functions get in place of a value, if that needs exact arithmetic.
    """

    range: Range | Callable[[Scale], Range]
    label: Callable[[float, str], str] = _as_number
    for_jax: Callable[[float], float] = float

    def on(self, scale: Scale, bins: int) -> tuple[Range, int]:
        """Returns its range on this scale, and the bin at which that range ends."""
        if isinstance(self.range, Range):
            return self.range, bins - 1
        return self.range(scale), scale.steps(bins)


def linear(low: float, high: float, *, signed: bool = False) -> Magnitude:
    """A value that goes evenly from `low` at the first bin to `high` at the last, on any scale."""
    return Magnitude(Range(float(high - low), start=float(low), signed=signed))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Entry:
    """An entry that lacks a required field fails when its module is imported."""

    name: str
    magnitude: Magnitude | None  # None if the operation ignores its magnitude

    def __post_init__(self) -> None:
        if not isinstance(self.magnitude, Magnitude | None):
            raise TypeError(f"{self.name}: `magnitude` must be a Magnitude or None")
        for field in fields(self):
            is_function = field.default is MISSING and field.name not in _NOT_FUNCTIONS
            if is_function and not callable(getattr(self, field.name)):
                raise TypeError(f"{self.name}: `{field.name}` must be a function")


@dataclass(frozen=True, eq=False, kw_only=True)
class Warp(_Entry):
    """An affine map. Alpha, masks, boxes and keypoints move with the image.

    `affine(value, height, width)` runs in Python.
    """

    affine: Callable[[float, int, int], Affine]


@dataclass(frozen=True, eq=False, kw_only=True)
class Reflection(Warp):
    """A warp that only reorders pixels. `reflect(image, value, fill)` does it faster.

    It sees alpha too, and must keep the image's shape.
    """

    reflect: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


class Scaling(Warp):
    """A zoom about the center, out by at most four times.

    What that uncovers shows mirror images. In a batch with boxes or keypoints it gets the fill.
    """


class Slide(_Entry):
    """Moves the image by whole pixels, at random up to the value along each axis.

    The strip that this uncovers shows the image mirrored at its edge. In a batch with boxes or
    keypoints it gets the fill.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Recolor(_Entry):
    """The kinds that compute new values from one image, and leave alpha alone.

    Attributes:
        continuous: the operation for 16-bit and float images, which are refused without it.
            `continuous(levels, value, indexing)` takes and returns floats from 0 to 255.
        needs_color: whether images whose channels are neither gray nor RGB are refused.
    """

    continuous: Callable[[jax.Array, jax.Array, Indexing], jax.Array] | None = None
    needs_color: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Recolor):
    """A function of each byte. `curve(pixels, value)` takes any array with channels last."""

    curve: ImageFunction


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Recolor):
    """Maps bytes through a table that depends on the image's histogram.

    `table(counts, value, indexing)` takes and returns an array of shape (channels, 256).
    """

    table: Callable[[jax.Array, jax.Array, Indexing], jax.Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Blend(Recolor):
    """Interpolates from `degenerate(image)` at value 0 to the image at 1, as ImageEnhance does."""

    degenerate: Callable[[jax.Array], jax.Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Recolor):
    """Any other `function(image, value)`. Each one costs an accelerator a pass of its own.

    Masks and boxes cannot follow it, so they are refused if `moves_pixels` is true.

    Attributes:
        draw: for a random operation, `draw(value, seed)` returns what `function` and `continuous`
            get in place of the value. The seed is a uint32.
        is_costly: whether a TPU should first collect the images that drew it.
    """

    function: Callable[[jax.Array, Any], jax.Array]
    moves_pixels: bool
    draw: Callable[[jax.Array, jax.Array], Any] | None = None
    is_costly: bool = False


def any_depth(
    name: str, function: Callable[[jax.Array, Any], jax.Array], magnitude: Magnitude, **others: Any
) -> Filter:
    """A filter that moves no pixel, and whose `function` takes levels as well as uint8."""
    return Filter(
        name=name,
        magnitude=magnitude,
        function=function,
        continuous=lambda levels, value, _: function(levels, value),
        moves_pixels=False,
        **others,
    )


class Cover(_Entry):
    """Fills a square, whose side is the value, at a random place."""


class Mix(_Entry):
    """Blends in another image of the batch, whose weight is the value."""


class NoOp(_Entry):
    """Leaves the image as it is."""


Definition = Warp | Slide | Curve | Lookup | Blend | Filter | Cover | Mix | NoOp
