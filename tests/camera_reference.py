"""The operations for cameras and stains, from their definitions in float64. It uses no aajax code.

Images are HWC arrays of levels from 0 to 255. Only `operate` rounds and clips them.
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

OPERATIONS = ("Hue", "Stain", "Gamma", "Noise", "Jpeg", "RandomConvolution", "MotionBlur")
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def words(seed, count):
    """The random sequence of a seed: Wellons's lowbias32 of a Weyl sequence."""
    x = (int(seed) + np.arange(count, dtype=np.uint64) * 0x9E3779B9) % 2**32
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15) * 0x846CA68B % 2**32
    return np.uint32(x ^ x >> 16)


def normals(seed, shape):
    """Whole numbers with a standard deviation of 5973."""
    sums = words(seed, np.prod(shape)).view(np.uint8).reshape(*shape, 4).sum(-1, dtype=int) - 510
    return (1_264_362 * sums + sums**3) // 2**15


def noisy(image, std, seed):
    gain = round(float(std) * round(255 * 2**20 / 5973)) / 2**20
    return image + np.floor(gain * normals(seed, image.shape) + 0.5)


def hue_turned(image, turn):
    """Through HSV. The last rounding removes float64's error, so that a half stays a half."""
    if image.shape[-1] == 1:
        return image
    (red, green, blue), value = np.moveaxis(image, -1, 0), image.max(-1)
    chroma = np.ptp(image, axis=-1)
    by_largest = [green - blue, blue - red + 2 * chroma, red - green + 4 * chroma]
    sixths = np.choose(image.argmax(-1), by_largest) / np.maximum(chroma, 1e-9) + 6 * turn
    k = (sixths[..., None] + [5, 3, 1]) % 6
    return np.round(value[..., None] - chroma[..., None] * np.minimum(k, 4 - k).clip(0, 1), 8)


def stained(image, alpha, beta):
    amounts = -np.log((image + 1) / 256) @ np.linalg.inv(STAINS)
    return 256 * np.exp(-(alpha * amounts + beta) @ STAINS) - 1


def compressed(image, quality):
    source = Image.fromarray(np.uint8(image[..., 0] if image.shape[-1] == 1 else image))
    source.save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return np.asarray(Image.open(file)).reshape(image.shape)


def smeared(image, length, degrees):
    reach, angle = length // 2, np.radians(np.float64(degrees))
    steps, kernel = np.arange(-reach, reach + 1), np.zeros((length, length))
    places = np.rint([-steps * np.sin(angle), steps * np.cos(angle)]).astype(int) + reach
    np.add.at(kernel, tuple(places), 1 / length)
    return correlated(image, kernel[..., None, None] * np.eye(image.shape[-1]))


def correlated(image, kernel):
    """The kernel's axes are (down, across, channel in, channel out)."""
    reach, (height, width, channels) = len(kernel) // 2, image.shape
    padded = np.pad(image, [(reach, reach), (reach, reach), (0, 0)], "reflect")
    result = np.zeros(padded.shape)
    for source, target in np.ndindex(channels, channels):
        result[..., target] += ndimage.correlate(padded[..., source], kernel[..., source, target])
    return result[reach : reach + height, reach : reach + width]


def random_kernel(size, mix, seed, channels, side=7):
    """The mix of a random kernel and the identity, in 1024ths."""
    own = slice((side - size) // 2, (side + size) // 2)
    gain = round(float(mix) * 2**26 / (5973 * np.sqrt(size * size * channels))) / 2**16
    kernel = np.floor(gain * normals(seed, (side, side, channels, channels))[own, own] + 0.5)
    kernel[size // 2, size // 2] += round(1024 * (1 - float(mix))) * np.eye(channels)
    return kernel / 1024


def gray(image):
    """Pillow's mode L of an image of whole levels."""
    if image.shape[-1] != 3:
        return np.floor(image.mean(-1, keepdims=True) + 0.5)
    return np.float64(Image.fromarray(np.uint8(image)).convert("L"))[..., None]


def mean_gray(image):
    return np.floor(gray(np.rint(image)).mean() + 0.5)


def convolved(image, size, mix, seed):
    kernel, mean = random_kernel(size, mix, seed, image.shape[-1]), mean_gray(image)
    return correlated(image - mean, kernel) + mean


def as_bytes(levels):
    return np.uint8(np.rint(levels).clip(0, 255))


def operate(array, name, value, halves):
    """One operation on a uint8 image. `halves` are the high and the low 16 bits of its seed."""
    image, seed = np.float64(array), halves[0] * 2**16 + halves[1]
    match name:
        case "Hue":
            return as_bytes(hue_turned(image, value))
        case "Stain":
            changes = value * (2 * (words(seed, 6) >> 8) / 2**24 - 1)
            result = as_bytes(stained(image * np.ones(3), 1 + changes[:3], changes[3:]))
            return result if image.shape[-1] == 3 else as_bytes(gray(result))
        case "Gamma":
            return as_bytes(255 * (image / 255) ** value)
        case "Noise":
            return as_bytes(noisy(image, value, seed))
        case "Jpeg":
            return compressed(image, value)
        case "RandomConvolution":
            return as_bytes(convolved(image, 2 * (seed // 2**30) + 1, value, seed))
        case "MotionBlur":
            return as_bytes(smeared(image, value, 180 * (seed // 2**8) / 2**24))
    raise ValueError(name)
