"""`augment`, and `apply`, its half that is not random."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops import batch as forms
from aajax.ops import masks
from aajax.ops.boxes import check_boxes, move_boxes
from aajax.ops.branching import run_branching
from aajax.ops.choices import Choices, check_choices, check_policy, check_unpaired, draw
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
    ignore_label: int = 255,
) -> Any:
    """Sends every image through a sub-policy of its own, giving the bytes that Pillow would.

    Works eagerly and inside jit, vmap, pmap, scan and sharded computations.

    **Augment before normalising.** Floats are clipped to `value_range` and rounded to 256 levels,
    and nothing here is differentiable. An image on which nothing fires comes back unchanged.

    Args:
        batch: NHWC images with 1, 3 or 4 channels, one HWC image, or NTHWC clips, which get one
            draw each; uint8 or floating point. Or a dict with such an "image": its "mask" (an
            integer a pixel) and "boxes" (ymin, xmin, ymax, xmax from 0 to 1) move with the image,
            and other entries pass through.
        policy: from `load_policy` or `Policy.from_sub_policies`; closed over or passed in.
        rng: one typed or legacy key for the whole batch.
        fill: the level, 0 to 255, of uncovered pixels and of Cutout; one, or one a channel.
        value_range: black and white in floating-point images; (0, 1) by default.
        ignore_label: what a mask says of uncovered pixels.

    Returns:
        The batch with the same structure, shapes, dtypes and sharding.
    """
    choices = draw(policy, rng, _count(forms.images_of(batch)))
    return apply(
        batch, policy, choices, fill=fill, value_range=value_range, ignore_label=ignore_label
    )


def apply(
    batch: Any,
    policy: Policy,
    choices: Choices,
    *,
    fill: forms.Fill = 128,
    value_range: forms.ValueRange | None = None,
    ignore_label: int = 255,
) -> Any:
    """As `augment`, with choices that `draw` made in place of a key."""
    images = forms.images_of(batch)
    check_policy(policy)
    check_choices(choices, policy, _count(images))
    fill = forms.fill_colour(fill, images.shape[-1])
    value_range = forms.checked_range(value_range, images.dtype)
    entries = forms.annotations_of(batch)
    for key in entries:
        check_unpaired(policy, f"has no meaning for {key!r}")
    with jax.disable_jit(False):  # the lowering is picked by a compiler, so there must be one
        if "mask" in entries:
            masks.check_mask(mask := entries["mask"], images.shape, ignore_label)
            shape, lowering = images.shape[:-1], run_on_this_platform
            entries["mask"] = _move_mask(mask, policy, choices, ignore_label, shape, lowering)
        if "boxes" in entries:
            check_boxes(entries["boxes"], images.shape)
            entries["boxes"] = move_boxes(entries["boxes"], policy, choices, *images.shape[-3:-1])
        entries["image"] = _apply(images, policy, choices, fill, value_range, run_on_this_platform)
    return forms.with_entries(batch, entries)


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
        if images.ndim == 5:  # every frame meets its clip's choices
            return jax.vmap(run, (1, None, None, None), 1)(images, policy, choices, fill)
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


@partial(jax.jit, static_argnames=("ignore_label", "shape", "lowering"))
def _move_mask(
    mask: jax.Array,
    policy: Policy,
    choices: Choices,
    ignore_label: int,
    shape: tuple[int, ...],
    lowering: Lowering,
) -> jax.Array:
    def warp(pixels: jax.Array, fill: jax.Array) -> jax.Array:
        return _apply(pixels, masks.geometry_of(policy), choices, fill, (0, 255), lowering)

    return masks.as_pixels(warp, mask.reshape(shape), ignore_label).reshape(mask.shape)


def _count(images: Any) -> int:
    return 1 if images.ndim == 3 else len(images)
