"""One image between its three forms: an encoded file, a Pillow image and a uint8 HWC array."""

import numpy as np
from PIL import Image

# Four channels travel as CMYK because Pillow would premultiply RGBA when it resizes.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def to_pillow(pixels: np.ndarray) -> Image.Image:
    height, width, channels = pixels.shape
    return Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())


def to_array(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)
