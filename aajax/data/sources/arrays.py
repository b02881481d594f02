"""Image and label arrays as people save them, brought to uint8 NHWC and class indices.

Each function takes the arrays of all splits, under the names that its messages should use.
"""

import numpy as np

from aajax.data.names import some
from aajax.errors import InputError

_CHANNELS = (1, 3, 4)


def clean_images(arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    arrays = {name: _channels_last(name, array) for name, array in arrays.items()}
    if len({array.shape[-1] for array in arrays.values()}) > 1:
        counts = some(f"{name} has {array.shape[-1]}" for name, array in arrays.items())
        raise InputError(f"the splits differ in their number of channels: {counts}.")
    return [_to_uint8(name, array) for name, array in arrays.items()]


def clean_labels(arrays: dict[str, np.ndarray]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The sorted classes of the first array, and every array as indices into them."""
    arrays = {name: _flat_labels(name, array) for name, array in arrays.items()}
    first = next(iter(arrays))
    classes = np.unique(arrays[first])
    for name, labels in arrays.items():
        if labels.dtype.kind != classes.dtype.kind:
            raise InputError(f"one of {first} and {name} holds numbers and the other text.")
        if (unknown := np.setdiff1d(labels, classes)).size:
            raise InputError(f"{name} has classes that {first} lacks: {some(unknown)}.")
    indices = [np.searchsorted(classes, labels) for labels in arrays.values()]
    return tuple(str(name) for name in classes), indices


def _channels_last(name: str, images: np.ndarray) -> np.ndarray:
    if not images.size:
        raise InputError(f"{name} is empty: its shape is {images.shape}.")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] in _CHANNELS:
        return images
    if images.ndim == 4 and images.shape[1] in _CHANNELS:
        return images.transpose(0, 2, 3, 1)
    raise InputError(
        f"{name} has shape {images.shape}. Reshape it to (N, height, width), or to "
        "(N, height, width, channels) with 1, 3 or 4 channels."
    )


def _to_uint8(name: str, images: np.ndarray) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {images.dtype} values, not pixels.")
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} contains NaN or infinity.")
    if low >= 0 and high <= 1 and images.dtype.kind in "bf":
        return np.rint(images * np.float32(255)).astype(np.uint8)
    # Fractions that stop far short of 255 are as likely to be a 0..1 image that was rescaled.
    if low >= 0 and high <= 255 and (high > 32 or (images % 1 == 0).all()):
        return np.rint(images).astype(np.uint8)
    raise InputError(
        f"{name} has values from {low:.4g} to {high:.4g}, so black and white are unknown. Save "
        "the images before any normalisation, as 0..255 or as floats in 0..1."
    )


def _flat_labels(name: str, labels: np.ndarray) -> np.ndarray:
    """One int64 or one string an example."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "biuf" and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(
            f"{name} has shape {labels.shape} and is not one-hot. Each image needs exactly one "
            "class: save the labels with shape (N,)."
        )
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind in "biuf" and np.isfinite(labels).all() and (labels % 1 == 0).all():
        return labels.astype(np.int64)
    raise InputError(f"{name} holds {labels.dtype} values that are not whole numbers or text.")


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())
