"""`augment`, and `apply`, its half that is not random."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops import batch as forms
from aajax.ops.branching import run_branching
from aajax.ops.choices import Choices, check_choices, check_policy, draw
from aajax.ops.sharding import on_auto_axes
from aajax.ops.shared_passes import run_shared_passes, run_without_gathers
from aajax.ops.steps import Repertoire, Steps, plan_steps, repertoire_of
from aajax.policy.table import NO_OPERATION, Policy

Lowering = Callable[[jax.Array, Steps, Repertoire], jax.Array]


def augment(
    batch: Any,
    policy: Policy,
    rng: jax.Array,
    *,
    fill: forms.Fill = 128,
    value_range: forms.ValueRange | None = None,
) -> Any:
    """Sends every image through a sub-policy of its own, giving the bytes that Pillow would.

    Works eagerly and inside jit, vmap, pmap, scan and sharded computations.

    **Augment before normalising.** Floats are clipped to `value_range` and rounded to 256 levels,
    and nothing here is differentiable. An image on which nothing fires comes back unchanged.

    Args:
        batch: NHWC images with 1, 3 or 4 channels, one HWC image, or a dict with such an "image",
            whose other entries pass through. uint8 or floating point.
        policy: from `load_policy` or `Policy.from_sub_policies`; closed over or passed in.
        rng: one typed or legacy key for the whole batch.
        fill: the level, 0 to 255, of uncovered pixels and of Cutout; one, or one a channel.
        value_range: black and white in floating-point images; (0, 1) by default.

    Returns:
        The batch with the same structure, shapes, dtypes and sharding.
    """
    choices = draw(policy, rng, _count(forms.images_of(batch)))
    return apply(batch, policy, choices, fill=fill, value_range=value_range)


def apply(
    batch: Any,
    policy: Policy,
    choices: Choices,
    *,
    fill: forms.Fill = 128,
    value_range: forms.ValueRange | None = None,
) -> Any:
    """As `augment`, with choices that `draw` made in place of a key."""
    images = forms.images_of(batch)
    check_policy(policy)
    check_choices(choices, policy, _count(images))
    fill = forms.fill_colour(fill, images.shape[-1])
    value_range = forms.checked_range(value_range, images.dtype)
    with jax.disable_jit(False):  # the lowering is picked by a compiler, so there must be one
        result = _apply(images, policy, choices, fill, value_range, run_on_this_platform)
    return forms.with_images(batch, result)


def run_on_this_platform(images: jax.Array, steps: Steps, repertoire: Repertoire) -> jax.Array:
    """Leaves the choice of lowering to the compiler, which alone knows where this will run."""
    return lax.platform_dependent(
        images,
        steps,
        cpu=partial(run_branching, repertoire=repertoire),
        tpu=partial(run_without_gathers, repertoire=repertoire),
        default=partial(run_shared_passes, repertoire=repertoire),
    )


@partial(jax.jit, static_argnames=("value_range", "lowering"))
def _apply(
    images: jax.Array,
    policy: Policy,
    choices: Choices,
    fill: jax.Array,
    value_range: forms.ValueRange,
    lowering: Lowering,
) -> jax.Array:
    def run(images: jax.Array, policy: Policy, choices: Choices, fill: jax.Array) -> jax.Array:
        batch = images.reshape(-1, *images.shape[-3:])
        exact = batch.dtype == jnp.uint8
        levels = batch if exact else forms.to_levels(batch, value_range)
        steps = plan_steps(levels, policy, choices, fill)
        # Changes no value. Inside shard_map, a loop's input must vary by device as its output does.
        levels |= jnp.zeros_like(steps.code[:, :1, None, None], jnp.uint8)
        result = lowering(levels, steps, repertoire_of(policy, *batch.shape[1:3]))
        if not exact:
            touched = jnp.any(steps.code != NO_OPERATION, axis=1)[:, None, None, None]
            result = jnp.where(touched, forms.from_levels(result, value_range, batch.dtype), batch)
        return result.reshape(images.shape)

    if images.size == 0:
        return images
    return on_auto_axes(run, like=images)(lax.stop_gradient(images), policy, choices, fill)


def _count(images: Any) -> int:
    return 1 if images.ndim == 3 else len(images)
