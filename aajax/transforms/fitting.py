"""Fitting whole images into a frame of another shape, as detectors do."""

from dataclasses import dataclass
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from aajax.ops.annotations import moved
from aajax.ops.pixel_format import Fill, checked_fill, is_black
from aajax.ops.warps import checked_interpolation
from aajax.policy.operations.turns import centered
from aajax.transforms.calls import recorded
from aajax.transforms.resampling import Size, checked_size, resized
from aajax.transforms.transform import About, AboutArguments, Entries, Transform, on_batch, on_mask
from aajax.transforms.windows import same_window


@recorded
def letterbox(
    size: int | Size,
    *,
    fill: Fill = 0,
    interpolation: str = "bilinear",
    **about: Unpack[AboutArguments],
) -> Transform:
    """Resizes every image to fit `size` with its proportions, and pads both sides to reach it.

    Args:
        size: the side of the result, or its (height, width).
        fill: the color of the padding, from 0 to 255 for any dtype. YOLO's is 114.
        interpolation: "bilinear" or "bicubic", which antialias, or "nearest".
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform.

    Example:
        >>> import numpy as np
        >>> from aajax import transforms as T
        >>> T.letterbox(3)(np.ones((2, 6, 1), np.uint8))[..., 0].tolist()
        [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
    """
    settings = checked_size(size), checked_fill(fill), checked_interpolation(interpolation)
    return Letterbox(*settings, about=About.of(about))


@dataclass(frozen=True)
class Letterbox(Transform):
    size: Size
    fill: Any
    interpolation: str

    name, moves_pixels, is_random = "letterbox", True, False

    def _needs_range(self) -> bool:
        return self.interpolation == "bicubic" or not is_black(self.fill)

    def _apply(self, entries: Entries, drawn: None, about: About) -> Entries:
        def pad(images: jax.Array, fill: Any) -> jax.Array:
            shape, fill = (*self.size, images.shape[-1]), jnp.ravel(fill)
            return jax.vmap(lambda image: centered(image, shape, fill))(images)

        count, old = len(entries["image"]), entries["image"].shape[-3:-1]
        scale = min(np.divide(self.size, old))
        rows, columns = (max(round(scale * side), 1) for side in old)
        whole = same_window(count, 0, 0, *old)
        inner = resized(entries, whole, (rows, columns), self.interpolation, about)
        top, left = (self.size[0] - rows) // 2, (self.size[1] - columns) // 2
        frame = same_window(count, -top, -left, *self.size).as_crop(rows, columns)
        return (
            {"image": on_batch(pad, inner["image"], about.fill_for(self.fill, inner["image"]))}
            | on_mask(pad, inner, about=about)
            | moved(entries, frame)
        )
