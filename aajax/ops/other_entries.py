"""Finding entries of a dict batch that would be left behind when the image moves.

Only "mask", "boxes" and "keypoints" move with the image. Another entry that describes places in it
would silently stop matching it, so it is refused. Labels, ids and weights are not such entries.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from aajax.errors import short_repr
from aajax.ops.batch import ANNOTATIONS
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Filter, Slide, Warp
from aajax.policy.table import Policy

# These match a whole name, after `_snake_case`. The last word decides, apart from a format such as
# "xyxy": "gt_boxes" and "boxes_xyxy" are boxes, but "box_labels" and "num_boxes" are not.
_ANY_NAME = r"(?!(num|n|has|is|max)_)(\w+_)?({})(_(xy\w*|yx\w*|cx\w*|[23]d|\d+|gt|list|coord\w*))*"
_BOXES = re.compile(_ANY_NAME.format(r"(b|bounding)?box(es)?|rois?"))
_POINTS = re.compile(_ANY_NAME.format(r"(key)?points?|kpts?|kps|landmarks|joints|polygons?"))
_SEGMENTS = re.compile(_ANY_NAME.format(r"seg(mentation)?s?(_?(mask|map)s?)?"))
_MASKS = re.compile(_ANY_NAME.format(r"masks?"))
# Masks over tokens or examples, which say nothing about places in the image.
_OTHER_MASKS = re.compile(r"att(entio)?n|causal|pad|token|text|input|loss")

_PASS_THROUGH = "To leave it unchanged, take it out of the dict and put it back after the call"
_AS_MASK = "To move it with the image, pass it as the batch's 'mask', which may be a dict of arrays"
_AS_BOXES = (
    "To move it with the image, pass it as the batch's 'boxes': ymin, xmin, ymax, xmax from 0 to 1"
)
_AS_POINTS = "To move it with the image, pass it as the batch's 'keypoints': y, x from 0 to 1"


def check_other_entries(batch: Any, image_shape: tuple[int, ...], mover: str) -> None:
    """Refuses an entry, at any depth, that has the name or the shape of an annotation."""
    if not isinstance(batch, Mapping):
        return
    others = {key: value for key, value in batch.items() if key not in ("image", *ANNOTATIONS)}
    for path, value in _walk(others, ()):
        if advice := _advice_for(path[-1], value, image_shape):
            place = "".join(f"[{short_repr(key)}]" for key in path[-5:])
            raise ValueError(
                f"{mover} moves pixels, and batch{place} would not move with them. "
                f"{advice}. {_PASS_THROUGH}"
            )


def moves_pixels(policy: Policy) -> bool:
    return any(
        isinstance(each, Warp | Slide) or (isinstance(each, Filter) and each.moves_pixels)
        for each in map(definition_of, policy.operations)
    )


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields everything inside `value`, containers included, with the keys that lead to it."""
    if isinstance(value, Mapping):  # JAX would sort the keys, and knows only some mappings
        children = list(value.items())
    else:
        items = jax.tree.leaves_with_path(value, is_leaf=lambda each: each is not value)
        children = [(_key_of(keys[0]), child) for keys, child in items if keys]
    for key, child in children:
        yield (*path, key), child
        yield from _walk(child, (*path, key))


def _key_of(entry: Any) -> Any:
    return getattr(entry, "name", getattr(entry, "idx", str(entry)))


def _advice_for(key: Any, value: Any, image_shape: tuple[int, ...]) -> str | None:
    """Returns how to make the entry move, or None if it does not need to."""
    if isinstance(key, str):
        name = _snake_case(key)
        if _BOXES.fullmatch(name) and _holds_arrays(value, image_shape, rank=1):
            return _AS_BOXES
        if _POINTS.fullmatch(name) and _holds_arrays(value, image_shape, rank=1):
            return _AS_POINTS
        if (_SEGMENTS.fullmatch(name) or name == "masks") and _holds_arrays(value, image_shape, 1):
            return _AS_MASK
        is_mask = _MASKS.fullmatch(name) and not _OTHER_MASKS.search(name)
        if is_mask and _holds_arrays(value, image_shape, rank=2):
            return _AS_MASK
    size, shape = image_shape[-3:-1], _shape_of_one_example(value, image_shape)
    if size != (1, 1) and any(shape[axis : axis + 2] == size for axis in range(len(shape))):
        return _AS_MASK
    return None


def _holds_arrays(value: Any, image_shape: tuple[int, ...], rank: int) -> bool:
    """Whether `value` has numbers with at least `rank` axes for each example."""
    if hasattr(value, "shape"):
        kind = getattr(getattr(value, "dtype", None), "kind", "")
        is_ragged, is_text = kind == "O", kind in ("S", "U")
        return is_ragged or (not is_text and len(_shape_of_one_example(value, image_shape)) >= rank)
    if isinstance(value, Mapping):  # such as {"xmin": ..., "xmax": ...}
        return any(_holds_arrays(each, image_shape, rank - 1) for each in value.values())
    if isinstance(value, list | tuple):  # one item for each example, so no batch axis is left
        batched = len(image_shape) > 3 and len(value) == image_shape[0]
        return any(_holds_arrays(each, image_shape[-3:], rank - (not batched)) for each in value)
    if isinstance(value, int | float):
        return rank <= 0
    return not isinstance(value, str | bytes | os.PathLike | None)  # such as a Pillow image


def _shape_of_one_example(value: Any, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drops the batch axis, so that 32 labels of 32 classes do not look like a 32x32 mask."""
    shape = tuple(getattr(value, "shape", ()))
    return shape[1:] if len(image_shape) > 3 and shape[:1] == image_shape[:1] else shape


def _snake_case(name: str) -> str:
    words = re.findall(r"[23][dD]|\d+|[A-Z]*[a-z]+|[A-Z]+", name[-100:])
    return "_".join(words).lower()
