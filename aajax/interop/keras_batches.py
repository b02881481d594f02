"""Between the batches of Keras's image layers and those of aajax."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import keras

from aajax.errors import InputError, short_repr

_NAMES = {"images": "image", "labels": "label", "segmentation_masks": "mask"}
_BOXES = "bounding_boxes"
_OUR_FORMAT = "rel_yxyx"
_PADDING = -1  # of Keras's boxes and their labels. aajax pads boxes with zeros


def from_keras(data: Any, box_format: str | None) -> dict[str, Any]:
    """Entries that Keras has no name for keep theirs, so "keypoints" move as they do in aajax."""
    data = data if isinstance(data, Mapping) else {"images": data}
    if "images" not in data:
        raise InputError(f"a dict needs the key 'images'; it has {short_repr(list(data))}")
    if not isinstance(data["images"], jax.Array):
        raise TypeError(
            "the layer takes images, or a dict with 'images' and others such as 'labels'; "
            f"got {type(data['images']).__name__}. It cannot run inside tf.data"
        )
    for theirs, ours in (_NAMES | {_BOXES: "boxes"}).items():
        if ours in data:
            raise InputError(f"the layer takes Keras's names; rename {ours!r} to {theirs!r}")
    batch = {_NAMES.get(name, name): value for name, value in data.items() if name != _BOXES}
    if batch["image"].dtype != jnp.uint8:
        batch["image"] = batch["image"].astype(jnp.float32)
    if _BOXES in data:
        batch |= _our_boxes(data[_BOXES], box_format, batch["image"])
    return batch


def to_keras(batch: Mapping[str, Any], data: Any, box_format: str | None, dtype: str) -> Any:
    """Returns the batch in the form of `data`, from which it came. Images get `dtype`."""
    images = batch["image"].astype(dtype)
    if not isinstance(data, Mapping):
        return images
    result = {name: batch.get(_NAMES.get(name) or name) for name in data} | {"images": images}
    if _BOXES in data:
        result[_BOXES] = _their_boxes(batch, data[_BOXES], box_format)
    return result


def _our_boxes(given: Any, box_format: str | None, images: jax.Array) -> dict[str, jax.Array]:
    """Their labels are an entry of the batch too, because a mosaic joins those of four images."""
    if box_format is None:
        raise InputError(f"{_BOXES!r} need the layer's `bounding_box_format`, such as 'xyxy'")
    names = ("boxes", "labels")
    if not isinstance(given, Mapping) or not all(hasattr(given.get(n), "shape") for n in names):
        raise InputError(
            f"{_BOXES!r} must be a dict of two arrays, 'boxes' and 'labels', padded with -1"
        )
    is_padding = (given["boxes"] == _PADDING).all(axis=-1, keepdims=True)
    boxes = _converted(given["boxes"], box_format, _OUR_FORMAT, images)
    others = {f"box_{name}": value for name, value in given.items() if name != "boxes"}
    return others | {"boxes": jnp.where(is_padding, 0, boxes)}


def _their_boxes(batch: Mapping[str, Any], given: Any, box_format: Any) -> dict[str, jax.Array]:
    """A box that has left the image becomes padding."""
    is_padding = (batch["boxes"] == 0).all(axis=-1)
    boxes = _converted(batch["boxes"], _OUR_FORMAT, box_format, batch["image"])
    result = {name: batch[f"box_{name}"] for name in given if name != "boxes"}
    has_no_label = jnp.expand_dims(is_padding, range(is_padding.ndim, result["labels"].ndim))
    return result | {
        "boxes": jnp.where(is_padding[..., None], _PADDING, boxes),
        "labels": jnp.where(has_no_label, _PADDING, result["labels"]),
    }


def _converted(boxes: jax.Array, source: str, target: str, images: jax.Array) -> jax.Array:
    """Keras has nine formats, and its own function knows them all."""
    height, width = images.shape[-3:-1]
    return keras.utils.bounding_boxes.convert_format(boxes, source, target, height, width)
