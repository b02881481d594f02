"""Using every core of one CPU device. XLA runs a loop on one core, but several loops at once."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# Each lane is compiled, so more of them make the first call longer.
_MOST_LANES = 8
# Starting another core takes about as long as processing this many values.
_LEAST_VALUES = 2**19


def in_lanes(
    loop: Callable[[jax.Array, Any], jax.Array], images: jax.Array, work: Any
) -> jax.Array:
    """Returns `loop(images, work)`, where every array of `work` has an item for each image."""
    lanes = min(_cores_a_device(), _MOST_LANES, images.size // _LEAST_VALUES, len(images))
    if lanes <= 1:
        return loop(images, work)
    ends = [len(images) * lane // lanes for lane in range(1, lanes)]
    parts = jax.tree.map(lambda array: jnp.split(array, ends), (images, work))
    traced_once = jax.jit(loop)
    each = jax.tree.transpose(jax.tree.structure((images, work)), None, parts)
    return jnp.concatenate([traced_once(*part) for part in each])


def map_in_lanes(
    function: Callable[[jax.Array, Any], jax.Array], images: jax.Array, work: Any
) -> jax.Array:
    """Calls `function` on one image at a time, which keeps its temporary arrays in the cache."""
    return in_lanes(lambda *own: lax.map(lambda one: function(*one), own), images, work)


def _cores_a_device() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) // max(jax.config.values["jax_num_cpu_devices"], 1)
