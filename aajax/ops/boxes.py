"""Boxes follow the warps. A box is (ymin, xmin, ymax, xmax), as fractions of the image's sides."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.choices import Choices
from aajax.ops.geometry import IDENTITY, WARPS
from aajax.ops.indexing import take
from aajax.ops.sharding import on_auto_axes
from aajax.ops.steps import Repertoire, entries_of, repertoire_of
from aajax.policy.table import Policy

_FRAME = np.array([0, 0, 1, 1], np.float32)
_SLIVER = 1e-6  # of a side: an overlap this thin is a rounding error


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
    if isinstance(boxes, np.ndarray) and (boxes > 2).any():
        raise ValueError(f"boxes reach {boxes.max()}, and must be {advice}")


@partial(jax.jit, static_argnames=("height", "width"))
def move_boxes(
    boxes: jax.Array, policy: Policy, choices: Choices, height: int, width: int
) -> jax.Array:
    table = _maps(repertoire_of(policy, height, width), height, width)
    moves = (table[:, 0] != np.eye(2, 3)).any(axis=(1, 2))

    def run(boxes: jax.Array, policy: Policy, choices: Choices) -> jax.Array:
        _, entry = entries_of(policy, choices)
        fired = choices.fired.reshape(entry.shape) & take(moves, entry)
        flat = boxes.reshape(len(entry), -1, 4).astype(jnp.promote_types(boxes.dtype, jnp.float32))
        moved = jax.vmap(jax.vmap(_follow, (0, None, None)))(flat, take(table, entry), fired)
        return moved.astype(boxes.dtype).reshape(boxes.shape)

    return on_auto_axes(run, like=boxes)(boxes, policy, choices) if boxes.size else boxes


def _maps(repertoire: Repertoire, height: int, width: int) -> np.ndarray:
    """For each entry, the matrices that take (y, x, 1) to where it goes, and back."""
    pixels = np.array([[0, width, 0], [height, 0, 0], [0, 0, 1]])  # as Pillow's (x, y, 1)
    maps = []
    for (operation, *_), value in np.ndenumerate(repertoire.values):
        name = repertoire.operations[operation]
        affine = WARPS[name](float(value), height, width) if name in WARPS else IDENTITY
        back = np.linalg.solve(pixels, np.reshape([*affine, 0, 0, 1], (3, 3)) @ pixels)
        maps.append([np.linalg.inv(back)[:2], back[:2]])
    return np.array(maps, np.float32)


def _follow(box: jax.Array, maps: jax.Array, fired: jax.Array) -> jax.Array:
    """Clips after every step, since the pixels that leave the frame do not come back."""
    for step in range(len(fired)):
        there = _hull(box, maps[step, 0])
        # Two parallelograms meet only if each meets the other's hull.
        stays = _overlap(there, _FRAME) & _overlap(box, _hull(_FRAME, maps[step, 1]))
        moved = jnp.where(stays & jnp.any(box != 0), jnp.clip(there, 0, 1), 0)
        box = lax.select(fired[step], moved, box)
    return box


def _hull(box: jax.Array | np.ndarray, matrix: jax.Array) -> jax.Array:
    """The least box around the mapped corners. No matrix product: a TPU's would round them."""
    low, high = (matrix[:, :2] * corner[None] for corner in (box[:2], box[2:]))
    ends = jnp.minimum(low, high), jnp.maximum(low, high)
    return jnp.concatenate([end.sum(axis=1) + matrix[:, 2] for end in ends])


def _overlap(one: jax.Array, other: jax.Array | np.ndarray) -> jax.Array:
    return jnp.all((one[:2] < other[2:] - _SLIVER) & (one[2:] > other[:2] + _SLIVER))
