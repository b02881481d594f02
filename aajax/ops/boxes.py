"""Converting boxes between aajax's format and the usual others."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import is_number
from aajax.errors import short_repr


class _Format(NamedTuple):
    from_corners: list[list[float]]  # each of its numbers, from (ymin, xmin, ymax, xmax)
    in_pixels: bool


_FORMATS = {
    "aajax": _Format([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], False),
    "pixels": _Format([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]], True),
    "coco": _Format([[0, 1, 0, 0], [1, 0, 0, 0], [0, -1, 0, 1], [-1, 0, 1, 0]], True),
    "yolo": _Format([[0, 0.5, 0, 0.5], [0.5, 0, 0.5, 0], [0, -1, 0, 1], [-1, 0, 1, 0]], False),
}


def convert_boxes(
    boxes: Any, source: str, target: str = "aajax", *, image_size: tuple[int, int] | None = None
) -> Any:
    """Converts boxes to or from the format that `augment` and the transforms take.

    "aajax" is (ymin, xmin, ymax, xmax) from 0 to 1. "pixels" is (xmin, ymin, xmax, ymax) in pixels,
    as in Pascal VOC and torchvision. "coco" is (xmin, ymin, width, height) in pixels. "yolo" is
    (x center, y center, width, height) from 0 to 1. Padding of zeros stays zeros in all of them.

    Args:
        boxes: an array or a list, with four numbers on its last axis. It may be traced.
        source: the format that they are in.
        target: the format to return.
        image_size: the images' (height, width), which the formats in pixels need.

    Returns:
        Floats of the same shape: a JAX array if one was given, and otherwise a NumPy array.

    Example:
        >>> import aajax
        >>> aajax.convert_boxes([[100, 25, 200, 50]], "coco", image_size=(100, 400)).tolist()
        [[0.25, 0.25, 0.75, 0.75]]
    """
    matrix = _matrix(target, image_size) @ np.linalg.inv(_matrix(source, image_size))
    arrays: Any = jnp if isinstance(boxes, jax.Array) else np
    boxes = arrays.asarray(boxes)
    if boxes.shape[-1:] != (4,) and boxes.shape != (0,):
        raise ValueError(f"`boxes` must have four numbers on its last axis; got {boxes.shape}")
    dtype = boxes.dtype if boxes.dtype == np.float64 else np.float32
    boxes = boxes.astype(dtype).reshape((0, 4) if boxes.shape == (0,) else boxes.shape)
    factors = arrays.broadcast_to(matrix.astype(dtype), (*boxes.shape, 4))
    return (boxes[..., None, :] * factors).sum(axis=-1)  # a TPU would round a matrix product


def _matrix(name: str, image_size: Any) -> np.ndarray:
    if not isinstance(name, str) or name not in _FORMATS:
        raise ValueError(f"unknown box format {short_repr(name)}; use one of {', '.join(_FORMATS)}")
    matrix, in_pixels = _FORMATS[name]
    if not in_pixels:
        return np.array(matrix, float)
    is_pair = isinstance(image_size, tuple | list) and len(image_size) == 2
    if not is_pair or not all(is_number(side) and side > 0 for side in image_size):
        raise ValueError(
            f"{name} boxes are in pixels, so `image_size` must be the images' (height, width); "
            f"got {short_repr(image_size)}"
        )
    return np.array(matrix, float) * np.tile(image_size, 2)
