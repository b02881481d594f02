"""`Sometimes`: a transform that changes each image by itself, with some probability."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from aajax.checks import checked_number
from aajax.ops.choices import fractions
from aajax.ops.pixel_format import PixelFormat, nan_if_out_of_range
from aajax.ops.where_drawn import where_drawn
from aajax.transforms.transform import WANTED, About, Entries, Transform, on_batch


class Draw(NamedTuple):
    """What a transform with a `probability` draws, such as `affine` or `blur`.

    Attributes:
        applied: whether each example is changed.
        value: the transform's own parameters, as arrays with an item for each example.

    Example:
        >>> import jax
        >>> from aajax import transforms as T
        >>> T.rot90(probability=0).draw(jax.random.key(0), (2, 8, 8, 3)).applied.tolist()
        [False, False]
    """

    applied: jax.Array
    value: Any


@dataclass(frozen=True)
class Sometimes(Transform):
    """On a CPU, an image that is not changed costs no work."""

    probability: float

    skips_examples = True

    def __post_init__(self) -> None:
        chance = checked_number("probability", self.probability, 0, 1)
        object.__setattr__(self, "probability", chance)

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> Any:
        return None

    def _takes_all(self, entries: Entries) -> bool:
        return self.probability == 1 and WANTED not in entries

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Draw:
        applied = fractions(jax.random.fold_in(key, 0), count) < self.probability
        return Draw(applied, self._draw_value(jax.random.fold_in(key, 1), count, height, width))


class Recoloring(Sometimes):
    """Computes new values for the pixels, moves none, and leaves alpha alone."""

    reads_range = True

    def _recolor(self, colors: jax.Array, value: Any, pixels: PixelFormat) -> jax.Array:
        """Takes one image without alpha, and returns one of the same shape and dtype."""
        raise NotImplementedError

    def _apply(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        pixels = about.pixels(entries["image"])

        def recolor(image: jax.Array, value: Any) -> jax.Array:
            return pixels.with_colors(image, self._recolor(pixels.colors(image), value, pixels))

        def run(images: jax.Array, drawn: Draw) -> jax.Array:
            result = where_drawn(
                recolor, images, drawn.applied, drawn.value, self._takes_all(entries)
            )
            return nan_if_out_of_range(result, images, pixels.value_range)

        return {"image": on_batch(run, entries["image"], only_wanted(drawn, entries))}


def only_wanted(drawn: Draw, entries: Entries) -> Draw:
    """Leaves out the examples for which an enclosing choice took another transform."""
    return drawn._replace(applied=drawn.applied & entries.get(WANTED, True))
