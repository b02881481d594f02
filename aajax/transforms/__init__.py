"""A training recipe on the device: crops, warps, colors, noise, a policy, erasing and mixing.

Each function here returns a `Transform`: a pure function of a batch and a key, with a draw for
every example.

    prepare = T.chain(T.random_resized_crop(224), T.flip(), T.normalize(mean, std), T.erase())
    batch = jax.jit(prepare)(batch, key)
"""

from aajax.transforms.camera import (
    blur,
    gamma,
    grayscale,
    jpeg,
    motion_blur,
    noise,
    random_convolution,
    stain,
)
from aajax.transforms.color import color_jitter, inception_jitter, normalize
from aajax.transforms.compose import chain, choice
from aajax.transforms.distortion import elastic, perspective
from aajax.transforms.erasing import cutout, erase
from aajax.transforms.file import load
from aajax.transforms.fitting import letterbox
from aajax.transforms.geometry import center_crop, flip, pad_and_crop, random_resized_crop, resize
from aajax.transforms.joining import mosaic
from aajax.transforms.mixing import cutmix, mixup
from aajax.transforms.policies import augmix, policy
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import Transform
from aajax.transforms.turning import affine, rot90

__all__ = [
    "Draw",
    "Transform",
    "affine",
    "augmix",
    "blur",
    "center_crop",
    "chain",
    "choice",
    "color_jitter",
    "cutmix",
    "cutout",
    "elastic",
    "erase",
    "flip",
    "gamma",
    "grayscale",
    "inception_jitter",
    "jpeg",
    "letterbox",
    "load",
    "mixup",
    "mosaic",
    "motion_blur",
    "noise",
    "normalize",
    "pad_and_crop",
    "perspective",
    "policy",
    "random_convolution",
    "random_resized_crop",
    "resize",
    "rot90",
    "stain",
]
