"""`Warping`: a transform that reads each pixel from a place that it computes."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.checks import checked_choice
from aajax.ops.annotations import refuse_mirror_images
from aajax.ops.pixel_format import is_black
from aajax.ops.remap import fixed_point, remap
from aajax.ops.warps import Fetch, Sampler, checked_interpolation
from aajax.ops.where_drawn import where_drawn
from aajax.transforms.sometimes import Draw, Sometimes, only_wanted
from aajax.transforms.transform import About, Entries, on_batch, on_mask

Point = tuple[jax.Array, jax.Array]  # y and x, in pixels from the image's top left corner
Size = tuple[int, ...]


@dataclass(frozen=True)
class Moving(Sometimes):
    """Moves the pixels of some images within their frame. Those that it uncovers get `fill`."""

    fill: Any

    moves_pixels = True

    def _move(self, image: jax.Array, value: Any, fill: jax.Array, about: About | None) -> Any:
        """Takes one image, or one mask if `about` is None."""
        raise NotImplementedError

    def _follow(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        """Returns the boxes and keypoints where they are afterwards."""
        raise NotImplementedError

    def _uncovers(self, height: int, width: int) -> bool:
        return True

    def _needs_range(self) -> bool:
        return not is_black(self.fill)

    def _apply(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        def run(
            images: jax.Array, drawn: Draw, fill: Any = 0, about: About | None = None
        ) -> jax.Array:
            fills = jnp.broadcast_to(
                jnp.asarray(fill, images.dtype), (len(images), images.shape[-1])
            )
            return where_drawn(
                lambda image, own: self._move(image, own[0], own[1], about),
                images,
                drawn.applied,
                (drawn.value, fills),
                self._takes_all(entries),
            )

        def run_on_images(images: jax.Array, drawn: Draw) -> jax.Array:
            return run(images, drawn, about.fill_for(self.fill, images), about)

        drawn = only_wanted(drawn, entries)
        moved = on_batch(run_on_images, entries["image"], drawn)
        uncovers = self._uncovers(*moved.shape[-3:-1])
        mask = on_mask(run, entries, drawn, about=about if uncovers else None)
        return {"image": moved} | mask | self._follow(entries, drawn, about)


@dataclass(frozen=True)
class Warping(Moving):
    border: str
    interpolation: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_choice("border", self.border, ("constant", "reflect"))
        checked_interpolation(self.interpolation)

    def _sources(self, value: Any, centers: Point, size: Size) -> Point:
        """Returns the point that each pixel shows. `centers` are a column of y and a row of x."""
        raise NotImplementedError

    def _fetch_on_tpu(self) -> Fetch:
        """One of `tpu_fetches`, which can read the sources of anything that this may draw."""
        raise NotImplementedError

    def _uncovers(self, height: int, width: int) -> bool:
        return self.border == "constant"

    def _needs_range(self) -> bool:
        is_filled = self.border == "constant" and super()._needs_range()
        return is_filled or self.interpolation == "bicubic"

    def _check(self, entries: Entries) -> None:
        if self.border == "reflect":
            refuse_mirror_images(entries, "border")

    def _move(self, image: jax.Array, value: Any, fill: jax.Array, about: About | None) -> Any:
        size = height, width = image.shape[:2]
        y, x = (
            lax.iota(jnp.float32, height)[:, None] + 0.5,
            lax.iota(jnp.float32, width)[None] + 0.5,
        )
        positions = [
            fixed_point(jnp.broadcast_to(source, size), side, self.border == "reflect")
            for source, side in zip(self._sources(value, (y, x), size), size, strict=True)
        ]
        sampler = Sampler("nearest")
        if about is not None:
            sampler = Sampler(self.interpolation, about.pixels(image).value_range)
        return remap(image, positions, fill, sampler, self._fetch_on_tpu())
