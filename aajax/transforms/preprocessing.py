"""What happens to a batch on the device: the paper's baseline preprocessing around the policy."""

from dataclasses import dataclass

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.data.crops import MAX_ASPECT, MILD_AREA
from aajax.ops.augment import augment
from aajax.ops.batch import from_levels, to_levels
from aajax.ops.indexing import slide
from aajax.ops.kernels import color_channels, cutout, with_color_channels
from aajax.policy.table import Policy


@dataclass(frozen=True)
class Preprocessing:
    """In training: flip, crops, color jitter and the policy on uint8; standardize; Cutout.

    If `mean` has three channels, gray images become RGB when they are standardized.

    Attributes:
        mean: of each channel, in 0..1.
        std: of each channel, in 0..1.
        flip: whether half of the images are mirrored left to right.
        pad: pixels of the mean color on every side, before a random crop to the old size.
        color_jitter: whether colors get Inception's random distortions.
        cutout: the side of a square that is set to the mean color; 0 for none.
        crop_size: if not 0, a random part of each square image is resized to this side.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    flip: bool = False
    pad: int = 0
    color_jitter: bool = False
    cutout: int = 0
    crop_size: int = 0

    def for_training(self, images: jax.Array, policy: Policy | None, key: jax.Array) -> jax.Array:
        baseline_key, policy_key, cutout_key = jax.random.split(key, 3)
        images = jax.vmap(self._baseline)(images, jax.random.split(baseline_key, len(images)))
        if policy is not None:
            images = augment(images, policy, policy_key)
        inputs = self.standardize(images)
        if self.cutout:
            count, height, width, channels = inputs.shape
            centers = jax.random.randint(cutout_key, (count, 2), 0, np.array([[height, width]]))
            cover = jax.vmap(cutout, in_axes=(0, None, 0, None))
            inputs = cover(inputs, self.cutout, centers, jnp.zeros(channels, inputs.dtype))
        return inputs

    def standardize(self, images: jax.Array) -> jax.Array:
        """uint8 images as the model's input. Evaluation does nothing else."""
        mean, std = (255 * np.array([[[values]]], np.float32) for values in (self.mean, self.std))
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
            # dm-pix pads with zeros. uint8 wraps around, so the mean comes off and on exactly.
            mean = np.round(255 * np.array([[self.mean[:channels]]])).astype(np.uint8)
            padded = pix.pad_to_size(image - mean, height + 2 * self.pad, width + 2 * self.pad)
            image = mean + lax.platform_dependent(
                padded, crop_key, tpu=self._crop_by_sliding, default=self._crop
            )
        if self.color_jitter:
            image = with_color_channels(image, _jitter(color_channels(image), color_key))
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


def _mild_crop(image: jax.Array, size: int, key: jax.Array) -> jax.Array:
    """The host's "mild" crop, except that a side that is too long is clipped, not drawn again."""
    area, aspect, *corner = jax.random.uniform(key, (4,))
    stretch = MAX_ASPECT ** (jnp.stack([aspect, 1 - aspect]) - 0.5)
    sides = jnp.minimum(jnp.sqrt(MILD_AREA + (1 - MILD_AREA) * area) * stretch, 1)
    zoom, shift = size / (len(image) * sides), -jnp.stack(corner) * (1 - sides) * size / sides
    shape, pixels = (size, size, image.shape[-1]), image.astype(jnp.float32)
    resized = jax.image.scale_and_translate(pixels, shape, (0, 1), zoom, shift, "linear")
    return jnp.clip(jnp.round(resized), 0, 255).astype(jnp.uint8)


def _jitter(pixels: jax.Array, key: jax.Array) -> jax.Array:
    """Inception's four distortions, with TensorFlow-Slim's ranges, in the first of its orders."""
    keys = jax.random.split(key, 4)
    image = from_levels(pixels, (0, 1), jnp.dtype(jnp.float32))
    result = jnp.clip(pix.random_brightness(keys[0], image, 32 / 255), 0, 1)
    if pixels.shape[-1] == 3:
        result = jnp.asarray(pix.random_saturation(keys[1], result, 0.5, 1.5))
        result = jnp.asarray(pix.random_hue(keys[2], result, 0.2))
    return to_levels(jnp.asarray(pix.random_contrast(keys[3], result, 0.5, 1.5)), (0, 1))
