"""Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019), which mix images and their labels.

An image's partner is its neighbor in the batch: 0 with 1, 2 with 3, and so on. So the result does
not depend on the sharding, and no image leaves a device that has an even number of them. In a batch
of odd size, the partner is the image before.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import jax
import jax.numpy as jnp

from aajax.checks import checked_count, checked_number
from aajax.errors import InputError
from aajax.ops.choices import fractions, log_gamma
from aajax.ops.pixel_format import as_floats, rounded_to
from aajax.ops.sharding import on_auto_axes
from aajax.transforms.calls import recorded
from aajax.transforms.transform import (
    About,
    AboutArguments,
    Entries,
    Transform,
    on_batch,
    on_mask,
    per_image,
)
from aajax.transforms.windows import Window, centered_window


@recorded
def mixup(
    num_classes: int,
    alpha: float = 0.8,
    *,
    probability: float = 1.0,
    label_smoothing: float = 0.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Blends each image with another of the batch, and "label" becomes (N, classes) weights.

    Images 0 and 1 are partners, then 2 and 3, and so on, so the batch must be shuffled. Masks,
    boxes and keypoints are refused.

    Args:
        num_classes: the number of classes. "label" holds their indices, or weights for them.
        alpha: an image's own weight is drawn from Beta(alpha, alpha).
        probability: the chance that an image is mixed.
        label_smoothing: the share of each label's weight that is spread over all classes.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws each image's own weight.

    Example:
        >>> import numpy as np
        >>> from aajax import transforms as T
        >>> batch = {"image": np.zeros((2, 4, 4, 3), np.float32), "label": np.array([0, 2])}
        >>> T.mixup(3).apply(batch, np.float32([0.75, 1]))["label"].tolist()
        [[0.75, 0.0, 0.25], [0.0, 0.0, 1.0]]
    """
    return Mixup(*_checked(num_classes, alpha, probability, label_smoothing), about=About.of(about))


@recorded
def cutmix(
    num_classes: int,
    alpha: float = 1.0,
    *,
    probability: float = 1.0,
    label_smoothing: float = 0.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Pastes a rectangle of another image into each, and "label" becomes (N, classes) weights.

    The partners are those of `mixup`, and the weights are the two images' shares of the pixels. A
    mask is pasted too. Boxes and keypoints are refused.

    Args:
        num_classes: the number of classes. "label" holds their indices, or weights for them.
        alpha: the rectangle's area, before an edge cuts it off, is drawn from Beta(alpha, alpha).
        probability: the chance that an image is mixed.
        label_smoothing: the share of each label's weight that is spread over all classes.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws a `Window`, which may be empty.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> batch = {"image": np.zeros((2, 4, 4, 3), np.float32), "label": np.array([0, 2])}
        >>> T.cutmix(num_classes=3)(batch, jax.random.key(0))["label"].sum(axis=1).tolist()
        [1.0, 1.0]
    """
    return CutMix(
        *_checked(num_classes, alpha, probability, label_smoothing), about=About.of(about)
    )


def _checked(
    classes: Any, alpha: Any, chance: Any, smoothing: Any
) -> tuple[int, float, float, float]:
    return (
        checked_count("num_classes", classes, 1, 2**24),
        checked_number("alpha", alpha, 1e-3, 1e6),
        checked_number("probability", chance, 0, 1),
        checked_number("label_smoothing", smoothing, 0, 1),
    )


@dataclass(frozen=True)
class _Mixing(Transform):
    num_classes: int
    alpha: float
    probability: float
    label_smoothing: float

    reads_label, moves_pixels, mixes_examples = True, True, True
    refused: ClassVar[tuple[str, ...]]

    def _own_weight(self, key: jax.Array, count: int) -> jax.Array:
        own, other = log_gamma(key, self.alpha, (2, count))
        if self.probability == 1:
            return jax.nn.sigmoid(own - other)
        is_mixed = fractions(jax.random.fold_in(key, 1), count) < self.probability
        return jnp.where(is_mixed, jax.nn.sigmoid(own - other), 1)

    def _check(self, entries: Entries) -> None:
        if refused := [key for key in self.refused if key in entries]:
            raise InputError(f"{self.name} mixes two images, so {refused[0]!r} cannot follow it")
        if entries["image"].ndim == 3:
            raise InputError(f"{self.name} needs a batch of images, but it got a single image")
        if (labels := entries.get("label")) is None:
            if "mask" not in entries:
                raise InputError(f"{self.name} needs a dict batch with an 'image' and a 'label'")
            return
        check_labels(labels, len(entries["image"]), self.num_classes)

    def _labels(self, entries: Entries, *shares: jax.Array) -> Entries:
        def run(labels: jax.Array, own_share: jax.Array, other_share: jax.Array) -> jax.Array:
            own = as_weights(labels, self.num_classes)
            mixed = own_share[:, None] * own + other_share[:, None] * partners(own)
            return (1 - self.label_smoothing) * mixed + self.label_smoothing / self.num_classes

        if (labels := entries.get("label")) is None:
            return {}
        return {"label": on_auto_axes(run, like=labels)(labels, *shares)}


class Mixup(_Mixing):
    name, refused = "mixup", ("mask", "boxes", "keypoints")

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return self._own_weight(key, count)

    def _apply(self, entries: Entries, drawn: jax.Array, about: About) -> Entries:
        def run(images: jax.Array, own_weight: jax.Array) -> jax.Array:
            own, other = as_floats(images), as_floats(partners(images))
            share = per_image(1 - own_weight).astype(own.dtype)
            return rounded_to(own + share * (other - own), images.dtype)

        labels = self._labels(entries, drawn, 1 - drawn)
        return {"image": on_batch(run, entries["image"], drawn)} | labels


class CutMix(_Mixing):
    name, refused = "cutmix", ("boxes", "keypoints")

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        side = jnp.sqrt(1 - self._own_weight(key, count))
        rows, columns = ((side * each).astype(jnp.int32) for each in (height, width))
        centers = fractions(jax.random.fold_in(key, 2), 2, count)
        return centered_window(centers, rows, columns, (height, width))

    def _apply(self, entries: Entries, drawn: Window, about: About) -> Entries:
        def paste(images: jax.Array, window: Window) -> jax.Array:
            return jnp.where(window.covers(images.shape), partners(images), images)

        height, width = entries["image"].shape[-3:-1]
        pasted = (drawn.height * drawn.width).astype(jnp.float32)
        # If it saw a constant, XLA would multiply by the reciprocal, which is not exact.
        whole = jnp.maximum(pasted, height * width)
        labels = self._labels(entries, (whole - pasted) / whole, pasted / whole)
        others = on_mask(paste, entries, drawn) | labels
        return {"image": on_batch(paste, entries["image"], drawn)} | others


def check_labels(labels: jax.Array, count: int, classes: int) -> None:
    are_indices = labels.shape == (count,) and jnp.issubdtype(labels.dtype, jnp.integer)
    if not are_indices and labels.shape != (count, classes):
        raise InputError(
            f"'label' must be integers of shape ({count},) or weights of shape "
            f"({count}, {classes}), got {labels.dtype} of shape {labels.shape}"
        )
    is_wrong = are_indices and _is_outside(labels, classes).any()
    if not isinstance(is_wrong, jax.core.Tracer) and is_wrong:
        raise InputError(
            f"the labels go from {labels.min()} to {labels.max()}, but `num_classes` is {classes}"
        )


def as_weights(labels: jax.Array, classes: int) -> jax.Array:
    """Returns (N, classes) weights. Under jit, an index that is out of range gives NaN."""
    if labels.ndim == 2:
        return labels.astype(jnp.float32)
    weights = jax.nn.one_hot(labels.astype(jnp.int32), classes, dtype=jnp.float32)
    return jnp.where(_is_outside(labels, classes)[:, None], jnp.nan, weights)


def _is_outside(labels: jax.Array, classes: int) -> jax.Array:
    return (labels < 0) | (labels.astype(jnp.int32) >= classes)


def partners(array: jax.Array, group: int = 2, number: int = 1) -> jax.Array:
    """Gives each example the item of one member of its `group` of 2 or 4. Member 0 is itself."""
    if len(array) % group:
        return jnp.roll(array, number, axis=0)
    groups = array.reshape(len(array) // group, group // 2, 2, *array.shape[1:])
    return jnp.flip(groups, [axis for axis, bit in ((1, 2), (2, 1)) if number & bit]).reshape(
        array.shape
    )
