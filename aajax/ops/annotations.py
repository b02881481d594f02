"""Masks, boxes and keypoints: checking them, and moving the last two by affine maps.

A mask has a label or a number for each pixel, or a stack of them. A box is (ymin, xmin, ymax, xmax)
and a keypoint is (y, x), as fractions of the image's height and width. A *map* is a 2x3 matrix that
takes (y, x, 1) to where that point goes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.errors import InputError, short_repr
from aajax.ops import visibility
from aajax.ops.batch import MAX_SIDE, TRAIL
from aajax.ops.pixel_format import as_floats
from aajax.ops.sharding import on_auto_axes

IgnoreLabel = float | dict[str, float] | None  # a dict has a value for each of a dict of masks

_FRAME = np.array([0, 0, 1, 1], np.float32)
_SLIVER = 1e-6  # an overlap thinner than this fraction of a side is a rounding error


class _Form(NamedTuple):
    width: int
    meaning: str
    most: int  # a larger coordinate suggests that the user gave pixels by mistake


_FORMS = {
    "boxes": _Form(4, "(ymin, xmin, ymax, xmax)", 2),
    "keypoints": _Form(2, "(y, x)", 8),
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
        for each in value.values() if key == "mask" and isinstance(value, dict) else [value]:
            if not isinstance(each, jax.Array | np.ndarray):
                name = "the mask" if key == "mask" else key
                raise TypeError(f"{name} must be a JAX or NumPy array, got {type(each).__name__}")
            if key == "mask":
                _check_mask(each, image_shape)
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
    if not any(jnp.issubdtype(mask.dtype, kind) for kind in (jnp.integer, jnp.floating, jnp.bool_)):
        raise TypeError(f"the mask must hold integers, floats or booleans, got {mask.dtype}")
    shape = image_shape[:-1]
    if mask.shape != shape and (mask.shape[:-1] != shape or mask.shape[-1] == 0):
        raise ValueError(
            f"the mask must have shape {shape}, or one more axis at the end for a stack of masks; "
            f"got {mask.shape}"
        )
    if not jnp.issubdtype(mask.dtype, jnp.integer):
        return
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if labels.dtype != mask.dtype and mask.size:  # JAX is about to narrow 64 bits to 32
        low, high = int(mask.min()), int(mask.max())
        if low < labels.min or high > labels.max:
            raise ValueError(
                f"the mask has labels from {low} to {high}, which do not fit JAX's {labels.dtype}; "
                "renumber them, or turn on 64-bit integers with jax.enable_x64()"
            )


def fills_for(ignore_label: IgnoreLabel, masks: Any) -> Any:
    """Returns the value of uncovered pixels in a mask, or in each of a dict of masks."""
    if not isinstance(masks, dict):
        return _checked_label(ignore_label, masks)
    if not isinstance(ignore_label, dict | tuple):
        return {name: _checked_label(ignore_label, mask) for name, mask in masks.items()}
    by_name = dict(ignore_label)
    if unknown := by_name.keys() - masks.keys():
        raise InputError(f"`ignore_label` names {short_repr(min(unknown))}, which is not a mask")
    return {name: _checked_label(by_name.get(name), mask) for name, mask in masks.items()}


def _checked_label(ignore_label: Any, mask: jax.Array | np.ndarray) -> np.ndarray:
    """255 would pass for a real value in a map of floats, so there the default is 0."""
    is_float = jnp.issubdtype(mask.dtype, jnp.floating)
    if mask.dtype == bool:
        return np.array(False)
    if ignore_label is None:
        ignore_label = 0 if is_float else 255
    if is_float and isinstance(ignore_label, Real):
        return np.array(ignore_label, jax.dtypes.canonicalize_dtype(mask.dtype))
    if not isinstance(ignore_label, Integral):
        raise TypeError(f"`ignore_label` must be a Python integer, got {short_repr(ignore_label)}")
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if not labels.min <= int(ignore_label) <= labels.max:
        raise ValueError(
            f"`ignore_label={ignore_label}` does not fit a {labels.dtype} mask; "
            f"give one from {labels.min} to {labels.max}"
        )
    return np.array(ignore_label, labels.dtype)


def map_masks(function: Callable[..., jax.Array], rank: int, masks: Any, *fills: Any) -> Any:
    """Calls a function of images with `rank` axes on a mask, or on each of a dict of masks."""

    def of_one(mask: jax.Array, *fill: Any) -> jax.Array:
        if mask.ndim == rank:
            return function(mask, *fill)
        return function(mask[..., None], *fill)[..., 0]

    return jax.tree.map(of_one, masks, *fills)


def refuse_mirror_images(entries: Mapping[str, Any], argument: str) -> None:
    for key in sorted(_FORMS.keys() & entries.keys()):
        raise InputError(
            f'`{argument}="reflect"` shows mirror images of objects, which {key!r} would not '
            f'list; use `{argument}="constant"`'
        )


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
    is_mistake = in_pixels.any()
    if key == "keypoints":
        each, together = _look_like_pixels(values, max(image_shape[-3:-1]))
        in_pixels &= each
        is_mistake = in_pixels.any() & together
    if isinstance(in_pixels, jax.core.Tracer):
        # Under jit the values cannot raise an error. NaN makes the mistake show in the loss.
        return jnp.where(in_pixels, jnp.nan, values)
    if is_mistake:
        raise ValueError(f"{key} reach {float(np.nanmax(values)):g}, but they must be {advice}")
    return values


def _look_like_pixels(points: Any, side: int) -> tuple[Any, Any]:
    """Tells keypoints in pixels from fractions that a small crop left far outside the image.

    Returns the answer for each image, and for all of them together. Whole numbers never speak for
    fractions, because 0 and -1 often mark missing points.
    """
    has_fraction = points != points.round()
    is_past_the_pixels = (points > side) & (points <= MAX_SIDE / side)
    as_fractions = has_fraction & ((points < 1) | is_past_the_pixels)
    # It takes more than three coordinates that look like pixels to outweigh one that does not.
    votes = ((points > 1) & ~as_fractions).astype(np.int32) - 3 * as_fractions.astype(np.int32)
    is_inside = ((points > 0) & (points < 1)).all(axis=-1, keepdims=True)
    is_no_pixel = is_inside | (has_fraction & (points < -1))
    each: dict[str, Any] = {"axis": (-2, -1), "keepdims": True}
    return (votes.sum(**each) > 0) & ~is_no_pixel.any(**each), votes.sum() > 0


def moved(
    entries: Mapping[str, Any], motion: Motion, pairs: Sequence[tuple[int, int]] = ()
) -> dict[str, Any]:
    """Returns those of "boxes", "box_visibility" and "keypoints" that there are, after `motion`.

    The visibility comes with its `TRAIL`, from which a later step of a chain goes on.
    """
    results: dict[str, Any] = {}
    if (boxes := entries.get("boxes")) is not None and boxes.size:
        results["boxes"] = _move_boxes(boxes, motion)
        if entries.get("box_visibility") is not None:
            steps = motion.forward, motion.moves, motion.hides
            results[TRAIL] = trail = visibility.extended(trail_of(entries), *steps)
            results["box_visibility"] = visibility.visibility(trail, results["boxes"])
    if (points := entries.get("keypoints")) is not None and points.size:
        results["keypoints"] = _move_points(points, motion, _mirror_order(pairs, points.shape[-2]))
    return results


def trail_of(entries: Mapping[str, Any]) -> visibility.Trail:
    """Returns the steps that the boxes have been through, which may be none."""
    return entries.get(TRAIL) or visibility.start(entries["boxes"], entries["box_visibility"])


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
    return _for_each(_follow, boxes, boxes, motion)


def _follow(box: jax.Array, motion: Motion) -> jax.Array:
    """Clips the box after every step, because pixels that leave the frame do not come back."""
    given, frame = box, _FRAME.astype(box.dtype)
    for step in range(len(motion.moves)):
        forward, backward, moves, _ = (field[step] for field in motion)
        there = _bounding_box(box, forward)
        # Two parallelograms overlap only if each overlaps the other's bounding box.
        stays = _overlap(there, frame) & _overlap(box, _bounding_box(frame, backward))
        box = jnp.where(moves, jnp.where(stays & jnp.any(box != 0), jnp.clip(there, 0, 1), 0), box)
    return jnp.where(jnp.isnan(given), jnp.nan, box)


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
