"""How much of a box can still be seen after several crops, warps and covers.

Two steps can hide the same part of an object, so their shares cannot be multiplied. Each step is
kept as a *window*: a parallelogram, in the box as it first was, that the step keeps or covers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.sharding import on_auto_axes

_FRAME = np.array([0, 0, 1, 1], np.float32)
_STRIPS = np.linspace(0, 1, 33, dtype=np.float32)
_ROUNDING = 1e-5  # of a share
_TINY = 1e-20


class Trail(NamedTuple):
    """The steps that boxes went through. Every field starts with the axes of the boxes.

    The maps are 2x3 matrices. They take (y, x, 1), where y and x go from 0 to 1 across the box.
    """

    share: jax.Array  # the visibility before the first step
    place: jax.Array  # the map to the image as it is now
    windows: jax.Array  # a map for each step, which gives -1 to 1 inside its window
    covers: jax.Array  # whether each step hides its window, or keeps only that


@jax.jit
def start(boxes: jax.Array, shares: jax.Array) -> Trail:
    """Returns a trail of no steps."""

    def of_one(box: jax.Array, share: jax.Array) -> Trail:
        top, left, bottom, right = box.astype(jnp.float32)
        place = jnp.array([[bottom - top, 0, top], [0, right - left, left]])
        return Trail(share, place, jnp.zeros((0, 2, 3), jnp.float32), jnp.zeros(0, bool))

    return _for_each_box(of_one, shares, (boxes, shares))


@jax.jit
def extended(trail: Trail, forward: jax.Array, moves: jax.Array, hides: jax.Array) -> Trail:
    """Adds the steps of a `Motion`, whose fields these are."""
    return _for_each_box(_with_steps, trail.share, (trail,), (forward, moves, hides))


def stretched(trail: Trail, before: jax.Array, after: jax.Array) -> Trail:
    """Adds a step that is not affine. It is taken to stretch each box evenly to its new place."""

    def of_one(trail: Trail, before: jax.Array, after: jax.Array) -> Trail:
        old, new = (each.astype(jnp.float32) for each in (before, after))
        scale = (new[2:] - new[:2]) / jnp.maximum(old[2:] - old[:2], _TINY)
        forward = _shifted(
            jnp.eye(2, 3, dtype=jnp.float32) * scale[:, None], new[:2] - scale * old[:2]
        )
        moves = ((new != old) & (old[2:] > old[:2]).all()[None]).any(keepdims=True)
        return _with_steps(trail, forward[None], moves, jnp.zeros((1, 4), jnp.float32))

    return _for_each_box(of_one, trail.share, (trail, before, after))


def _with_steps(trail: Trail, forward: jax.Array, moves: jax.Array, hides: jax.Array) -> Trail:
    place, windows = trail.place, []
    for step in range(len(moves)):
        # A matrix product would round on a TPU.
        there = (forward[step, :, :2, None] * place[None]).sum(axis=1)
        place = jnp.where(moves[step], _shifted(there, forward[step, :, 2]), place)
        low, high = jnp.split(jnp.where(moves[step], _FRAME, hides[step]), 2)
        window = _shifted(place, -(low + high) / 2) * 2 / (high - low)[:, None]
        windows.append(jnp.where((high > low).all(), window, 0))  # zeros keep everything
    covers = ~moves & (hides[:, 2:] > hides[:, :2]).all(axis=1)
    added = jnp.concatenate([trail.windows, jnp.stack(windows)])
    return Trail(trail.share, place, added, jnp.concatenate([trail.covers, covers]))


def equally_long(trails: Sequence[Trail]) -> list[Trail]:
    """Pads the shorter trails with steps that do nothing."""
    steps = max(trail.covers.shape[-1] for trail in trails)

    def of_one(trail: Trail) -> Trail:
        extra = [(0, steps - len(trail.covers))]
        windows = jnp.pad(trail.windows, extra + [(0, 0)] * 2)
        return trail._replace(windows=windows, covers=jnp.pad(trail.covers, extra))

    return [_for_each_box(of_one, trail.share, (trail,)) for trail in trails]


@jax.jit
def visibility(trail: Trail, boxes: jax.Array) -> jax.Array:
    """Returns the share of each box that is left. `boxes` are where they are now."""

    def of_one(trail: Trail, box: jax.Array) -> jax.Array:
        seen = jnp.where(jnp.any(box != 0), _share_left(trail.windows, trail.covers), 0)
        return trail.share * jnp.where(jnp.isnan(box[0]), jnp.nan, seen).astype(trail.share.dtype)

    return _for_each_box(of_one, trail.share, (trail, boxes))


def _share_left(windows: jax.Array, covers: jax.Array) -> jax.Array:
    """Cuts the box into horizontal strips, and measures what is left of each one's middle line.

    A strip also ends at every level edge of a window, so upright windows are measured exactly.
    """
    down, across, offset = (windows[None, ..., index] for index in range(3))
    down, across = (jnp.where(jnp.abs(each) < _TINY, _TINY, each) for each in (down, across))
    levels = [((side - offset - across / 2) / down).ravel() for side in (-1, 1)]
    edges = jnp.sort(jnp.clip(jnp.concatenate([_STRIPS, *levels]), 0, 1))
    middles = (edges[1:] + edges[:-1])[:, None, None] / 2
    one, other = ((side - offset - down * middles) / across for side in (-1, 1))
    # Each has the axes (strips, steps).
    starts, ends = jnp.minimum(one, other).max(axis=2), jnp.maximum(one, other).min(axis=2)
    first = jnp.where(covers[None], 0, starts).max(axis=1, keepdims=True, initial=0)
    last = jnp.where(covers[None], 1, ends).min(axis=1, keepdims=True, initial=1)
    starts, ends = jnp.maximum(starts, first), jnp.where(covers[None], jnp.minimum(ends, last), 0)
    lengths = jnp.maximum(last - first, 0)[:, 0] - _length_of_union(starts, ends)
    share = jnp.sum(lengths * jnp.diff(edges))
    return jnp.where(jnp.abs(share - 0.5) > 0.5 - _ROUNDING, jnp.round(jnp.abs(share)), share)


def _length_of_union(starts: jax.Array, ends: jax.Array) -> jax.Array:
    """Of each row's intervals, which start at 0 or later."""
    starts, ends = lax.sort((starts, ends), dimension=1, num_keys=1, is_stable=False)
    reached = jnp.pad(lax.cummax(ends, axis=1)[:, :-1], [(0, 0), (1, 0)])
    return jnp.maximum(ends - jnp.maximum(starts, reached), 0).sum(axis=1)


def _shifted(matrix: jax.Array, offset: jax.Array) -> jax.Array:
    return matrix + jnp.pad(offset[:, None], [(0, 0), (2, 0)])


def _for_each_box(
    function: Callable[..., Any], shares: jax.Array, own: tuple, of_examples: tuple = ()
) -> Any:
    """Calls `function(*own, *of_examples)`, for arrays with an item for each box or example."""

    def run(own: tuple, of_examples: tuple) -> Any:
        if shares.ndim == 1:  # a single image, whose `Motion` has an axis for one example
            return jax.vmap(lambda *xs: function(*xs, *(each[0] for each in of_examples)))(*own)
        mapped = function
        for _ in range(shares.ndim - 1):
            mapped = jax.vmap(mapped, (0,) * len(own) + (None,) * len(of_examples))
        return jax.vmap(mapped)(*own, *of_examples)

    return on_auto_axes(run, like=shares)(own, of_examples)
