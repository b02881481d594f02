"""Running a kernel only on the images that drew it, in the way that suits the platform."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.each_shard import on_each_shard
from aajax.ops.indexing import at
from aajax.ops.shared_passes import on_all_images
from aajax.ops.tpu import grouping_for

Kernel = Callable[[jax.Array, Any], jax.Array]  # of one image and its values


@partial(jax.custom_jvp, nondiff_argnums=(0, 4))
def where_drawn(
    kernel: Kernel, images: jax.Array, is_drawn: jax.Array, values: Any, are_all: bool
) -> jax.Array:
    """Returns NHWC images, with the kernel's result in place of those that are flagged.

    Args:
        kernel: keeps the image's shape and dtype. It must not close over traced values.
        images: the batch.
        is_drawn: a flag for each image.
        values: a pytree of arrays with an item for each image.
        are_all: whether to expect that all are flagged. It changes only the speed.
    """
    if images.size == 0:
        return images
    if jax.export.is_symbolic_dim(images.shape[0]):  # a step that is exported for any batch size
        return _all_at_once(kernel, images, is_drawn, values)
    return lax.platform_dependent(
        images,
        is_drawn,
        values,
        cpu=on_each_shard(partial(_one_by_one, kernel)),
        tpu=on_each_shard(
            partial(_all_at_once if are_all else _on_tpu, kernel), compiler_can_split=True
        ),
        default=on_each_shard(partial(_all_at_once, kernel), compiler_can_split=True),
    )


@where_drawn.defjvp
def _derivative(kernel: Kernel, _: bool, primals: Any, tangents: Any) -> Any:
    """A loop whose trips depend on the draws has no gradient, so this runs on all images."""
    return jax.jvp(partial(_all_at_once, kernel), primals, tangents)


def _one_by_one(kernel: Kernel, images: jax.Array, is_drawn: Any, values: Any) -> jax.Array:
    """A CPU updates one image at a time, so that the kernel's arrays stay in its cache."""
    flatten = partial(lax.collapse, start_dimension=0, stop_dimension=images.ndim - 3)
    originals, is_drawn, values = jax.tree.map(flatten, (images, is_drawn, values))
    count = len(originals)
    order = lax.sort(jnp.where(is_drawn, lax.iota(jnp.int32, count), count), is_stable=False)

    def visit(turn: jax.Array, results: jax.Array) -> jax.Array:
        index = at(order, turn)
        image = kernel(*jax.tree.map(partial(at, index=index), (results, values)))
        return lax.dynamic_update_index_in_dim(
            results, image, index, 0, allow_negative_indices=False
        )

    turns = is_drawn.sum(dtype=jnp.int32)
    return lax.fori_loop(jnp.zeros_like(turns), turns, visit, originals).reshape(images.shape)


def _on_tpu(
    kernel: Kernel, images: jax.Array, is_drawn: Any, values: Any, devices: int = 1
) -> jax.Array:
    return grouping_for(images, devices)(kernel, images, values, is_drawn)


def _all_at_once(
    kernel: Kernel, images: jax.Array, is_drawn: Any, values: Any, devices: int = 1
) -> jax.Array:
    return on_all_images(kernel, images, values, is_drawn)
