"""AutoAugment by Pillow itself, with the magnitudes written out again. It uses no aajax code."""

import json
import platform
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from tests import camera_reference

# What torchvision printed from the `_augmentation_space` of its three transforms.
TORCHVISION = json.loads((Path(__file__).parent / "fixtures/torchvision.json").read_text())

ENHANCERS = ("Contrast", "Color", "Brightness", "Sharpness")
ON_ARM = platform.machine().lower() in ("arm64", "aarch64")


def x86_rounding():
    """On ARM only, makes `Image.blend` round as it does on x86. That is what aajax reproduces.

    Pillow's ARM wheels fuse the blend's multiply and add, which moves some results by one level.
    A later Solarize or Equalize could turn that into any difference, so a tolerance on the final
    image would not do. Instead each blend must be within one level, and is then corrected.
    """
    if not ON_ARM:
        return nullcontext()
    fused = Image.blend

    def blend(start, end, factor):
        low, high = np.float32(start), np.float32(end)
        exact = np.clip(low + np.float32(factor) * (high - low), 0, 255).astype(np.uint8)
        assert np.abs(np.int16(fused(start, end, factor)) - exact).max() <= 1
        return Image.fromarray(exact)

    return mock.patch.object(Image, "blend", blend)


def argument(name, m, sign, scale, bins, height, width):
    side = width if name == "TranslateX" else height
    kind = name.rstrip("XY") if name not in ENHANCERS else "Enhance"
    top = bins - 1
    values = {
        "Shear": sign * 0.3 * m / top,
        "Translate": sign * (side * 150 * m // (331 * top)),
        "Rotate": sign * 30 * m / top,
        "Cutout": min(height, width) * 60 * m // (331 * top),
        "SamplePairing": 0.4 * m / top,
        "Temperature": sign * round(0.75 * 128 * m / top) / 128,
        "SolarizeAdd": 110 * m // top,
        "Desaturate": 1 - (0.5 + 0.5 * (m / top)),
        "GaussianBlur": 0.1 + 1.9 * (m / top),
        "Shift": -(-9 * m * min(height, width) // (32 * top)),
        "Tint": sign * round(0.75 * 128 * m / top) / 128,
        "Hue": sign * round(64 * m / top) / 128,
        "Stain": 0.3 * m / top,
        "Gamma": 2 ** (sign * 1.5 * m / top),
        "Noise": round(0.2 * 128 * m / top) / 128,
        "Jpeg": 100 - round(95 * m / top),
        "RandomConvolution": m / top,
        "MotionBlur": 2 * round(7 * m / top) + 1,
        "Grayscale": 1 - m / top,
        "Zoom": 4 ** (sign * m / top),
        "ZoomIn": 4 ** (m / top),
        "ZoomOut": 4 ** (-m / top),
        "Rotate90": sign * 90 * (1 + round(2 * m / top)),
    }
    if scale == "paper":
        values["Enhance"] = 0.1 + 0.2 * m
        values["Posterize"] = (4, 4, 5, 5, 6, 6, 7, 7, 8, 8)[m]
        values["Solarize"] = 256 * m / 9
    elif scale == "authors":
        values["Shear"] = sign * 0.03 * m
        values["Translate"] = sign * (side * m // 32)
        values["Rotate"] = sign * 3 * m
        values["Cutout"] = min(height, width) * m // 16
        values["Enhance"] = 0.1 + 0.18 * m
        values["Posterize"] = (4, 4, 4, 3, 3, 2, 2, 2, 1, 1)[m]
        values["Solarize"] = 256 - int(25.6 * m)
    else:
        printed = TORCHVISION[f"{'torchvision' if scale == 'quick' else scale} {bins}"]
        values["Enhance"] = 1 + sign * printed["Color"][m]
        values["Posterize"] = printed["Posterize"][m]
        values["Solarize"] = printed["Solarize"][m]
        if scale == "quick":
            values["Cutout"] = min(height, width) * 18 * m // (32 * top)
        if scale == "wide":
            values["Shear"] = sign * 0.033 * m
            values["Translate"] = sign * int(printed["TranslateX"][m])
            values["Rotate"] = sign * printed["Rotate"][m]
    return values.get(kind)


def operate(array, name, value, fill=128, center=None, partner=None):
    """One operation on an HWC array. Alpha is warped as a gray image."""
    if array.shape[-1] == 4:
        partner = None if partner is None else partner[..., :3]
        fill, alpha_fill = (fill[:3], fill[3]) if np.size(fill) == 4 else (fill, 0)
        colors, alpha = operate(array[..., :3], name, value, fill, center, partner), array[..., 3:]
        if name.startswith(("Shear", "Translate", "Rotate", "Flip", "Transpose", "Shift", "Zoom")):
            alpha = operate(alpha, name, value, alpha_fill, center)
        return np.concatenate([colors, alpha], axis=-1)
    if name in camera_reference.OPERATIONS:
        return camera_reference.operate(array, name, value, center)
    fill = tuple(np.broadcast_to(fill, array.shape[-1]).tolist())
    partner = None if partner is None else to_pillow(partner)
    with x86_rounding():
        result = operate_on_pillow(to_pillow(array), name, value, fill, center, partner)
    return np.asarray(result).reshape(array.shape)


def zoomed(image, factor):
    """By NumPy's mirrored padding, and the fixed point of Pillow's nearest neighbor."""
    array = np.asarray(image)
    for axis, size in enumerate(array.shape[:2]):
        first = size / 2 + (0.5 - size / 2) / factor
        step, first = np.floor(65536 * np.array([1 / factor, first]) + 0.5).astype(int)
        lines = np.pad(np.arange(size), 2 * size, "symmetric")
        array = array.take(lines[2 * size + (first + step * np.arange(size) >> 16)], axis)
    return Image.fromarray(array)


def operate_on_pillow(image, name, value, fill, center=None, partner=None):
    def affine(*matrix):
        return image.transform(image.size, Image.AFFINE, matrix, Image.NEAREST, fillcolor=fill)

    def gains(red, green, blue):
        """By Pillow's color matrix, which rounds to the nearest level and clips."""
        matrix = (red, 0, 0, 0, 0, green, 0, 0, 0, 0, blue, 0)
        return image.convert("RGB", matrix) if image.mode == "RGB" else image

    match name:
        case "ShearX":
            return affine(1, value, 0, 0, 1, 0)
        case "ShearY":
            return affine(1, 0, 0, value, 1, 0)
        case "TranslateX":
            return affine(1, 0, value, 0, 1, 0)
        case "TranslateY":
            return affine(1, 0, 0, 0, 1, value)
        case "Rotate":
            return image.rotate(value, Image.NEAREST, fillcolor=fill)
        case "FlipX":
            return ImageOps.mirror(image)
        case "FlipY":
            return ImageOps.flip(image)
        case "Transpose":  # the central square, in its place
            side, result = min(image.size), Image.new(image.mode, image.size, fill)
            left, top = ((length - side) // 2 for length in image.size)
            square = image.crop((left, top, left + side, top + side))
            result.paste(square.transpose(Image.TRANSPOSE), (left, top))
            return result
        case "Shift":  # a window on a wall of 3x3 tiles, each the mirror image of its neighbors
            (width, height), wall = image.size, image.resize((3 * image.width, 3 * image.height))
            for row, column in np.ndindex(3, 3):
                tile = image if column == 1 else ImageOps.mirror(image)
                wall.paste(
                    tile if row == 1 else ImageOps.flip(tile), (column * width, row * height)
                )
            left, top = width + center[1] - value, height + center[0] - value
            return wall.crop((left, top, left + width, top + height))
        case "AutoContrast" | "Invert" | "Equalize":
            return getattr(ImageOps, name.lower())(image)
        case "Solarize" | "Posterize":
            return getattr(ImageOps, name.lower())(image, value)
        case "Contrast" | "Color" | "Brightness" | "Sharpness":
            return getattr(ImageEnhance, name)(image).enhance(value)
        case "Cutout":
            top, left = center[0] - value // 2, center[1] - value // 2
            covered = image.copy()
            covered.paste(fill, (left, top, left + value, top + value))
            return covered
        case "SamplePairing":
            return Image.blend(image, partner, value)
        case "Temperature":
            return gains(1 + value, 1, 1 - value)
        case "Tint":
            return gains(1 - value / 2, 1 + value, 1 - value / 2)
        case "Zoom" | "ZoomIn" | "ZoomOut":
            return zoomed(image, value)
        case "Rotate90":
            turned, result = np.rot90(image, value // 90), Image.new(image.mode, image.size, fill)
            corner = np.subtract(image.size, turned.shape[1::-1]) / 2
            result.paste(Image.fromarray(turned), tuple(corner.astype(int)))
            return result
        case "SolarizeAdd":
            return image.point(lambda level: min(level + value, 255) if level < 128 else level)
        case "Desaturate" | "Grayscale":
            return ImageEnhance.Color(image).enhance(value)
        case "GaussianBlur":
            return image.filter(ImageFilter.GaussianBlur(value))
        case "Identity":
            return image
    raise ValueError(name)


def to_pillow(array):
    return Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def replay(images, policy, choices, fill=128, batch=None, start=0):
    """What `aajax.apply` must give, following the documented meaning of `Choices`.

    If `images` are only a part of a `batch`, `start` is the index of the first one.
    """
    images, table = np.asarray(images), policy.sub_policies
    sub_policy, fired, sign, center, partner = map(np.asarray, choices[:5])
    batch = images if batch is None else batch
    count, height, width, _ = batch.shape
    results = images.copy()
    for i, draw in np.ndindex(sub_policy.shape):
        for place, (name, _, m) in enumerate(table[sub_policy[i, draw]]):
            at = i, draw, place
            if fired[at] and (name != "SamplePairing" or count > 1):
                value = argument(name, m, int(sign[at]), policy.scale, policy.bins, height, width)
                options = [2 * value + 1] * 2 if name == "Shift" else [height, width]
                options = [2**16] * 2 if name in camera_reference.OPERATIONS else options
                pixel = (center[at] * np.float32(options)).astype(int).tolist()
                other = batch[(start + i + 1 + int(partner[at] * np.float32(count - 1))) % count]
                results[i] = operate(results[i], name, value, fill, pixel, other)
    return results


def replay_in_blocks(images, policy, choices, blocks):
    """Each of that many equal blocks is a batch of its own, from which partners come."""
    drawn = zip(*(np.split(np.asarray(field), blocks) for field in choices[:5]), strict=True)
    each = zip(np.split(np.asarray(images), blocks), drawn, strict=True)
    return np.concatenate([replay(own, policy, its_choices) for own, its_choices in each])


def assert_matches(results, images, policy, choices, fill=128, **part):
    assert_array_equal(results, replay(images, policy, choices, fill, **part), strict=True)
