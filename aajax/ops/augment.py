"""`augment` and `apply`: the entry points, which check their arguments and pick a backend."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops import annotations
from aajax.ops.batch import (
    Fill,
    ValueRange,
    annotations_of,
    check_values,
    checked_range,
    fill_color,
    from_levels,
    images_of,
    not_differentiable,
    out_of_range,
    to_levels,
    with_entries,
)
from aajax.ops.choices import Choices, check_choices, check_policy, draw
from aajax.ops.cpu import run_on_cpu
from aajax.ops.gpu import run_on_gpu
from aajax.ops.other_entries import check_other_entries
from aajax.ops.sharding import on_auto_axes
from aajax.ops.steps import ParamTable, Steps, param_table, plan_steps
from aajax.ops.tpu import run_on_tpu
from aajax.policy.table import NO_OPERATION, Policy

Backend = Callable[[jax.Array, Steps, ParamTable], jax.Array]


def augment(
    batch: Any,
    policy: Policy,
    rng: jax.Array,
    *,
    fill: Fill = 128,
    value_range: ValueRange | None = None,
    ignore_label: int = 255,
) -> Any:
    """Applies a policy to a batch. Each image gets its own random sub-policy.

    It works eagerly and inside jit, vmap, pmap, scan and sharded computations. The results are the
    same as Pillow's. An image to which no operation is applied comes back unchanged.

    Float images far outside `value_range`, and boxes in pixels, raise an error. Under jit, where
    values cannot raise one, they come back as NaN. Asking for a gradient with respect to the images
    raises an error too.

    Args:
        batch: NHWC images with 1, 3 or 4 channels, one HWC image, or NTHWC clips, as uint8 or
            floats. All frames of a clip get the same operations. It can also be a dict with such
            an "image". Then "mask" (an integer for each pixel) and "boxes" (ymin, xmin, ymax, xmax
            from 0 to 1) move with the image. Labels, ids and weights pass through. Any other
            entry that would have to move with the image is refused.
        policy: from `load_policy` or `Policy.from_sub_policies`. Under jit, it can be closed over
            or passed as an argument.
        rng: one JAX key for the whole batch.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255 even for float images.
            Give one value, or one for each channel.
        value_range: the values of black and white in float images; (0, 1) by default.
        ignore_label: the label that uncovered pixels of a mask get.

    Returns:
        The batch, with the same structure, shapes, dtypes and sharding.

    Example:
        >>> import jax, numpy as np, aajax
        >>> policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]])
        >>> batch = {"image": np.zeros((2, 4, 4, 3), np.uint8), "label": np.array([3, 7])}
        >>> result = aajax.augment(batch, policy, jax.random.key(0))
        >>> result["image"][0, 0, 0].tolist(), result["label"].tolist()
        ([255, 255, 255], [3, 7])
    """
    choices = draw(policy, rng, _count(images_of(batch)))
    return apply(
        batch, policy, choices, fill=fill, value_range=value_range, ignore_label=ignore_label
    )


def apply(
    batch: Any,
    policy: Policy,
    choices: Choices,
    *,
    fill: Fill = 128,
    value_range: ValueRange | None = None,
    ignore_label: int = 255,
) -> Any:
    """Applies choices that `draw` made. `augment` is `draw` followed by `apply`.

    Args:
        batch: images, or a dict with an "image", as in `augment`.
        policy: the policy that the choices were drawn from.
        choices: the result of `aajax.draw` for this number of images.
        fill: the color of uncovered pixels and of Cutout, as in `augment`.
        value_range: the values of black and white in float images; (0, 1) by default.
        ignore_label: the label that uncovered pixels of a mask get.

    Returns:
        The batch, with the same structure, shapes, dtypes and sharding.

    Example:
        >>> import jax, numpy as np, aajax
        >>> policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]])
        >>> choices = aajax.draw(policy, jax.random.key(0), 2)
        >>> aajax.apply(np.zeros((2, 4, 4, 3), np.uint8), policy, choices)[0, 0, 0].tolist()
        [255, 255, 255]
    """
    images = images_of(batch)
    check_policy(policy)
    check_choices(choices, policy, _count(images))
    fill = fill_color(fill, images.shape[-1])
    value_range = checked_range(value_range, images.dtype)
    entries = annotations_of(batch)
    for key in entries:
        annotations.check_can_follow(policy, key)
    check_other_entries(batch, images.shape, policy)
    with jax.disable_jit(False):  # the backend is chosen while compiling
        check_values(images, value_range)
        if "mask" in entries:
            annotations.check_mask(mask := entries["mask"], images.shape, ignore_label)
            shape, backend = images.shape[:-1], run_on_this_platform
            entries["mask"] = _move_mask(mask, policy, choices, ignore_label, shape, backend)
        if "boxes" in entries:
            annotations.check_boxes(entries["boxes"], images.shape)
            entries["boxes"] = annotations.move_boxes(
                entries["boxes"], policy, choices, *images.shape[-3:-1]
            )
        entries["image"] = _apply(images, policy, choices, fill, value_range, run_on_this_platform)
    return with_entries(batch, entries)


def run_on_this_platform(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    """Lets the compiler choose the backend. The platform is not yet known while tracing."""
    return lax.platform_dependent(
        images,
        steps,
        cpu=partial(run_on_cpu, params=params),
        tpu=partial(run_on_tpu, params=params),
        default=partial(run_on_gpu, params=params),
    )


@partial(jax.jit, static_argnames=("value_range", "backend"))
def _apply(
    images: jax.Array,
    policy: Policy,
    choices: Choices,
    fill: jax.Array,
    value_range: ValueRange,
    backend: Backend,
) -> jax.Array:
    def run(images: jax.Array, policy: Policy, choices: Choices, fill: jax.Array) -> jax.Array:
        if images.ndim == 5:  # all frames of a clip get the same choices
            return jax.vmap(run, (1, None, None, None), 1)(images, policy, choices, fill)
        batch = images.reshape(-1, *images.shape[-3:])
        is_uint8 = batch.dtype == jnp.uint8
        pixels = batch if is_uint8 else to_levels(batch, value_range)
        steps = plan_steps(pixels, policy, choices, fill)
        # Changes no value. Inside shard_map, a loop's input must vary by device as its output does.
        pixels |= jnp.zeros_like(steps.code[:, :1, None, None], jnp.uint8)
        result = backend(pixels, steps, param_table(policy, *batch.shape[1:3]))
        if not is_uint8:
            touched = jnp.any(steps.code != NO_OPERATION, axis=1)[:, None, None, None]
            result = jnp.where(touched, from_levels(result, value_range, batch.dtype), batch)
            # Under jit the values cannot raise an error. NaN makes the mistake show in the loss.
            result = jnp.where(
                out_of_range(batch, value_range)[:, None, None, None], jnp.nan, result
            )
        return result.reshape(images.shape)

    if images.size == 0:
        return images
    if images.dtype != jnp.uint8:
        images = not_differentiable(images)
    return on_auto_axes(run, like=images)(images, policy, choices, fill)


@partial(jax.jit, static_argnames=("ignore_label", "shape", "backend"))
def _move_mask(
    mask: jax.Array,
    policy: Policy,
    choices: Choices,
    ignore_label: int,
    shape: tuple[int, ...],
    backend: Backend,
) -> jax.Array:
    def warp(pixels: jax.Array, fill: jax.Array) -> jax.Array:
        return _apply(pixels, annotations.warps_only(policy), choices, fill, (0, 255), backend)

    return annotations.warp_mask(warp, mask.reshape(shape), ignore_label).reshape(mask.shape)


def _count(images: Any) -> int:
    return 1 if images.ndim == 3 else len(images)
