"""`augment` and `apply`: the entry points, which check their arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from aajax.ops import annotations, following
from aajax.ops.annotations import IgnoreLabel
from aajax.ops.batch import annotations_of, count_in, images_of, with_entries, without_trail
from aajax.ops.choices import Choices, check_choices, check_policy, draw
from aajax.ops.other_entries import check_other_entries, moves_pixels
from aajax.ops.pixel_format import (
    Fill,
    PixelFormat,
    ValueRange,
    check_values,
    fill_color,
    is_black,
    pixel_format,
    require_range,
)
from aajax.ops.running import run_on_images, run_on_mask, run_on_this_platform
from aajax.ops.strength import Strength
from aajax.ops.warps import checked_interpolation
from aajax.policy.operations import definition_of, missing_form
from aajax.policy.operations.kinds import (
    Cover,
    Definition,
    Recolor,
    Reflection,
    Scaling,
    Slide,
    Warp,
)
from aajax.policy.table import Policy

Pairs = Sequence[tuple[int, int]]


class Options(NamedTuple):
    """The keyword arguments of `augment`."""

    fill: Fill = 128
    value_range: ValueRange | None = None
    ignore_label: IgnoreLabel = None
    interpolation: str = "nearest"
    bands: int | None = None
    keypoint_pairs: Pairs = ()


def augment(
    batch: Any,
    policy: Policy,
    rng: jax.Array,
    *,
    strength: Strength = 1.0,
    fill: Fill = 128,
    value_range: ValueRange | None = None,
    ignore_label: IgnoreLabel = None,
    interpolation: str = "nearest",
    bands: int | None = None,
    keypoint_pairs: Pairs = (),
) -> Any:
    """Applies a policy to a batch. Each image gets its own random sub-policy.

    It works eagerly and inside jit, vmap, pmap, scan and sharded computations. On uint8 the
    results are the same as Pillow's. Deeper images are not rounded to 256 levels. An image to which
    no operation is applied comes back unchanged.

    Float images far outside `value_range`, and boxes in pixels, raise an error. Under jit, where
    values cannot raise one, they come back as NaN. Asking for a gradient with respect to the images
    raises an error too.

    Args:
        batch: NHWC images, one HWC image, or NTHWC clips, as uint8, uint16 or floats, with any
            number of channels. All frames of a clip get the same operations. It can also be a dict
            with such an "image". Then "mask" (labels or floats by pixel), "boxes" (ymin, xmin,
            ymax, xmax from 0 to 1) and "keypoints" (y, x from 0 to 1) move with the image, and
            "box_visibility" is multiplied by the share of each box that stays visible. Labels, ids
            and weights pass through. Any other entry that would have to move is refused.
        policy: from `load_policy` or `Policy.from_sub_policies`. Under jit, it can be closed over
            or passed as an argument.
        rng: one JAX key for the whole batch.
        strength: from 0, which changes nothing, to 1, which is the policy as it is written. Each
            magnitude shrinks in proportion. An operation without one, or one of your own, is
            applied less often instead. It may be traced, so it can grow during training.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255 even for float images.
            Give one value, or one for each channel.
        value_range: the values of black and white. By default they are (0, 1) for floats. uint16
            has no default, so it needs them for any operation that changes or fills in colors.
        ignore_label: the value that uncovered pixels of a mask get. By default it is 255, or 0 in a
            mask of floats. For a dict of masks, it can be a dict too.
        interpolation: how shears, translations and Rotate sample the image: "nearest", "bilinear"
            or "bicubic". Masks always use the nearest pixel.
        bands: the number of channels, to say that none of them is alpha. Without it, four channels
            are RGBA, and a shape that looks channels-first is refused.
        keypoint_pairs: indices of keypoints that trade places in a mirror image, as two eyes do.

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
    choices = draw(policy, rng, count_in(images_of(batch, bands).shape), strength=strength)
    options = Options(fill, value_range, ignore_label, interpolation, bands, keypoint_pairs)
    return _apply_to_batch(batch, policy, choices, options)


def apply(
    batch: Any,
    policy: Policy,
    choices: Choices,
    *,
    fill: Fill = 128,
    value_range: ValueRange | None = None,
    ignore_label: IgnoreLabel = None,
    interpolation: str = "nearest",
    bands: int | None = None,
    keypoint_pairs: Pairs = (),
) -> Any:
    """Applies choices that `draw` made. `augment` is `draw` followed by `apply`.

    Args:
        batch: images, or a dict with an "image", as in `augment`.
        policy: the policy that the choices were drawn from.
        choices: the result of `aajax.draw` for this number of images.
        fill: the color of uncovered pixels and of Cutout, as in `augment`.
        value_range: the values of black and white. By default they are (0, 1) for floats. uint16
            has no default, so it needs them for any operation that changes or fills in colors.
        ignore_label: the value that uncovered pixels of a mask get. By default it is 255, or 0 in a
            mask of floats. For a dict of masks, it can be a dict too.
        interpolation: how shears, translations and Rotate sample the image: "nearest", "bilinear"
            or "bicubic". Masks always use the nearest pixel.
        bands: the number of channels, to say that none of them is alpha. Without it, four channels
            are RGBA, and a shape that looks channels-first is refused.
        keypoint_pairs: indices of keypoints that trade places in a mirror image, as two eyes do.

    Returns:
        The batch, with the same structure, shapes, dtypes and sharding.

    Example:
        >>> import jax, numpy as np, aajax
        >>> policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]])
        >>> choices = aajax.draw(policy, jax.random.key(0), 2)
        >>> aajax.apply(np.zeros((2, 4, 4, 3), np.uint8), policy, choices)[0, 0, 0].tolist()
        [255, 255, 255]
    """
    options = Options(fill, value_range, ignore_label, interpolation, bands, keypoint_pairs)
    return _apply_to_batch(batch, policy, choices, options)


def _apply_to_batch(batch: Any, policy: Policy, choices: Choices, options: Options) -> Any:
    images = images_of(batch, options.bands)
    check_policy(policy)
    check_choices(choices, policy, count_in(images.shape))
    if moves_pixels(policy):
        check_other_entries(batch, images.shape, "the policy")
    entries = annotations_of(batch, following.concerns_keypoints(policy))
    entries = annotations.checked(entries, images.shape)
    results = apply_to_entries(entries | {"image": images}, policy, choices, options)
    return with_entries(batch, without_trail(results))


def apply_to_entries(
    entries: dict[str, Any], policy: Policy, choices: Choices, options: Options
) -> dict[str, Any]:
    """Applies the choices to an "image" and its annotations, which have been checked."""
    images, results = entries["image"], dict(entries)
    pixels = pixel_format(images, options.value_range, options.bands)
    fill = fill_color(options.fill, images.shape[-1], pixels.has_alpha)
    interpolation = checked_interpolation(options.interpolation)
    _check_operations(policy, images, pixels)
    # A mirror image at the edge would show objects that have no box and no keypoints.
    mirrors = not {"boxes", "keypoints"} & entries.keys()
    for operation in map(definition_of, policy.operations):
        is_filled = _uses_fill(operation, images.shape, mirrors) and not is_black(fill)
        if is_filled or _clips(operation, interpolation):
            require_range(images, options.value_range, operation.name)
    for key in sorted(entries.keys() - {"image"}):
        following.check_can_follow(policy, key)

    def move_mask(mask: jax.Array, label: jax.Array) -> jax.Array:
        return run_on_mask(mask, policy, choices, label, mirrors, run_on_this_platform)

    with jax.disable_jit(False):  # the backend is chosen while compiling
        check_values(images, pixels.value_range)
        if "mask" in entries:
            labels = annotations.fills_for(options.ignore_label, entries["mask"])
            results["mask"] = annotations.map_masks(move_mask, images.ndim, entries["mask"], labels)
        results |= following.follow_policy(entries, policy, choices, options.keypoint_pairs)
        results["image"] = run_on_images(
            images, policy, choices, fill, pixels, interpolation, mirrors, run_on_this_platform
        )
    return results


def _check_operations(policy: Policy, images: jax.Array, pixels: PixelFormat) -> None:
    """Refuses an operation that has no meaning for these images."""
    channels = images.shape[-1] - pixels.has_alpha
    reasons = {
        "bands": f"needs gray or RGB images, not {channels} bands;",
        "continuous": f"takes only uint8 images, not {images.dtype};",
        "on_floats": "takes only 8-bit images; create it with "
        "aajax.Operation(..., on_floats=function), or",
    }
    for name in policy.operations:
        if missing := missing_form(name, images.dtype.name, channels not in (1, 3)):
            raise ValueError(f"{name} {reasons[missing]} use policy.without({str(name)!r})")


def _uses_fill(operation: Definition, shape: tuple[int, ...], mirrors: bool) -> bool:
    height, width = shape[-3:-1]
    match operation:
        case Reflection():  # if it swaps the axes
            return height != width and operation.affine(1, height, width)[0] == 0
        case Slide() | Scaling():
            return not mirrors
    return isinstance(operation, Warp | Cover)


def _clips(operation: Definition, interpolation: str) -> bool:
    """Whether it computes new values, and keeps them between black and white."""
    is_resampled = isinstance(operation, Warp) and not isinstance(operation, Reflection)
    return isinstance(operation, Recolor) or (is_resampled and interpolation == "bicubic")
