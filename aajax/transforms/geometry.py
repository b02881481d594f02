"""Crops, resizing and flips. Masks, boxes and keypoints move with the image."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import (
    checked_choice,
    checked_count,
    checked_interval,
    checked_number,
    frozen,
)
from aajax.errors import InputError
from aajax.ops.annotations import moved, refuse_mirror_images
from aajax.ops.batch import MAX_SIDE, check_size
from aajax.ops.choices import fractions, pick
from aajax.ops.pixel_format import Fill, PixelFormat, fill_color, is_black
from aajax.ops.warps import checked_interpolation
from aajax.transforms.calls import recorded
from aajax.transforms.resampling import Size, checked_size, cut_window, resized
from aajax.transforms.transform import (
    About,
    AboutArguments,
    Entries,
    Transform,
    on_batch,
    on_mask,
    per_image,
)
from aajax.transforms.windows import Interval, Window, motion, random_window, same_window


@recorded
def random_resized_crop(
    size: int | Size,
    *,
    scale: Interval = (0.08, 1.0),
    ratio: Interval = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
    **about: Unpack[AboutArguments],
) -> Transform:
    """Resizes a random part of each image, as torchvision's RandomResizedCrop does.

    Args:
        size: the side of the result, or its (height, width).
        scale: the least and the greatest share of the image's area to keep.
        ratio: the least and the greatest width of the part over its height.
        interpolation: "bilinear" or "bicubic", which antialias, or "nearest".
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws a `Window` of top, left, height and width.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.random_resized_crop(8)(np.zeros((2, 12, 20, 3), np.uint8), jax.random.key(0)).shape
        (2, 8, 8, 3)
    """
    return RandomResizedCrop(
        checked_size(size),
        checked_interpolation(interpolation),
        checked_interval("scale", scale, 1e-6, 1),
        checked_interval("ratio", ratio, 1e-3, 1e3),
        about=About.of(about),
    )


@recorded
def resize(
    size: int | Size, *, interpolation: str = "bilinear", **about: Unpack[AboutArguments]
) -> Transform:
    """Resizes every image, as torchvision's Resize does.

    Args:
        size: the length of the shorter side, which keeps the aspect ratio, or (height, width).
        interpolation: "bilinear" or "bicubic", which antialias, or "nearest".
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.resize(6)(np.zeros((2, 12, 20, 3), np.uint8), jax.random.key(0)).shape
        (2, 6, 10, 3)
    """
    sides, keeps_aspect = checked_size(size), not np.ndim(size)
    return Resize(sides, checked_interpolation(interpolation), keeps_aspect, about=About.of(about))


@recorded
def center_crop(size: int | Size, **about: Unpack[AboutArguments]) -> Transform:
    """Keeps the middle of every image, as torchvision's CenterCrop does.

    Args:
        size: the side of the result, or its (height, width). Smaller images are refused.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.center_crop(8)(np.zeros((2, 12, 20, 3), np.uint8), jax.random.key(0)).shape
        (2, 8, 8, 3)
    """
    return CenterCrop(checked_size(size), about=About.of(about))


@recorded
def pad_and_crop(
    pad: int = 4,
    *,
    size: int | Size | None = None,
    fill: Fill = 0,
    mode: str = "constant",
    **about: Unpack[AboutArguments],
) -> Transform:
    """Pads each image and crops it at a random place, as torchvision's RandomCrop does.

    Args:
        pad: the pixels to add on every side.
        size: the side of the result, or its (height, width); by default that of the images.
        fill: the color of the padding, from 0 to 255 for any dtype: one value, or one a channel.
        mode: "constant" pads with `fill`, and "reflect" with the image's mirror image. That
            refuses boxes and keypoints, because a mirrored object would have none.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws a `Window`, whose top and left are negative in the padding.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.pad_and_crop(4)(np.zeros((2, 32, 32, 3), np.uint8), jax.random.key(0)).shape
        (2, 32, 32, 3)
    """
    return PadAndCrop(
        checked_count("pad", pad, 0, MAX_SIDE),
        None if size is None else checked_size(size),
        frozen(fill),
        checked_choice("mode", mode, ("constant", "reflect")),
        about=About.of(about),
    )


@recorded
def flip(
    probability: float = 0.5, *, vertical: bool = False, **about: Unpack[AboutArguments]
) -> Transform:
    """Mirrors some of the images.

    Args:
        probability: the chance that an image is mirrored.
        vertical: whether to swap top and bottom, and not left and right.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether each image is mirrored.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> batch = {"image": np.zeros((1, 4, 4, 3), np.uint8)}
        >>> batch["keypoints"] = np.float32([[[0.25, 0.25], [0.5, 1.0]]])
        >>> T.flip(1, keypoint_pairs=[(0, 1)])(batch, jax.random.key(0))["keypoints"].tolist()
        [[[0.5, 0.0], [0.25, 0.75]]]
    """
    chance = checked_number("probability", probability, 0, 1)
    return Flip(chance, bool(vertical), about=About.of(about))


@dataclass(frozen=True)
class _Resizing(Transform):
    size: Size
    interpolation: str

    moves_pixels = True

    def _needs_range(self) -> bool:
        return self.interpolation == "bicubic"


@dataclass(frozen=True)
class RandomResizedCrop(_Resizing):
    scale: Interval
    ratio: Interval

    name = "random_resized_crop"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        # If no try fits, it takes the largest central part that has an allowed ratio.
        rows = max(min(height, round(width / self.ratio[0])), 1)
        columns = max(min(width, round(height * self.ratio[1])), 1)
        middle = (height - rows) // 2, (width - columns) // 2, rows, columns
        size = height, width
        return random_window(key, count, size, self.scale, self.ratio, size, middle)[0]

    def _apply(self, entries: Entries, drawn: Window, about: About) -> Entries:
        crop = drawn.as_crop(*entries["image"].shape[-3:-1])
        return resized(entries, drawn, self.size, self.interpolation, about) | moved(entries, crop)


@dataclass(frozen=True)
class Resize(_Resizing):
    keeps_aspect: bool

    name, is_random = "resize", False

    def _apply(self, entries: Entries, drawn: None, about: About) -> Entries:
        (height, width), size = entries["image"].shape[-3:-1], self.size
        if self.keeps_aspect:
            size = size[0] * height // min(height, width), size[0] * width // min(height, width)
            cause = f"images of {height}x{width} are too long for resize({self.size[0]}), "
            check_size(*size, cause + "which keeps their proportions: ")
        whole = same_window(len(entries["image"]), 0, 0, height, width)
        return resized(entries, whole, size, self.interpolation, about)


@dataclass(frozen=True)
class CenterCrop(Transform):
    size: Size

    name, moves_pixels, is_random = "center_crop", True, False

    def _apply(self, entries: Entries, drawn: None, about: About) -> Entries:
        images, (rows, columns) = entries["image"], self.size
        height, width = images.shape[-3:-1]
        _check_fits(self, self.size, height, width)
        top, left = round((height - rows) / 2), round((width - columns) / 2)

        def crop(images: jax.Array) -> jax.Array:
            return images[:, top : top + rows, left : left + columns]

        window = same_window(len(images), top, left, rows, columns)
        others = on_mask(crop, entries) | moved(entries, window.as_crop(height, width))
        return {"image": on_batch(crop, images)} | others


@dataclass(frozen=True)
class PadAndCrop(Transform):
    pad: int
    size: Size | None
    fill: Any
    mode: str

    name, moves_pixels = "pad_and_crop", True

    def _needs_range(self) -> bool:
        return self.mode == "constant" and self.pad > 0 and not is_black(self.fill)

    def _check(self, entries: Entries) -> None:
        if self.mode == "reflect" and self.pad:
            refuse_mirror_images(entries, "mode")

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        rows, columns = size = self.size or (height, width)
        _check_fits(self, size, height + 2 * self.pad, width + 2 * self.pad)
        down, across = fractions(key, 2, count)
        return same_window(count, 0, 0, rows, columns)._replace(
            top=pick(down, height + 2 * self.pad - rows + 1) - self.pad,
            left=pick(across, width + 2 * self.pad - columns + 1) - self.pad,
        )

    def _apply(self, entries: Entries, drawn: Window, about: About) -> Entries:
        images = entries["image"]
        fill = self._color(images, about.pixels(images))
        results = {"image": on_batch(self._crop, images, drawn, fill)}
        results |= on_mask(
            self._crop, entries, drawn, about=about if self.mode == "constant" else None
        )
        # The result's size is fixed, whatever sides a window given to `apply` has.
        window = same_window(len(images), 0, 0, *results["image"].shape[-3:-1])
        window = window._replace(top=drawn.top, left=drawn.left)
        return results | moved(entries, window.as_crop(*images.shape[-3:-1]))

    def _color(self, images: jax.Array, pixels: PixelFormat) -> jax.Array:
        fill = fill_color(self.fill, images.shape[-1], pixels.has_alpha)
        return pixels.fill_for(fill, images.dtype)

    def _crop(self, images: jax.Array, window: Window, fill: Any = None) -> jax.Array:
        size, edges = self.size or images.shape[1:3], [(0, 0), *[(self.pad,) * 2] * 2, (0, 0)]
        padded = jnp.pad(images, edges, self.mode)
        if self.mode == "constant":
            is_image = np.pad(np.ones((1, *images.shape[1:3], 1), bool), edges)
            padded = jnp.where(is_image, padded, jnp.reshape(fill, (1, 1, 1, -1)))

        corner = window.top + self.pad, window.left + self.pad
        return jax.vmap(partial(cut_window, size=size))(padded, *corner)


@dataclass(frozen=True)
class Flip(Transform):
    probability: float
    vertical: bool

    name, moves_pixels = "flip", True

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return fractions(key, count) < self.probability

    def _apply(self, entries: Entries, drawn: jax.Array, about: About) -> Entries:
        mirror = pix.flip_up_down if self.vertical else pix.flip_left_right

        def flip(images: jax.Array, drawn: jax.Array) -> jax.Array:
            return jnp.where(per_image(drawn), mirror(images), images)

        axes = (drawn[:, None] & np.array([[self.vertical, not self.vertical]])).astype(jnp.float32)
        others = moved(entries, motion(1 - 2 * axes, axes), about.keypoint_pairs or ())
        return (
            {"image": on_batch(flip, entries["image"], drawn)}
            | on_mask(flip, entries, drawn)
            | others
        )


def _check_fits(transform: Transform, size: Size, height: int, width: int) -> None:
    if size[0] > height or size[1] > width:
        raise InputError(
            f"{transform.name} cannot cut {size[0]}x{size[1]} from {height}x{width}; "
            "resize the images first"
        )
