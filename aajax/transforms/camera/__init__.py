"""What cameras, compression and stains do to a photo. None of these transforms moves a pixel.

Their kernels are in `aajax.policy.operations`, where the operations for policies use them too.
"""

from aajax.transforms.camera.blurs import blur, motion_blur
from aajax.transforms.camera.sensor import gamma, grayscale, jpeg, noise
from aajax.transforms.camera.styles import random_convolution, stain

__all__ = [
    "blur",
    "gamma",
    "grayscale",
    "jpeg",
    "motion_blur",
    "noise",
    "random_convolution",
    "stain",
]
