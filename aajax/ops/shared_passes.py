"""What the GPU and TPU backends share: every image goes through the same few passes, under vmap.

A step is one warp, one look-up, one blend, and a pass for each other operation. At most one of
these changes the image. A pass is built only if one of the policy's operations needs it.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import compress
from types import UnionType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import take
from aajax.ops.kernels import blend, cutout, fill_edges, filtered, mix, recolor, table_of
from aajax.ops.steps import ParamTable, Steps, is_among, partner_indices
from aajax.policy.operations import kinds
from aajax.policy.operations.tone import identity_table

Partner = jax.Array | None  # None if the policy does not mix images
Pass = Callable[[jax.Array, Steps], jax.Array]  # of one image and one step

_UNROLLED = 4  # a policy with more steps than this for an image compiles to a loop


class Kernels(NamedTuple):
    """The kernels that differ between a GPU and a TPU."""

    warp: Pass
    zoom: Pass
    slide: Callable[[jax.Array, jax.Array], jax.Array]
    histogram: Callable[..., jax.Array]  # of an image, and whether it is needed
    look_up: Callable[[jax.Array, jax.Array], jax.Array]
    # Runs a costly pass on a batch, and keeps the results of the images that are flagged.
    where_drawn: Callable[[Pass, jax.Array, Steps, jax.Array], jax.Array]


def on_all_images(run: Pass, images: jax.Array, steps: Steps, flags: jax.Array) -> jax.Array:
    return jnp.where(flags[..., None, None, None], _mapped(run, flags.ndim)(images, steps), images)


def run_shared_passes(
    images: jax.Array, steps: Steps, params: ParamTable, kernels: Kernels, devices: int
) -> jax.Array:
    """The compiler may split the arrays over `devices`. Each vmap has put an axis in front."""

    def run_step(images: jax.Array, inputs: tuple[Steps, Partner]) -> tuple[jax.Array, None]:
        step, partners = inputs

        def where_drawn(run: Pass, images: jax.Array, flags: list[bool]) -> jax.Array:
            if not any(flags):
                return images
            return kernels.where_drawn(run, images, step, is_among(step.code, flags))

        images = where_drawn(kernels.warp, images, is_general_warp(params))
        images = where_drawn(kernels.zoom, images, _of_kind(params, kinds.Scaling))
        images = where_drawn(partial(_table_pass, params, kernels, by_table), images, by_table)
        for code, operation in enumerate(params.operations):
            if _is_costly(operation):
                flags = [each == code for each in range(len(params.operations))]
                images = where_drawn(partial(_filter_pass, params, kernels, code), images, flags)
        cheap_passes = partial(_cheap_passes, params, kernels, by_table)
        return _mapped(cheap_passes, batch_axes)(images, partners, step), None

    batch_axes, by_table = images.ndim - 3, _of_kind(params, kinds.Lookup)
    if any(by_table) and images.dtype == jnp.uint8 and kernels.where_drawn is on_all_images:
        by_table = _of_kind(params, kinds.Lookup | kinds.Curve)  # every image gets a look-up anyway
    partners = None
    if any(_of_kind(params, kinds.Mix)):
        of_a_batch = partial(_partners, devices=devices)
        partners = _mapped(of_a_batch, batch_axes - 1)(steps.pairing, images)
    by_step = jax.tree.map(lambda field: jnp.moveaxis(field, batch_axes, 0), (steps, partners))
    return lax.scan(run_step, images, by_step, unroll=_UNROLLED)[0]


def loop_trips(steps: int) -> float:
    """Returns the ratio of the steps that run to the steps in the compiled program.

    The compiler's cost estimate counts a loop's body once, so multiply it by this.
    """
    return steps / min(steps, _UNROLLED + steps % _UNROLLED)


def _of_kind(params: ParamTable, kind: type | UnionType) -> list[bool]:
    return [isinstance(operation, kind) for operation in params.operations]


def is_general_warp(params: ParamTable) -> list[bool]:
    """The kinds of warp that have kernels of their own are left out."""
    return [type(operation) is kinds.Warp for operation in params.operations]


def _is_costly(operation: kinds.Definition) -> bool:
    return isinstance(operation, kinds.Filter) and operation.is_costly


def _mapped(function: Callable[..., jax.Array], axes: int) -> Callable[..., jax.Array]:
    """Maps over each leading axis. Merging them could move images between devices."""
    return _mapped(jax.vmap(function), axes - 1) if axes else function


def _partners(fractions: jax.Array, images: jax.Array, devices: int) -> jax.Array:
    """Returns each image's partner for SamplePairing, from the same block of the batch.

    A block is a run of count / gcd(count, devices) images, so any sharding by example keeps it on
    one device. If that is a single image, a larger block is used, which may span devices.
    """
    count = len(images)
    size = count // math.gcd(count, devices)
    if size == 1:
        size = next((each for each in range(2, count) if count % each == 0), count)
    fractions, blocks = (each.reshape(-1, size, *each.shape[1:]) for each in (fractions, images))
    return lax.collapse(jax.vmap(take)(blocks, partner_indices(fractions)), 0, 2)


def _table_pass(
    params: ParamTable, kernels: Kernels, by_table: list[bool], image: jax.Array, step: Steps
) -> jax.Array:
    colors, is_lookup = params.pixels.colors(image), _of_kind(params, kinds.Lookup)
    indexing = kinds.Indexing(
        partial(kernels.histogram, is_needed=is_among(step.code, is_lookup)), take
    )
    lookups = list(compress(enumerate(params.operations), by_table))
    if image.dtype == jnp.uint8:
        counts, table = indexing.histogram(colors), identity_table(colors.shape[-1])
        for code, operation in lookups:
            own = table_of(operation, counts, step.value, indexing)
            table = jnp.where(step.code == code, own, table)
        return params.pixels.with_colors(image, kernels.look_up(colors, table))
    result = colors
    for code, operation in lookups:
        assert isinstance(operation, kinds.Lookup)
        own = recolor(operation, colors, step.value, params.pixels, indexing)
        result = jnp.where(step.code == code, own, result)
    return params.pixels.with_colors(image, result)


def _filter_pass(
    params: ParamTable, kernels: Kernels, code: int, image: jax.Array, step: Steps
) -> jax.Array:
    operation, pixels = params.operations[code], params.pixels
    assert isinstance(operation, kinds.Filter)
    indexing = kinds.Indexing(kernels.histogram, take)
    return pixels.with_colors(
        image, filtered(operation, pixels.colors(image), step, pixels, indexing)
    )


def _cheap_passes(
    params: ParamTable,
    kernels: Kernels,
    by_table: list[bool],
    image: jax.Array,
    partner: Partner,
    step: Steps,
) -> jax.Array:
    """The other operations. Each reads the same image, so that they fuse into a few kernels."""
    drawn = [
        (each, step.code == code)
        for code, each in enumerate(params.operations)
        if not by_table[code] and not _is_costly(each)
    ]
    for operation, is_drawn in drawn:
        if isinstance(operation, kinds.Reflection):
            image = jnp.where(is_drawn, operation.reflect(image, step.value, step.fill), image)
        elif isinstance(operation, kinds.Slide):
            image = kernels.slide(image, offsets := jnp.where(is_drawn, step.place, 0))
            image = image if params.mirrors else fill_edges(image, offsets, step.fill)
    pixels, exact = params.pixels, image.dtype == jnp.uint8
    indexing = kinds.Indexing(kernels.histogram, take)
    result = start = end = colors = pixels.colors(image)
    if exact and any(_of_kind(params, kinds.Blend)):
        for operation, is_drawn in drawn:
            if isinstance(operation, kinds.Blend):
                start = jnp.where(is_drawn, operation.degenerate(colors), start)
        result = blend(start, end, step.value)  # if no blend was drawn, `start` is `end`
    for operation, is_drawn in drawn:
        match operation:
            case kinds.Cover():
                own = cutout(colors, step.value, step.place, pixels.colors(step.fill))
            case kinds.Mix() if partner is not None:
                own = mix(colors, pixels.colors(partner), step.value, pixels)
            case kinds.Curve() if exact:
                own = operation.curve(colors, step.value)
            case kinds.Filter():
                own = filtered(operation, colors, step, pixels, indexing)
            case kinds.Curve() | kinds.Blend() if not exact:
                own = recolor(operation, colors, step.value, pixels, indexing)
            case _:
                continue
        result = jnp.where(is_drawn, own, result)
    return pixels.with_colors(image, result)
