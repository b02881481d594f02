"""What happens to a batch on the device: the paper's baseline preprocessing around the policy."""

from collections.abc import Iterable
from dataclasses import dataclass

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.data.crops import MAX_ASPECT, MILD_AREA
from aajax.data.depth import white_of
from aajax.errors import InputError
from aajax.ops.augment import augment
from aajax.ops.indexing import slide
from aajax.ops.kernels import cutout
from aajax.policy.operations import Operation, definition_of
from aajax.policy.operations.kinds import Recolor
from aajax.policy.table import Policy


@dataclass(frozen=True)
class Preprocessing:
    """In training: flip, crops, color jitter and the policy; standardize; Cutout.

    Images are uint8, uint16 from 0 to 65535, or float32 from 0 to 1.
    If `mean` has three channels, gray images become RGB when they are standardized.

    Attributes:
        mean: of each channel, in 0..1.
        std: of each channel, in 0..1.
        flip: whether half of the images are mirrored left to right.
        pad: pixels of the mean color on every side, before a random crop to the old size.
        color_jitter: whether colors get Inception's random distortions.
        cutout: the side of a square that is set to the mean color; 0 for none.
        crop_size: if not 0, a random part of each square image is resized to this side.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool = False
    pad: int = 0
    color_jitter: bool = False
    cutout: int = 0
    crop_size: int = 0
    bands: int | None = None

    def for_training(self, images: jax.Array, policy: Policy | None, key: jax.Array) -> jax.Array:
        baseline_key, policy_key, cutout_key = jax.random.split(key, 3)
        images = jax.vmap(self._baseline)(images, jax.random.split(baseline_key, len(images)))
        if policy is not None:
            images = augment(images, policy, policy_key, bands=self.bands)
        inputs = self.standardize(images)
        if self.cutout:
            count, height, width, channels = inputs.shape
            centers = jax.random.randint(cutout_key, (count, 2), 0, np.array([[height, width]]))
            cover = jax.vmap(cutout, in_axes=(0, None, 0, None))
            inputs = cover(inputs, self.cutout, centers, jnp.zeros(channels, inputs.dtype))
        return inputs

    def standardize(self, images: jax.Array) -> jax.Array:
        """The images as the model's input. Evaluation does nothing else."""
        white = white_of(images.dtype)
        mean, std = (white * np.array([[[values]]], np.float32) for values in (self.mean, self.std))
        return (images.astype(jnp.float32) - mean) / std

    def describe(self) -> str:
        stages = {
            "mild crop": self.crop_size,
            "flip": self.flip,
            f"pad {self.pad} and crop": self.pad,
            "color jitter": self.color_jitter,
            "standardize": True,
            f"Cutout {self.cutout}": self.cutout,
        }
        return ", ".join(stage for stage, used in stages.items() if used)

    def _baseline(self, image: jax.Array, key: jax.Array) -> jax.Array:
        flip_key, crop_key, color_key = jax.random.split(key, 3)
        if self.crop_size:
            image = _mild_crop(image, self.crop_size, jax.random.fold_in(crop_key, 1))
        if self.flip:
            image = jnp.asarray(pix.random_flip_left_right(flip_key, image))
        if self.pad:
            height, width, channels = image.shape
            mean = white_of(image.dtype) * np.array([[self.mean[:channels]]])
            mean = (mean if image.dtype == np.float32 else np.round(mean)).astype(image.dtype)
            # dm-pix pads with zeros. Unsigned integers wrap around, so the mean comes off and on
            # exactly, and floats pass as their bits.
            offset = mean.view(f"u{mean.itemsize}")
            size = height + 2 * self.pad, width + 2 * self.pad
            padded = pix.pad_to_size(image.view(offset.dtype) - offset, *size)
            cropped = lax.platform_dependent(
                padded, crop_key, tpu=self._crop_by_sliding, default=self._crop
            )
            image = (cropped + offset).view(image.dtype)
        if self.color_jitter:
            colors = self.bands or min(image.shape[-1], 3)
            jittered = _jitter(image[..., :colors], color_key)
            image = jnp.concatenate([jittered, image[..., colors:]], axis=-1)
        return image

    def _crop(self, padded: jax.Array, key: jax.Array) -> jax.Array:
        height, width, channels = padded.shape
        size = height - 2 * self.pad, width - 2 * self.pad, channels
        return jnp.asarray(pix.random_crop(key, padded, size))

    def _crop_by_sliding(self, padded: jax.Array, key: jax.Array) -> jax.Array:
        """The same draws and pixels. Under vmap, dm-pix's slice would be a gather."""
        margin = 2 * self.pad
        for axis, axis_key in enumerate(jax.random.split(key, 3)[:2]):
            start = jax.random.randint(axis_key, (), 0, margin + 1)
            padded = slide(padded, start, (0, margin), padded.shape[axis] - margin, axis)
        return padded


def unfit_operations(operations: Iterable[str], dtype: str, bands: int | None) -> dict[str, str]:
    """Returns the operations that such images cannot take, each with the reason."""
    unfit = {}
    for name in operations:
        if isinstance(name, Operation):
            if name.on_floats is None and dtype == "uint16":
                unfit[str(name)] = "needs `on_floats` to change images of 16 bits"
        elif isinstance(operation := definition_of(name), Recolor):
            if operation.needs_color and bands:
                unfit[name] = f"can change only RGB images, and these have {bands} bands"
            elif operation.continuous is None and dtype != "uint8":
                unfit[name] = "can change only images of 8 bits, and these have more"
    return unfit


def require_fit(operations: Iterable[str], dtype: str, bands: int | None) -> None:
    for name, reason in unfit_operations(operations, dtype, bands).items():
        raise InputError(f"{name} {reason}; use other operations")


def _mild_crop(image: jax.Array, size: int, key: jax.Array) -> jax.Array:
    """The host's "mild" crop, except that a side that is too long is clipped, not drawn again."""
    area, aspect, *corner = jax.random.uniform(key, (4,))
    stretch = MAX_ASPECT ** (jnp.stack([aspect, 1 - aspect]) - 0.5)
    sides = jnp.minimum(jnp.sqrt(MILD_AREA + (1 - MILD_AREA) * area) * stretch, 1)
    zoom, shift = size / (len(image) * sides), -jnp.stack(corner) * (1 - sides) * size / sides
    shape, pixels = (size, size, image.shape[-1]), image.astype(jnp.float32)
    resized = jax.image.scale_and_translate(pixels, shape, (0, 1), zoom, shift, "linear")
    return _as_pixels(resized, image.dtype)


def _as_pixels(values: jax.Array, dtype: np.dtype) -> jax.Array:
    clipped = jnp.clip(values, 0, white_of(dtype))
    return (clipped if dtype == np.float32 else jnp.round(clipped)).astype(dtype)


def _jitter(pixels: jax.Array, key: jax.Array) -> jax.Array:
    """Inception's four distortions, with TensorFlow-Slim's ranges, in the first of its orders."""
    keys = jax.random.split(key, 4)
    white = white_of(pixels.dtype)
    image = jnp.clip(pixels.astype(jnp.float32) * (1 / white), 0, 1)
    result = jnp.clip(pix.random_brightness(keys[0], image, 32 / 255), 0, 1)
    if pixels.shape[-1] == 3:
        result = jnp.asarray(pix.random_saturation(keys[1], result, 0.5, 1.5))
        result = jnp.asarray(pix.random_hue(keys[2], result, 0.2))
    result = jnp.asarray(pix.random_contrast(keys[3], result, 0.5, 1.5))
    return _as_pixels(result * white, pixels.dtype)
