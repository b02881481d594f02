"""Masks and boxes, which follow the warps and slides, and are left alone by all other operations.

A mask has an integer label for each pixel. A box is (ymin, xmin, ymax, xmax), as fractions of the
image's height and width.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.errors import short_repr
from aajax.ops.choices import Choices, check_unpaired
from aajax.ops.indexing import take
from aajax.ops.kernels import IDENTITY
from aajax.ops.sharding import on_auto_axes
from aajax.ops.steps import ParamTable, param_table, slide_offsets, table_entries
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Filter, Slide, Warp
from aajax.policy.table import NO_OPERATION, Policy

_FRAME = np.array([0, 0, 1, 1], np.float32)
_SLIVER = 1e-6  # an overlap thinner than this fraction of a side is a rounding error
_MAX_COORDINATE = 2  # a box may stick out of the image, but larger numbers must be pixels


def check_can_follow(policy: Policy, key: str) -> None:
    """Refuses a policy with an operation that the batch's entry `key` cannot follow."""
    check_unpaired(policy, f"which has no meaning for {key!r}")
    for operation in map(definition_of, policy.operations):
        if isinstance(operation, Filter) and operation.moves_pixels:
            raise ValueError(
                f"{operation.name} may move pixels, and {key!r} cannot follow it. "
                "If it moves none, create it with aajax.Operation(..., moves_pixels=False). "
                f"Otherwise use policy.without({operation.name!r})"
            )


def check_mask(mask: object, image_shape: tuple[int, ...], ignore_label: int) -> None:
    if not isinstance(mask, jax.Array | np.ndarray):
        raise TypeError(f"the mask must be a JAX or NumPy array, got {type(mask).__name__}")
    if not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(f"the mask must hold integer labels, got {mask.dtype}; cast it to int32")
    if mask.shape not in (shape := image_shape[:-1], (*shape, 1)):
        raise ValueError(f"the mask must have shape {shape} or {(*shape, 1)}, got {mask.shape}")
    if not isinstance(ignore_label, Integral):
        raise TypeError(f"`ignore_label` must be a Python integer, got {short_repr(ignore_label)}")
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if not labels.min <= ignore_label <= labels.max:
        raise ValueError(
            f"`ignore_label={ignore_label}` does not fit a {labels.dtype} mask; "
            f"give one from {labels.min} to {labels.max}"
        )
    if labels.dtype != mask.dtype and mask.size:  # JAX is about to narrow 64 bits to 32
        low, high = int(mask.min()), int(mask.max())
        if low < labels.min or high > labels.max:
            raise ValueError(
                f"the mask has labels from {low} to {high}, which do not fit JAX's {labels.dtype}; "
                "renumber them, or turn on 64-bit integers with jax.enable_x64()"
            )


def warps_only(policy: Policy) -> Policy:
    """Returns the same table with Identity in place of every operation that moves no pixel."""
    names = tuple(
        name if isinstance(definition_of(name), Warp | Slide) else "Identity"
        for name in policy.operations
    )
    return replace(policy, operations=names, custom=())


def warp_mask(
    warp: Callable[[jax.Array, jax.Array], jax.Array], mask: jax.Array, ignore_label: int
) -> jax.Array:
    """Warps the bytes of the labels as image channels. `warp(pixels, fill)` takes up to four."""

    def bytes_of(labels: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(labels, jnp.uint8).reshape(*labels.shape, labels.itemsize)

    pixels, fill = bytes_of(mask), bytes_of(jnp.array(ignore_label, mask.dtype))
    words = [slice(start, start + 4) for start in range(0, mask.itemsize, 4)]
    pixels = jnp.concatenate([warp(pixels[..., word], fill[word]) for word in words], axis=-1)
    return lax.bitcast_convert_type(pixels, mask.dtype).reshape(mask.shape)


def check_boxes(boxes: object, image_shape: tuple[int, ...]) -> None:
    if not isinstance(boxes, jax.Array | np.ndarray):
        raise TypeError(f"boxes must be a JAX or NumPy array, got {type(boxes).__name__}")
    advice = "(ymin, xmin, ymax, xmax) as fractions from 0 to 1; divide pixels by the image's size"
    if not jnp.issubdtype(boxes.dtype, jnp.floating):
        raise TypeError(f"boxes must be floating point, got {boxes.dtype}: {advice}")
    leading = image_shape[:-3]
    if boxes.shape[-1:] != (4,) or boxes.ndim < 2 or boxes.shape[:-2] not in (leading, leading[:1]):
        shape = ", ".join(map(str, (*leading, "K", 4)))
        raise ValueError(f"boxes must have shape ({shape}), padded with zeros; got {boxes.shape}")
    in_pixels = (boxes > _MAX_COORDINATE).any()
    if not isinstance(in_pixels, jax.core.Tracer) and in_pixels:
        raise ValueError(f"boxes reach {float(boxes.max()):g}, but they must be {advice}")


@partial(jax.jit, static_argnames=("height", "width"))
def move_boxes(
    boxes: jax.Array, policy: Policy, choices: Choices, height: int, width: int
) -> jax.Array:
    table = _matrices(params := param_table(policy, height, width), height, width)
    moves = (table[:, 0] != np.eye(2, 3)).any(axis=(1, 2))

    def run(boxes: jax.Array, policy: Policy, choices: Choices) -> jax.Array:
        code, entry = table_entries(policy, choices)
        offsets = slide_offsets(params, entry, choices) / np.array([[[height, width]]], np.float32)
        acts = take(moves, entry) | offsets.any(axis=-1)
        fired = choices.fired.reshape(entry.shape) & (code != NO_OPERATION) & acts
        maps = take(table, entry)
        maps += jnp.pad(jnp.stack([-offsets, offsets], 2)[..., None], [*[(0, 0)] * 4, (2, 0)])
        flat = boxes.reshape(len(entry), -1, 4).astype(jnp.promote_types(boxes.dtype, jnp.float32))
        moved = jax.vmap(jax.vmap(_move_box, (0, None, None)))(flat, maps, fired)
        # Under jit the values cannot raise an error. NaN makes the mistake show in the loss.
        in_pixels = jnp.any(flat > _MAX_COORDINATE, axis=(1, 2), keepdims=True)
        moved = jnp.where(in_pixels | jnp.isnan(flat), jnp.nan, moved)
        return moved.astype(boxes.dtype).reshape(boxes.shape)

    return on_auto_axes(run, like=boxes)(boxes, policy, choices) if boxes.size else boxes


def _matrices(params: ParamTable, height: int, width: int) -> np.ndarray:
    """For each entry of the table, the matrix that moves a point (y, x, 1), and its inverse."""
    pixels = np.array([[0, width, 0], [height, 0, 0], [0, 0, 1]])  # as Pillow's (x, y, 1)
    maps = []
    for (code, *_), value in np.ndenumerate(params.values):
        operation, affine = params.operations[code], IDENTITY
        if isinstance(operation, Warp):
            affine = operation.affine(float(value), height, width)
        back = np.linalg.solve(pixels, np.reshape([*affine, 0, 0, 1], (3, 3)) @ pixels)
        maps.append([np.linalg.inv(back)[:2], back[:2]])
    return np.array(maps, np.float32)


def _move_box(box: jax.Array, maps: jax.Array, fired: jax.Array) -> jax.Array:
    """Clips the box after every step, because pixels that leave the frame do not come back."""
    for step in range(len(fired)):
        there = _bounding_box(box, maps[step, 0])
        # Two parallelograms overlap only if each overlaps the other's bounding box.
        stays = _overlap(there, _FRAME) & _overlap(box, _bounding_box(_FRAME, maps[step, 1]))
        moved = jnp.where(stays & jnp.any(box != 0), jnp.clip(there, 0, 1), 0)
        box = lax.select(fired[step], moved, box)
    return box


def _bounding_box(box: jax.Array | np.ndarray, matrix: jax.Array) -> jax.Array:
    """The smallest box around the moved corners. A matrix product would round them on a TPU."""
    low, high = (matrix[:, :2] * corner[None] for corner in (box[:2], box[2:]))
    ends = jnp.minimum(low, high), jnp.maximum(low, high)
    return jnp.concatenate([end.sum(axis=1) + matrix[:, 2] for end in ends])


def _overlap(one: jax.Array, other: jax.Array | np.ndarray) -> jax.Array:
    return jnp.all((one[:2] < other[2:] - _SLIVER) & (one[2:] > other[:2] + _SLIVER))
