"""`Preprocessing`: the device's part of a training recipe, as settings that build a chain."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from aajax import transforms as T
from aajax.data.batches.crops import MAX_ASPECT, MILD_AREA
from aajax.errors import InputError
from aajax.ops.batch import images_of
from aajax.ops.pixel_format import PixelFormat, full_range
from aajax.ops.strength import Strength, checked_strength
from aajax.policy.operations import missing_form
from aajax.policy.table import Policy
from aajax.transforms.calls import policies_in
from aajax.transforms.color import Normalize
from aajax.transforms.geometry import PadAndCrop
from aajax.transforms.policies import ApplyPolicy
from aajax.transforms.transform import About, Entries, per_image
from aajax.transforms.walking import stages_of, with_each

Augmentation = Policy | T.Transform | None  # what a training run takes as its `policy`

# A stage's key depends on its index. This takes the place of one that is turned off, so that the
# other stages keep their keys.
_OFF = T.chain()


class _PadWithMean(PadAndCrop):
    """Takes a fill from 0 to 1, unrounded: 256 levels are too coarse for dark 16-bit images."""

    def _color(self, images: jax.Array, pixels: PixelFormat) -> jax.Array:
        return pixels.from_levels(255 * jnp.float32(self.fill), images.dtype)


@dataclass(frozen=True)
class Preprocessing:
    """In training: crops, flip and color jitter; the policy; standardize; Cutout, erasing, mixing.

    Images are uint8, uint16 from 0 to 65535, or float32 from 0 to 1.
    If `mean` has three channels, gray images become RGB when they are standardized.

    Attributes:
        mean: of each channel, in 0..1.
        std: of each channel, in 0..1.
        flip: whether half of the images are mirrored left to right.
        pad: pixels of the mean color on every side, before a random crop to the old size.
        color_jitter: whether colors get Inception's random distortions.
        cutout: the side of a square that is set to the mean color; 0 for none.
        crop_size: if not 0, a random part of each image is resized to this side.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
        interpolation: of the policy's warps. None leaves it to `interpolation_for`.
        erase: the chance that a rectangle of an image is filled with noise.
        mixup: Mixup's alpha; 0 for none.
        cutmix: CutMix's alpha; 0 for none. With both, each image gets one of the two.
        classes: their number, which only Mixup and CutMix need.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool = False
    pad: int = 0
    color_jitter: bool = False
    cutout: int = 0
    crop_size: int = 0
    bands: int | None = None
    interpolation: str | None = None
    erase: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    classes: int = 0

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def for_training(
        self, batch: Any, policy: Augmentation, key: jax.Array, strength: Strength = 1.0
    ) -> Any:
        """Takes images, or a dict with an "image" and a "label".

        Mixing needs the dict, and its labels come back as `label_weights` gives them. The policy
        and its strength may be traced. A recipe in place of a policy replaces every stage but
        standardizing, and takes no padding in its labels.
        """
        images = images_of(batch, self.bands)
        if isinstance(policy, T.Transform):
            stages = self._with_recipe(policy, checked_strength(strength))
        else:
            stages = self._around_policy(policy, strength, images.shape[-1])
        about: Any = {"bands": self.bands} if self.bands else {}
        return T.chain(*stages, value_range=full_range(images.dtype), **about)(batch, key)

    def standardize(self, images: jax.Array) -> jax.Array:
        """The images as the model's input. Evaluation does nothing else."""
        about = About(full_range(images.dtype), bands=images.shape[-1])
        return self._normalize(about).apply(images, None)

    def describe(self) -> str:
        mixers = {"Mixup": self.mixup, "CutMix": self.cutmix}
        stages = {
            "mild crop": self.crop_size,
            "flip": self.flip,
            f"pad {self.pad} and crop": self.pad,
            "color jitter": self.color_jitter,
            "standardize": True,
            f"Cutout {self.cutout}": self.cutout,
            f"erasing with probability {self.erase:g}": self.erase,
            " or ".join(f"{name} {alpha:g}" for name, alpha in mixers.items() if alpha): self.mixes,
        }
        return ", ".join(stage for stage, used in stages.items() if used)

    def _around_policy(
        self, policy: Policy | None, strength: Strength, channels: int
    ) -> list[T.Transform]:
        mild: dict[str, Any] = {"scale": (MILD_AREA, 1), "ratio": (1 / MAX_ASPECT, MAX_ASPECT)}
        before = T.chain(
            T.random_resized_crop(self.crop_size, **mild) if self.crop_size else _OFF,
            T.flip() if self.flip else _OFF,
            _PadWithMean(self.pad, None, self.mean[:channels], "constant") if self.pad else _OFF,
            T.inception_jitter() if self.color_jitter else _OFF,
        )
        warps = self.interpolation or interpolation_for(policy)
        augment = (
            _OFF if policy is None else T.policy(policy, strength=strength, interpolation=warps)
        )
        after = T.chain(
            self._normalize(About()),
            T.cutout(self.cutout) if self.cutout else _OFF,
            T.erase(self.erase) if self.erase else _OFF,
            self._mix if self.mixes else _OFF,
        )
        return [before, augment, after]

    def _with_recipe(self, recipe: T.Transform, strength: Strength) -> list[T.Transform]:
        """Standardizes as evaluation does: where the recipe has `normalize`, or else at the end."""
        standardize = self._normalize(About())

        def fitted(part: T.Transform) -> T.Transform:
            if isinstance(part, ApplyPolicy):
                return replace(part, strength=part.strength * strength)
            return standardize if isinstance(part, Normalize) else part

        has_own = any(isinstance(stage, Normalize) for stage in stages_of(recipe))
        return [with_each(recipe, fitted), _OFF if has_own else standardize]

    def _normalize(self, about: About) -> T.Transform:
        """Bypasses `T.normalize`, which refuses a `std` above 1. A checkpoint may have one."""
        return Normalize(self.mean, self.std, jnp.dtype(jnp.float32), about=about)

    def _mix(self, batch: Entries, key: jax.Array) -> Entries:
        """Mixes images, but never with the examples that pad the batch, whose label is -1.

        They get a class of their own. An image whose mixed label has any of it is left unmixed.
        """
        images, weights = batch["image"], label_weights(batch["label"], self.classes)
        alphas = (T.mixup, self.mixup), (T.cutmix, self.cutmix)
        mixers = [make(self.classes + 1, alpha) for make, alpha in alphas if alpha]
        mix = T.choice(*mixers, bands=images.shape[-1])
        is_padding = weights[:, :1] < 0
        mixed = mix({"image": images, "label": jnp.hstack([weights, 1.0 * is_padding])}, key)
        is_kept = is_padding | (mixed["label"][:, -1:] > 0)
        return {
            "image": jnp.where(per_image(is_kept[:, 0]), images, mixed["image"]),
            "label": jnp.where(is_kept, weights, mixed["label"][:, :-1]),
        }


def label_weights(labels: jax.Array, classes: int) -> jax.Array:
    """Returns class indices, or rows of weights, as rows of floats. Padding is -1 in both."""
    if labels.ndim == 2:
        return labels.astype(jnp.float32)
    return jnp.where(labels[:, None] < 0, -1, jax.nn.one_hot(labels, classes, dtype=jnp.float32))


def policies_of(policy: Augmentation) -> list[Policy]:
    """The policy itself, or those in a recipe."""
    return [policy] if isinstance(policy, Policy) else policies_in(policy)


def interpolation_for(policy: Augmentation) -> str:
    """timm's policies are meant for warps that interpolate. The paper's take the nearest pixel."""
    is_timms = isinstance(policy, Policy) and policy.scale.startswith("timm")
    return "bilinear" if is_timms else "nearest"


def unfit_operations(operations: Iterable[str], dtype: str, bands: int | None) -> dict[str, str]:
    """Returns the operations that such images cannot take, each with the reason."""
    reasons = {
        "bands": f"can change only RGB images, and these have {bands} bands",
        "continuous": "can change only images of 8 bits, and these have more",
        "on_floats": "needs `on_floats` to change images of 16 bits",
    }
    missing = {str(name): missing_form(name, dtype, bool(bands)) for name in operations}
    return {name: reasons[form] for name, form in missing.items() if form}


def require_fit(operations: Iterable[str], dtype: str, bands: int | None) -> None:
    for name, reason in unfit_operations(operations, dtype, bands).items():
        raise InputError(f"{name} {reason}; use other operations")
