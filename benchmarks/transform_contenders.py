"""The same transforms in each library, set up as its docs advise. One runs in each process:

    python benchmarks/transform_contenders.py NAME FOLDER

Each gets the images in its preferred form, and conversions are not timed. Warps are bilinear with
a black border, and a single transform changes every image. A library is left out of a case that it
has no transform for. Where its transform cannot do quite the same, a comment says how it differs.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from contenders import Job, Run, seconds_a_call

SIDE = 256
BATCH_SIZE = 64
KORNIA_BATCH_SIZE, SLOW_BATCH_SIZE = 16, 4  # for those that take far longer
SINGLE_TRANSFORMS = (
    *("affine", "rot90", "perspective", "elastic", "letterbox", "mosaic"),
    *("noise", "blur", "motion_blur", "jpeg", "gamma", "grayscale", "stain", "random_convolution"),
)

DEGREES, ZOOM, SHIFT, SHEAR = 30, (0.75, 1.25), 0.1, 10
DISTORTION = 0.5
ALPHA, SIGMA = 50, 5  # of the elastic transform, with torchvision's meanings
LETTERBOX = (224, 320)
MOSAIC_SCALE = 0.75
JITTER = 0.4  # of brightness, contrast and saturation
NOISE = (0.01, 0.05)
BLUR, BLUR_KERNEL = (0.1, 2.0), 13  # three times the greatest sigma to each side
MOTION = (3, 7)
QUALITY = (30, 95)
GAMMA = (0.8, 1.2)
HALF = 0.5  # the chance of the flip, the blur and the noise in the segmentation recipe


class Timed(NamedTuple):
    run: Run
    images: int  # in one call


Library = Callable[[str], Timed | None]  # from the name of a case


def with_aajax(images: np.ndarray) -> Library:
    import jax

    from aajax import transforms as T

    affine = T.affine(DEGREES, scale=ZOOM, translate=SHIFT, shear=SHEAR)
    cases = {
        "segmentation": T.chain(
            affine,
            T.flip(HALF),
            T.color_jitter(JITTER, JITTER, JITTER),
            T.blur(BLUR, probability=HALF),
            T.noise(NOISE, probability=HALF),
        ),
        "affine": affine,
        "rot90": T.rot90(),
        "perspective": T.perspective(DISTORTION),
        "elastic": T.elastic(ALPHA, SIGMA),
        "letterbox": T.letterbox(LETTERBOX),
        "mosaic": T.mosaic(MOSAIC_SCALE),
        "noise": T.noise(NOISE),
        "blur": T.blur(BLUR),
        "motion_blur": T.motion_blur(MOTION),
        "jpeg": T.jpeg(QUALITY),
        "gamma": T.gamma(GAMMA),
        "grayscale": T.grayscale(),
        "stain": T.stain(),
        "random_convolution": T.random_convolution(),
    }

    def timed(case: str) -> Timed:
        mask = {"mask": masks_of(images)} if case == "segmentation" else {}
        batch, seeds = jax.device_put({"image": images} | mask), count()
        jitted = jax.jit(lambda batch, seed: cases[case](batch, jax.random.key(seed)))
        return Timed(lambda: jax.block_until_ready(jitted(batch, next(seeds))), len(images))

    return _only(cases, timed)


def with_albumentations(images: np.ndarray) -> Library:
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    shear = {"x": (-SHEAR, SHEAR), "y": (0, 0)}
    affine = A.Affine(
        ZOOM, (-SHIFT, SHIFT), rotate=(-DEGREES, DEGREES), shear=shear, keep_ratio=True, p=1
    )
    blur, noise = partial(A.GaussianBlur, sigma_limit=BLUR), partial(A.GaussNoise, NOISE)
    jitter, tile = A.ColorJitter(JITTER, JITTER, JITTER, hue=0, p=1), int(MOSAIC_SCALE * SIDE)
    cases = {
        "segmentation": [affine, A.HorizontalFlip(HALF), jitter, blur(p=HALF), noise(p=HALF)],
        "affine": [affine],
        "rot90": [A.RandomRotate90(p=1)],
        "perspective": [A.Perspective(p=1)],  # its corners move outward
        "elastic": [A.ElasticTransform(ALPHA / 2, SIGMA, noise_distribution="uniform", p=1)],
        # It does not antialias.
        "letterbox": [A.LongestMaxSize(max_size_hw=LETTERBOX), A.PadIfNeeded(*LETTERBOX)],
        "mosaic": [A.Mosaic(target_size=(SIDE, SIDE), cell_shape=(tile, tile), p=1)],
        "noise": [noise(p=1)],
        "blur": [blur(p=1)],
        "motion_blur": [A.MotionBlur(MOTION, allow_shifted=False, direction_range=(0, 0), p=1)],
        "jpeg": [A.ImageCompression(quality_range=QUALITY, p=1)],
        "gamma": [A.RandomGamma(tuple(100 * each for each in GAMMA), p=1)],
        "grayscale": [A.ToGray(p=1)],
        "stain": [A.HEStain("preset", "standard", augment_background=True, p=1)],  # two stains
    }

    def timed(case: str) -> Timed:
        examples: list[dict[str, Any]] = [{"image": image} for image in images]
        for index, (example, mask) in enumerate(zip(examples, masks_of(images), strict=True)):
            if case == "segmentation":
                example["mask"] = mask
            if case == "mosaic":
                example["mosaic_metadata"] = [{"image": images[index - n]} for n in (1, 2, 3)]
        transform = A.Compose(cases[case])
        return Timed(lambda: [transform(**example) for example in examples], len(images))

    return _only(cases, timed)


def with_torchvision(images: np.ndarray) -> Library:
    """On uint8 tensors, and image by image, since a batch would get one draw."""
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import InterpolationMode, v2

    torch.set_num_threads(1)
    affine = v2.RandomAffine(DEGREES, (SHIFT, SHIFT), ZOOM, SHEAR, InterpolationMode.BILINEAR)
    blur, noise = v2.GaussianBlur(BLUR_KERNEL, BLUR), v2.GaussianNoise(sigma=sum(NOISE) / 2)
    turns = [v2.RandomRotation((90 * n, 90 * n)) for n in range(4)]
    in_memory = torch.Tensor.contiguous  # a view would leave the work to whoever reads it
    cases = {
        "segmentation": [
            affine,
            v2.RandomHorizontalFlip(HALF),
            v2.ColorJitter(JITTER, JITTER, JITTER),
            v2.RandomApply([blur], HALF),
            v2.RandomApply([noise], HALF),
        ],
        "affine": [affine],
        "rot90": [v2.RandomChoice(turns), in_memory],
        "perspective": [v2.RandomPerspective(DISTORTION, p=1)],
        "elastic": [v2.ElasticTransform(ALPHA, SIGMA)],
        "letterbox": [v2.Resize(min(LETTERBOX)), v2.CenterCrop(LETTERBOX)],  # which pads
        "noise": [noise],
        "blur": [blur],
        "jpeg": [v2.JPEG(QUALITY)],
        "gamma": [lambda image: v2.functional.adjust_gamma(image, max(GAMMA))],
        "grayscale": [v2.Grayscale(3), in_memory],
    }

    def timed(case: str) -> Timed:
        tensors = torch.tensor(images).permute(0, 3, 1, 2)
        tensors = tensors[:SLOW_BATCH_SIZE] if case == "elastic" else tensors
        # It resizes fastest with the channels last in memory.
        examples = list(tensors if case == "letterbox" else tensors.contiguous())
        if case == "segmentation":
            masks = map(tv_tensors.Mask, masks_of(images))
            examples = list(zip(examples, masks, strict=True))
        transform = v2.Compose(cases[case])
        return Timed(lambda: [transform(example) for example in examples], len(examples))

    return _only(cases, timed)


def with_kornia(images: np.ndarray) -> Library:
    """On a batch of floats."""
    import kornia.augmentation as K
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    affine = K.RandomAffine(DEGREES, (SHIFT, SHIFT), ZOOM, SHEAR, p=1)
    blur = partial(K.RandomGaussianBlur, BLUR_KERNEL, BLUR)
    noise = partial(K.RandomGaussianNoise, std=sum(NOISE) / 2)
    jitter = K.ColorJitter(JITTER, JITTER, JITTER)
    field = (8 * SIGMA + 1,) * 2, (SIGMA,) * 2, (ALPHA / SIDE,) * 2
    cases = {
        "segmentation": [affine, K.RandomHorizontalFlip(HALF), jitter, blur(p=HALF), noise(p=HALF)],
        "affine": [affine],
        "rot90": [K.RandomRotation90((0, 3), p=1)],
        "perspective": [K.RandomPerspective(DISTORTION, p=1)],
        "elastic": [K.RandomElasticTransform(*field, p=1)],
        # It does not antialias, and pads only one side.
        "letterbox": [K.LongestMaxSize(min(LETTERBOX)), K.PadTo(LETTERBOX)],
        "mosaic": [K.RandomMosaic(p=1)],  # it does not shrink the four images
        "noise": [noise(p=1)],
        "blur": [blur(p=1)],
        "motion_blur": [K.RandomMotionBlur(MOTION, angle=90, direction=0, p=1)],
        "jpeg": [K.RandomJPEG(QUALITY)],
        "gamma": [K.RandomGamma(GAMMA)],
        "grayscale": [K.RandomGrayscale(p=1)],
    }

    def timed(case: str) -> Timed:
        few = images[:KORNIA_BATCH_SIZE]
        batch = {"input": torch.tensor(few).permute(0, 3, 1, 2).contiguous() / 255}
        if case == "segmentation":
            batch["mask"] = torch.tensor(masks_of(few))[:, None].float()
        transform = K.AugmentationSequential(*cases[case], data_keys=list(batch))
        return Timed(partial(transform, *batch.values()), len(few))

    return _only(cases, timed)


def with_keras(images: np.ndarray) -> Library:
    """On JAX, compiled, and on floats from 0 to 255. In tf.data they would run other code."""
    layers = _keras().layers
    black = {"fill_mode": "constant"}
    # It has no affine layer, so each of the four is a warp of its own.
    affine = [
        layers.RandomShear(np.tan(np.radians(SHEAR)).item(), 0.0, **black),
        layers.RandomRotation(DEGREES / 360, **black),
        layers.RandomZoom((1 - ZOOM[1], 1 - ZOOM[0]), **black),
        layers.RandomTranslation(SHIFT, SHIFT, **black),
    ]

    def blur(chance: float) -> Any:
        """Its sigma is at most 1, and is drawn once for a batch."""
        return layers.RandomGaussianBlur((chance, chance), kernel_size=7, sigma=(BLUR[0], 1))

    noise = layers.GaussianNoise(1.0)  # it refuses more than one level, and does not clip
    jitter = layers.RandomColorJitter(
        (0, 255), JITTER, JITTER, (0.5 - JITTER / 2, 0.5 + JITTER / 2)
    )
    cases = {
        "segmentation": [*affine, layers.RandomFlip("horizontal"), jitter, blur(HALF), noise],
        "affine": affine,
        "perspective": [layers.RandomPerspective((1, 1), DISTORTION)],
        "elastic": [layers.RandomElasticTransform((1, 1), (20 * SIGMA / SIDE,) * 2, **black)],
        "letterbox": [layers.Resizing(*LETTERBOX, pad_to_aspect_ratio=True, antialias=True)],
        "noise": [noise],
        "blur": [blur(1)],
        "grayscale": [layers.RandomGrayscale(1.0)],
        "randaugment": [layers.RandAugment(num_ops=2, factor=0.3)],  # one draw of two for a batch
    }

    def timed(case: str) -> Timed:
        few = images[:SLOW_BATCH_SIZE]
        batch: Any = few.astype(np.float32)
        if case == "segmentation":
            masks = masks_of(few)[..., None].astype(np.float32)
            batch = {"images": batch, "segmentation_masks": masks}
        return Timed(_through_layers(cases[case], batch), len(few))

    return _only(cases, timed)


def with_aajax_layer(images: np.ndarray, dtype: type) -> Library:
    """RandAugment with two operations of magnitude 9 of 30."""
    _keras()
    from aajax import transforms as T
    from aajax.interop import KerasLayer

    cases = {"randaugment": [KerasLayer(T.policy("randaugment", interpolation="bilinear"))]}
    batch: np.ndarray = images.astype(dtype)
    return _only(cases, lambda case: Timed(_through_layers(cases[case], batch), len(batch)))


PEERS: dict[str, Callable[[np.ndarray], Library]] = {
    "Albumentations": with_albumentations,
    "torchvision": with_torchvision,
    "kornia": with_kornia,
    "Keras": with_keras,
}
LAYERS: dict[str, Callable[[np.ndarray], Library]] = {
    "KerasLayer": partial(with_aajax_layer, dtype=np.float32),
    "KerasLayer-uint8": partial(with_aajax_layer, dtype=np.uint8),
}
LIBRARIES = {"aajax": with_aajax} | LAYERS | PEERS


def masks_of(images: np.ndarray) -> np.ndarray:
    """Eight classes, whose regions follow the photo."""
    return images[..., 1] // 32


def _only(cases: dict[str, Any], timed: Callable[[str], Timed]) -> Library:
    return cache(lambda case: timed(case) if case in cases else None)


def _keras() -> Any:
    os.environ["KERAS_BACKEND"] = "jax"
    sys.modules["tensorflow"] = None  # type: ignore[assignment]  # or Keras loads it if it can
    import keras

    del sys.modules["tensorflow"]
    return keras


def _through_layers(layers: list[Any], batch: Any) -> Run:
    """Each layer is compiled by itself. As one program, Keras's four warps are far slower."""
    import jax

    steps, batch = list(map(_step_of, layers)), jax.device_put(batch)
    return lambda: jax.block_until_ready(reduce(lambda data, step: step(data), steps, batch))


def _step_of(layer: Any) -> Callable[[Any], Any]:
    """Passes on the state of the layer's seeds from call to call, as `fit` does."""
    import jax
    import keras

    if isinstance(layer, keras.layers.RandomElasticTransform):  # it fails under jit
        return layer
    options = {} if isinstance(layer, keras.layers.Resizing) else {"training": True}
    layer.build((None, SIDE, SIDE, 3))
    states = [variable.value for variable in layer.non_trainable_variables]
    jitted = jax.jit(partial(layer.stateless_call, [], **options))

    def step(batch: Any) -> Any:
        if isinstance(batch, dict) and isinstance(layer, keras.layers.GaussianNoise):
            return batch | {"images": step(batch["images"])}  # it takes no dict
        result, states[:] = jitted(states, batch)
        return result

    return step


def _serve(name: str, folder: str) -> None:
    """For each case and number of seconds that it reads, prints images a second, or 0."""
    library = LIBRARIES[name](Job.load(folder).images)
    for line in sys.stdin:
        case, seconds = line.split()
        timed = library(case)
        print(timed.images / seconds_a_call(timed.run, float(seconds)) if timed else 0, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
