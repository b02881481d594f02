"""Running checked choices on images or on a mask, through the platform's backend."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops import following
from aajax.ops.batch import not_differentiable
from aajax.ops.choices import Choices
from aajax.ops.cpu import run_on_cpu
from aajax.ops.each_shard import on_each_shard
from aajax.ops.gpu import run_on_gpu
from aajax.ops.kernels import mix, product
from aajax.ops.pixel_format import (
    PixelFormat,
    as_floats,
    nan_if_out_of_range,
    truncated_to,
)
from aajax.ops.sharding import on_auto_axes, varying_alike
from aajax.ops.steps import ParamTable, Steps, param_table, plan_steps
from aajax.ops.tpu import run_on_tpu
from aajax.policy.table import Policy

Backend = Callable[[jax.Array, Steps, ParamTable], jax.Array]


def run_on_this_platform(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    """Lets the compiler choose the backend. The platform is not yet known while tracing."""
    return lax.platform_dependent(
        images,
        steps,
        cpu=on_each_shard(partial(run_on_cpu, params=params)),
        tpu=on_each_shard(partial(run_on_tpu, params=params), compiler_can_split=True),
        default=on_each_shard(partial(run_on_gpu, params=params), compiler_can_split=True),
    )


@partial(jax.jit, static_argnames=("pixels", "interpolation", "mirrors", "backend"))
def run_on_images(
    images: jax.Array,
    policy: Policy,
    choices: Choices,
    fill: jax.Array,
    pixels: PixelFormat,
    interpolation: str,
    mirrors: bool,
    backend: Backend,
) -> jax.Array:
    if images.size == 0:
        return images
    height, width = images.shape[-3:-1]
    params = param_table(policy, height, width, interpolation)
    params = params._replace(pixels=pixels, mirrors=mirrors)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return _run(images, policy, choices, pixels.fill_for(fill, images.dtype), params, backend)
    floats = pixels.widened(not_differentiable(images))
    result = _run(floats, policy, choices, pixels.fill_for(fill, floats.dtype), params, backend)
    return nan_if_out_of_range(result, floats, pixels.value_range).astype(images.dtype)


@partial(jax.jit, static_argnames=("mirrors", "backend"))
def run_on_mask(
    mask: jax.Array,
    policy: Policy,
    choices: Choices,
    ignore_label: jax.Array,
    mirrors: bool,
    backend: Backend,
) -> jax.Array:
    """A mask goes through the backend as an image that is only moved."""
    if mask.size == 0:
        return mask
    policy = following.warps_only(policy)
    params = param_table(policy, mask.shape[-3], mask.shape[-2])._replace(mirrors=mirrors)
    return _run(mask, policy, choices, ignore_label, params, backend)


def _run(
    images: jax.Array,
    policy: Policy,
    choices: Choices,
    fill: jax.Array,
    params: ParamTable,
    backend: Backend,
) -> jax.Array:
    if images.ndim == 5:  # all frames of a clip get the same choices
        return jax.vmap(lambda x: _run(x, policy, choices, fill, params, backend), 1, 1)(images)
    if images.ndim == 3:
        return _run(images[None], policy, choices, fill, params, backend)[0]

    def plan(policy: Policy, choices: Choices, fill: jax.Array) -> tuple[Steps, jax.Array | None]:
        return plan_steps(images.shape, policy, choices, fill, params), choices.mixing

    steps, mixing = on_auto_axes(plan, like=images, leading=1)(policy, choices, fill)
    if mixing is None:
        return backend(images, steps, params)
    # Inside shard_map, a loop's input must vary by device as its output does.
    images, steps, mixing = varying_alike((images, steps, mixing))
    return _mix_chains(images, steps, mixing, params, backend)


def _mix_chains(
    images: jax.Array, steps: Steps, mixing: jax.Array, params: ParamTable, backend: Backend
) -> jax.Array:
    """AugMix, with timm's rounding for uint8. Each chain starts from the images."""
    exact, chains = images.dtype == jnp.uint8, mixing.shape[1] - 1
    weights = mixing.T[..., None, None, None]

    def by_chain(field: jax.Array) -> jax.Array:
        return field.reshape(len(field), chains, -1, *field.shape[2:]).swapaxes(0, 1)

    def add_chain(total: jax.Array, chain: tuple[Steps, jax.Array]) -> tuple[jax.Array, None]:
        levels = params.pixels.to_levels(backend(images, chain[0], params))
        return total + product(chain[1].astype(levels.dtype), levels), None

    zeros = jnp.zeros_like(as_floats(images))
    total, _ = lax.scan(add_chain, zeros, (jax.tree.map(by_chain, steps), weights[:-1]))
    mixed = (
        truncated_to(total, jnp.uint8) if exact else params.pixels.from_levels(total, images.dtype)
    )
    return jnp.where(weights[-1] > 0, mix(images, mixed, weights[-1], params.pixels), images)
