"""Masks, boxes and keypoints: checking them, and moving the last two by affine maps.

A mask has an integer label for each pixel. A box is (ymin, xmin, ymax, xmax) and a keypoint is
(y, x), as fractions of the image's height and width. A *map* is a 2x3 matrix that takes (y, x, 1)
to where that point goes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.errors import short_repr
from aajax.ops.pixel_format import as_floats
from aajax.ops.sharding import on_auto_axes

_FRAME = np.array([0, 0, 1, 1], np.float32)
_SLIVER = 1e-6  # an overlap thinner than this fraction of a side is a rounding error
_TINY = 1e-20


class _Form(NamedTuple):
    width: int
    meaning: str
    most: int  # a larger coordinate means that the user gave pixels by mistake


_FORMS = {
    "boxes": _Form(4, "(ymin, xmin, ymax, xmax)", 2),
    "keypoints": _Form(2, "(y, x)", 8),  # after a small crop, they can be far outside the image
}


class Motion(NamedTuple):
    """What happens to each image. Every field starts with the axes (images, steps of an image)."""

    forward: jax.Array  # a map
    backward: jax.Array  # its inverse
    moves: jax.Array  # whether the step applies that map
    hides: jax.Array  # a box that the step paints over, or zeros


def checked(entries: Mapping[str, Any], image_shape: tuple[int, ...]) -> dict[str, Any]:
    """Checks the annotations of a batch. Under jit, those that are in pixels become NaN."""
    for key, value in entries.items():
        if not isinstance(value, jax.Array | np.ndarray):
            name = "the mask" if key == "mask" else key
            raise TypeError(f"{name} must be a JAX or NumPy array, got {type(value).__name__}")
    if "mask" in entries:
        _check_mask(entries["mask"], image_shape)
    if (shares := entries.get("box_visibility")) is not None:
        shape = entries["boxes"].shape[:-1] if "boxes" in entries else None
        if shares.shape != shape or not jnp.issubdtype(shares.dtype, jnp.floating):
            raise ValueError(
                f"box_visibility must have a float for each of the 'boxes', got {shares.dtype} of "
                f"shape {shares.shape}; start it as np.ones(boxes.shape[:-1], np.float32)"
            )
    return {
        key: _checked_coordinates(key, value, image_shape) if key in _FORMS else value
        for key, value in entries.items()
    }


def _check_mask(mask: jax.Array | np.ndarray, image_shape: tuple[int, ...]) -> None:
    if not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(f"the mask must hold integer labels, got {mask.dtype}; cast it to int32")
    if mask.shape not in (shape := image_shape[:-1], (*shape, 1)):
        raise ValueError(f"the mask must have shape {shape} or {(*shape, 1)}, got {mask.shape}")
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if labels.dtype != mask.dtype and mask.size:  # JAX is about to narrow 64 bits to 32
        low, high = int(mask.min()), int(mask.max())
        if low < labels.min or high > labels.max:
            raise ValueError(
                f"the mask has labels from {low} to {high}, which do not fit JAX's {labels.dtype}; "
                "renumber them, or turn on 64-bit integers with jax.enable_x64()"
            )


def checked_label(ignore_label: int, mask: jax.Array | np.ndarray) -> np.ndarray:
    """Returns `ignore_label` with the mask's dtype."""
    if not isinstance(ignore_label, Integral):
        raise TypeError(f"`ignore_label` must be a Python integer, got {short_repr(ignore_label)}")
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if not labels.min <= ignore_label <= labels.max:
        raise ValueError(
            f"`ignore_label={ignore_label}` does not fit a {labels.dtype} mask; "
            f"give one from {labels.min} to {labels.max}"
        )
    return np.array(ignore_label, labels.dtype)


def _checked_coordinates(key: str, values: Any, image_shape: tuple[int, ...]) -> Any:
    (width, meaning, most), leading = _FORMS[key], image_shape[:-3]
    advice = f"{meaning} as fractions from 0 to 1; divide pixels by the image's size"
    if not jnp.issubdtype(values.dtype, jnp.floating):
        raise TypeError(f"{key} must be floating point, got {values.dtype}: {advice}")
    if (
        values.ndim < 2
        or values.shape[-1] != width
        or values.shape[:-2] not in (leading, leading[:1])
    ):
        shape = ", ".join(map(str, (*leading, "K", width)))
        padding = "zeros" if key == "boxes" else "NaN"
        raise ValueError(
            f"{key} must have shape ({shape}), padded with {padding}; got {values.shape}"
        )
    in_pixels = (values > most).any(axis=(-2, -1), keepdims=True)
    if isinstance(in_pixels, jax.core.Tracer):
        # Under jit the values cannot raise an error. NaN makes the mistake show in the loss.
        return jnp.where(in_pixels, jnp.nan, values)
    if in_pixels.any():
        raise ValueError(f"{key} reach {float(np.nanmax(values)):g}, but they must be {advice}")
    return values


def moved(
    entries: Mapping[str, Any], motion: Motion, pairs: Sequence[tuple[int, int]] = ()
) -> dict[str, jax.Array]:
    """Returns those of "boxes", "box_visibility" and "keypoints" that there are, after `motion`."""
    results = {}
    if (boxes := entries.get("boxes")) is not None and boxes.size:
        results["boxes"] = _move_boxes(boxes, motion)
        if (shares := entries.get("box_visibility")) is not None:
            results["box_visibility"] = _visibility(shares, boxes, motion)
    if (points := entries.get("keypoints")) is not None and points.size:
        results["keypoints"] = _move_points(points, motion, _mirror_order(pairs, points.shape[-2]))
    return results


def _mirror_order(pairs: Any, count: int) -> tuple[int, ...]:
    """Returns the index of each keypoint's counterpart in a mirror image."""
    order, paired = list(range(count)), np.array(pairs, dtype=object)
    is_index = [isinstance(each, Integral) and 0 <= int(each) < count for each in paired.flat]
    are_pairs = paired.shape[1:] == (2,) and all(is_index) and len({*paired.flat}) == paired.size
    if paired.size and not are_pairs:
        raise ValueError(
            f"`keypoint_pairs` must be pairs such as [(1, 2), (3, 4)], with each of the indices 0 "
            f"to {count - 1} at most once; got {short_repr(pairs)}"
        )
    for one, other in paired.reshape(-1, 2):
        order[one], order[other] = int(other), int(one)
    return tuple(order)


def _for_each(function: Any, like: jax.Array, values: jax.Array, motion: Motion) -> jax.Array:
    """Calls `function(box or point, motion of its image)`, and returns an array such as `like`."""

    def run(values: jax.Array, motion: Motion) -> jax.Array:
        flat = as_floats(values).reshape(len(motion.moves), -1, values.shape[-1])
        motion = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(flat.dtype), motion)
        results = jax.vmap(jax.vmap(function, (0, None)))(flat, motion)
        return results.astype(like.dtype).reshape(like.shape)

    return on_auto_axes(run, like=like)(values, motion)


@partial(jax.jit, static_argnames="mirror_order")
def _move_points(points: jax.Array, motion: Motion, mirror_order: tuple[int, ...]) -> jax.Array:
    def move(both: jax.Array, motion: Motion) -> jax.Array:
        a, b, c, d = (motion.forward[:, i, j] for i in (0, 1) for j in (0, 1))
        mirrorings = jnp.sum(motion.moves & (a * d < b * c))
        point = jnp.where(mirrorings % 2 == 1, both[2:], both[:2])
        for step in range(len(motion.moves)):
            point = jnp.where(motion.moves[step], _mapped(point, motion.forward[step]), point)
        return point

    counterparts = jnp.stack([points[..., index, :] for index in mirror_order], axis=-2)
    return _for_each(move, points, jnp.concatenate([points, counterparts], axis=-1), motion)


@jax.jit
def _move_boxes(boxes: jax.Array, motion: Motion) -> jax.Array:
    return _for_each(lambda box, motion: _follow(box, motion)[0], boxes, boxes, motion)


@jax.jit
def _visibility(shares: jax.Array, boxes: jax.Array, motion: Motion) -> jax.Array:
    return shares * _for_each(lambda box, motion: _follow(box, motion)[1], shares, boxes, motion)


def _follow(box: jax.Array, motion: Motion) -> tuple[jax.Array, jax.Array]:
    """Returns the moved box, and the share of it that is visible.

    It clips the box after every step, because pixels that leave the frame do not come back.
    """
    given, visible, frame = box, jnp.ones((), box.dtype), _FRAME.astype(box.dtype)
    for step in range(len(motion.moves)):
        forward, backward, moves, hides = (field[step] for field in motion)
        there = _bounding_box(box, forward)
        # Two parallelograms overlap only if each overlaps the other's bounding box.
        stays = _overlap(there, frame) & _overlap(box, _bounding_box(frame, backward))
        visible *= jnp.where(moves, _share_in_frame(box, forward), 1)
        box = jnp.where(moves, jnp.where(stays & jnp.any(box != 0), jnp.clip(there, 0, 1), 0), box)
        hidden = jnp.concatenate([jnp.maximum(box, hides)[:2], jnp.minimum(box, hides)[2:]])
        covered, whole = _area(hidden), jnp.maximum(_area(box), _TINY)
        visible *= jnp.where(covered < whole, 1 - covered / whole, 0)  # a GPU's x / x may not be 1
    visible = jnp.where(jnp.any(box != 0), visible, 0)
    is_nan = jnp.isnan(given)
    return jnp.where(is_nan, jnp.nan, box), jnp.where(is_nan[0], jnp.nan, visible)


def _mapped(point: jax.Array, matrix: jax.Array) -> jax.Array:
    """A matrix product would round the point on a TPU."""
    return (matrix[:, :2] * point[None]).sum(axis=1) + matrix[:, 2]


def _bounding_box(box: jax.Array | np.ndarray, matrix: jax.Array) -> jax.Array:
    """The smallest box around the moved corners."""
    low, high = (matrix[:, :2] * corner[None] for corner in (box[:2], box[2:]))
    ends = jnp.minimum(low, high), jnp.maximum(low, high)
    return jnp.concatenate([end.sum(axis=1) + matrix[:, 2] for end in ends])


def _overlap(one: jax.Array, other: jax.Array | np.ndarray) -> jax.Array:
    return jnp.all((one[:2] < other[2:] - _SLIVER) & (one[2:] > other[:2] + _SLIVER))


def _area(box: jax.Array) -> jax.Array:
    return jnp.maximum(box[2:] - box[:2], 0).prod()


def _share_in_frame(box: jax.Array, matrix: jax.Array) -> jax.Array:
    """The share of the moved box's area that is inside the frame.

    Clamping its outline to the frame gives the outline of that part. Between the points where an
    edge crosses the frame's lines, the clamped edge is straight, so the shoelace formula applies.
    """
    corners = jnp.stack([jnp.stack([box[y], box[x]]) for y, x in ((0, 1), (0, 3), (2, 3), (2, 1))])
    starts = jax.vmap(_mapped, (0, None))(corners, matrix)
    edges = jnp.roll(starts, -1, axis=0) - starts
    slopes = jnp.where(edges == 0, _TINY, edges)
    crossings = jnp.concatenate(
        [-starts / slopes, (1 - starts) / slopes, 0 * starts[:, :1]], axis=1
    )
    # A TPU cannot sort float64 (jax#11831).
    along = jnp.sort(jnp.clip(crossings, 0, 1).astype(jnp.float32)).astype(box.dtype)[..., None]
    outline = jnp.clip(starts[:, None] + along * edges[:, None], 0, 1).reshape(-1, 2)
    y, x = (outline - outline[:1]).T
    inside = jnp.abs(jnp.sum(x * jnp.roll(y, 1) - y * jnp.roll(x, 1))) / 2
    whole = _area(box) * jnp.abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])
    is_inside = jnp.all((starts >= -_SLIVER) & (starts <= 1 + _SLIVER))
    return jnp.where(is_inside, 1, jnp.minimum(inside / jnp.maximum(whole, _TINY), 1))
