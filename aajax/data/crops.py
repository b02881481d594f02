"""The ways to cut a square of a given size from an image of any size."""

import math

from PIL import Image


def centre_crop(image: Image.Image, size: int, fraction: float = 1.0) -> Image.Image:
    """Resizes the shorter side to `size / fraction`, then keeps the central `size` pixels.

    The filter and every rounding are those of timm's evaluation transform.
    """
    short, shorter = math.floor(size / fraction), min(image.size)
    width, height = (int(short * side / shorter) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return resized.crop((left, top, left + size, top + size))
