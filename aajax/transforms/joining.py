"""Mosaic (Bochkovskiy et al. 2020): four images of the batch in one, with all their annotations.

Images 0 to 3 are partners, then 4 to 7, and so on, so no image leaves a device that has a multiple
of four. In a batch of another size, the partners are the three images before.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_count, checked_number
from aajax.errors import InputError, short_repr
from aajax.ops.annotations import moved, trail_of
from aajax.ops.batch import ANNOTATIONS, TRAIL
from aajax.ops.choices import fractions, pick
from aajax.ops.sharding import on_auto_axes
from aajax.ops.where_drawn import where_drawn
from aajax.transforms.calls import recorded
from aajax.transforms.mixing import as_weights, check_labels, partners
from aajax.transforms.resampling import Size, cut_window, resized
from aajax.transforms.sometimes import Draw, Sometimes, only_wanted
from aajax.transforms.transform import (
    About,
    AboutArguments,
    Entries,
    Transform,
)
from aajax.transforms.windows import motion, same_window

_LISTS = "boxes", "box_visibility", "keypoints"
_TILES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)  # the row and column of each partner


@recorded
def mosaic(
    scale: float = 0.75,
    *,
    num_classes: int | None = None,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Shrinks each image and three others of the batch, and joins them at a random point.

    The result has the images' size, and four times as many boxes and keypoints: first the image's
    own, then those of the others. Their "labels" or "classes", and any entry whose name starts with
    "box_" or "keypoint_", are joined in the same way. The batch must be shuffled.

    Args:
        scale: the size of the four images, from 0.5 to 1. At 0.5 they are shown whole. The larger
            they are, the further from the middle they can meet, and the more of them is cut off.
        num_classes: needed if the batch has a "label" for each image. That becomes (N, classes)
            weights, which are the four images' shares of the pixels. Without it, "label" has
            an item for each box.
        probability: the chance that an image becomes a mosaic.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws whether it is `applied`, and a `value`: the row and the column at
        which the four images meet. The image itself is at the top left.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> images = np.stack([np.full((2, 2, 1), level, np.uint8) for level in range(4)])
        >>> T.mosaic(0.5)(images, jax.random.key(0))[0, ..., 0].tolist()
        [[0, 1], [2, 3]]
    """
    classes = None if num_classes is None else checked_count("num_classes", num_classes, 1, 2**24)
    return Mosaic(
        probability, checked_number("scale", scale, 0.5, 1), classes, about=About.of(about)
    )


@dataclass(frozen=True)
class Mosaic(Sometimes):
    scale: float
    num_classes: int | None

    name = "mosaic"
    reads_label, moves_pixels, mixes_examples, skips_examples = True, True, True, False

    def _tile_size(self, height: int, width: int) -> Size:
        return math.ceil(self.scale * height), math.ceil(self.scale * width)

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        axes = zip(
            fractions(key, 2, count), self._tile_size(height, width), (height, width), strict=True
        )
        return jnp.stack([tile - pick(drawn, 2 * tile - side + 1) for drawn, tile, side in axes], 1)

    def _other_entries(self, batch: Mapping[str, Any]) -> Entries:
        joined = {}
        for key, value in batch.items():
            if self._is_listed(batch, key):
                joined[key] = _checked_list(batch, key)
            elif key not in ("image", "label", *ANNOTATIONS) and (
                any(_axis_of(batch, np.shape(each)) for each in jax.tree.leaves(value))
            ):
                raise InputError(
                    f"{short_repr(key)} may have an item for each box or keypoint. To join it, "
                    "start its name with box_ or keypoint_. To leave it unchanged, take it out of "
                    "the dict and put it back after the call"
                )
        return super()._other_entries(batch) | joined

    def _is_listed(self, batch: Mapping[str, Any], key: Any) -> bool:
        """Whether the entry's name says that it has an item for each box or keypoint."""
        if key in ("image", *ANNOTATIONS) or batch[key] is None:
            return False
        if key == "label":
            return self.num_classes is None
        return key in ("labels", "classes") or str(key).startswith(("box_", "keypoint_"))

    def _check(self, entries: Entries) -> None:
        images = entries["image"]
        if images.ndim == 3:
            raise InputError("mosaic needs a batch of images, but it got a single image")
        if "label" in entries and self.num_classes:
            check_labels(entries["label"], len(images), self.num_classes)
        boxes = entries["boxes"].shape[-2] if "boxes" in entries else None
        for mask in jax.tree.leaves(entries.get("mask")):
            is_stack = mask.ndim == images.ndim and (mask.shape[-1] > 1 or mask.dtype == bool)
            if is_stack and mask.shape[-1] == boxes:
                raise InputError(
                    "the stack of masks may have one for each box, and mosaic would merge those of "
                    "four images. Give one mask of ids that differ between the images"
                )

    def _apply(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        images, drawn = entries["image"], only_wanted(drawn, entries)
        size, tile = images.shape[-3:-1], self._tile_size(*images.shape[-3:-1])
        given: Entries = {key: entries[key] for key in ("image", "mask") if key in entries}
        tiles = resized(given, same_window(len(images), 0, 0, *size), tile, "bilinear", about)
        lists = [key for key in entries if key in _LISTS or self._is_listed(entries, key)]
        return (
            jax.tree.map(partial(_joined, drawn=drawn, rank=images.ndim), given, tiles)
            | _joined_lists(entries, lists, drawn, np.divide([tile], size, dtype=np.float32))
            | self._labels(entries, drawn)
        )

    def _labels(self, entries: Entries, drawn: Draw) -> Entries:
        def run(labels: jax.Array, drawn: Draw) -> jax.Array:
            weights = as_weights(labels, self.num_classes or 0)
            size = np.array([entries["image"].shape[-3:-1]], np.float32)
            own = jnp.where(drawn.applied[:, None], drawn.value.astype(jnp.float32) / size, 1)
            shares = (jnp.where(place[None], 1 - own, own).prod(axis=1) for place in _TILES)
            terms = (share[:, None] * partners(weights, 4, n) for n, share in enumerate(shares))
            return reduce(jnp.add, terms)

        if "label" not in entries or self.num_classes is None:
            return {}
        return {"label": on_auto_axes(run, like=entries["label"])(entries["label"], drawn)}


def _axis_of(batch: Mapping[str, Any], shape: tuple[int, ...]) -> int:
    """The axis on which an array has an item for each box or keypoint, or 0 if it has none."""
    lists = [batch[key].shape[:-1] for key in ("boxes", "keypoints") if batch.get(key) is not None]
    # In a clip, a box may have a place in each frame, and one label for all of them.
    for axes in [*lists, *((each[0], each[-1]) for each in lists)]:
        if shape[: len(axes)] == axes:
            return len(axes) - 1
    return 0


def _checked_list(batch: Mapping[str, Any], key: str) -> jax.Array:
    value = batch[key]
    is_numeric = isinstance(value, jax.Array | np.ndarray) and value.dtype.kind not in "OSU"
    if not (is_numeric and _axis_of(batch, value.shape)):
        if key == "label":
            raise InputError("mosaic joins four images, so it needs `num_classes` for 'label'")
        raise InputError(
            f"mosaic joins four images, so {short_repr(key)} must be an array with a number for "
            "each box or keypoint. If it is the class of the image, call it 'label', and give "
            "`num_classes`"
        )
    return jnp.asarray(value)


def _joined(images: jax.Array, tiles: jax.Array, drawn: Draw, rank: int) -> jax.Array:
    """For the images, which have this `rank`, or for a mask."""
    if images.ndim < rank:
        return _joined(images[..., None], tiles[..., None], drawn, rank)[..., 0]
    if rank == 5:
        return jax.vmap(partial(_joined, drawn=drawn, rank=4), 1, 1)(images, tiles)

    def join(image: jax.Array, own: tuple[list[jax.Array], jax.Array]) -> jax.Array:
        (first, *others), meeting = own
        grid = jnp.vstack([jnp.hstack([first, others[0]]), jnp.hstack(others[1:])])
        top, left = np.array(first.shape[:2], np.int32) - meeting
        return cut_window(grid, top, left, image.shape[:2])

    def run(images: jax.Array, tiles: jax.Array, drawn: Draw) -> jax.Array:
        four = [partners(tiles, 4, n) for n in range(4)]
        # For a TPU, collecting the images that drew a mosaic would cost more than joining all.
        return where_drawn(join, images, drawn.applied, (four, drawn.value), True)

    return on_auto_axes(run, like=images)(images, tiles, drawn)


def _joined_lists(entries: Entries, keys: list[str], drawn: Draw, scale: np.ndarray) -> Entries:
    """Moves the boxes and keypoints of each partner, and lists them one after another."""
    axes = {key: _axis_of(entries, entries[key].shape) for key in keys}
    lists = {key: entries[key] for key in axes}
    if "box_visibility" in axes and entries["boxes"].size:
        lists[TRAIL], axes[TRAIL] = trail_of(entries), axes["boxes"]
    size = np.array([entries["image"].shape[-3:-1]], np.float32)
    meeting = drawn.value.astype(jnp.float32) / size
    parts = []
    for n, place in enumerate(_TILES):
        own = jax.tree.map(lambda x, n=n: on_auto_axes(lambda x: partners(x, 4, n), x)(x), lists)
        # Where there is no mosaic, the image's own items stay, and the others leave the frame.
        offset = jnp.where(drawn.applied[:, None], meeting - scale * ~place[None], 2.0 * n)
        if "keypoints" in own:
            own["keypoints"] = _listed_points(own["keypoints"], drawn.applied, is_own=not n)
        own |= moved(own, motion(jnp.where(drawn.applied[:, None], scale, 1), offset))
        parts.append(own)
    return {
        key: jax.tree.map(
            lambda *xs, axis=axis: jnp.concatenate(xs, axis), *(p[key] for p in parts)
        )
        for key, axis in axes.items()
    }


def _listed_points(points: jax.Array, applied: jax.Array, is_own: bool) -> jax.Array:
    """A point that is outside its image becomes NaN, because it could land on another image."""
    is_inside = (jnp.abs(points - 0.5) <= 0.5).all(axis=-1, keepdims=True)
    is_listed = jnp.where(jnp.expand_dims(applied, range(1, points.ndim)), is_inside, is_own)
    return jnp.where(is_listed, points, jnp.nan)
