"""Every built-in operation on a Pillow image.

`PillowTransform` calls these functions, and an exported module gets a copy of those that it needs.
So they use only Pillow, Python's own library, `pillow_camera.py` and `aajax.policy.ranges`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from aajax.interop.pillow_camera import (
    add_noise,
    convolve_randomly,
    raise_to,
    restain,
    smear,
    through_jpeg,
    turn_hue,
)
from aajax.policy.ranges import float32


class How(NamedTuple):
    place: Any  # of Cutout or Shift: down and across, from 0 to 1. For others it is a seed
    fill: tuple[int, ...]
    interpolation: Image.Resampling
    size: Any = None  # of a warp's result, if it is not that of its input


Form = Callable[[Image.Image, Any, How], Image.Image]

FORMS: dict[str, Form] = {
    "ShearX": lambda image, shear, how: warp(image, (1, shear, 0, 0, 1, 0), how),
    "ShearY": lambda image, shear, how: warp(image, (1, 0, 0, shear, 1, 0), how),
    "TranslateX": lambda image, pixels, how: upright_warp(image, (1, 0, pixels, 0, 1, 0), how),
    "TranslateY": lambda image, pixels, how: upright_warp(image, (1, 0, 0, 0, 1, pixels), how),
    "Rotate": lambda image, degrees, how: rotate(image, degrees, how),
    "AutoContrast": lambda image, *_: ImageOps.autocontrast(image),
    "Invert": lambda image, *_: ImageOps.invert(image),
    "Equalize": lambda image, *_: ImageOps.equalize(image),
    "Solarize": lambda image, threshold, _: ImageOps.solarize(image, threshold),
    "Posterize": lambda image, bits, _: image.point(lambda n: n & (0xFF00 >> bits)),
    "Contrast": lambda image, factor, _: ImageEnhance.Contrast(image).enhance(factor),
    "Color": lambda image, factor, _: ImageEnhance.Color(image).enhance(factor),
    "Brightness": lambda image, factor, _: ImageEnhance.Brightness(image).enhance(factor),
    "Sharpness": lambda image, factor, _: ImageEnhance.Sharpness(image).enhance(factor),
    "Cutout": lambda image, side, how: cutout(image, side, how),
    "Identity": lambda image, *_: image,
    "Temperature": lambda image, change, _: color_cast(image, change, (1, 0, -1)),
    "Tint": lambda image, change, _: color_cast(image, change, (-0.5, 1, -0.5)),
    "FlipX": lambda image, *_: ImageOps.mirror(image),
    "FlipY": lambda image, *_: ImageOps.flip(image),
    "Transpose": lambda x, _, how: framed(x.transpose(Image.Transpose.TRANSPOSE), x, how),
    "Shift": lambda image, reach, how: shift(image, reach, how.place),
    "SolarizeAdd": lambda image, add, _: image.point(lambda n: n + add if n < 128 else n),
    "Desaturate": lambda image, factor, _: ImageEnhance.Color(image).enhance(factor),
    "GaussianBlur": lambda image, radius, _: image.filter(ImageFilter.GaussianBlur(radius)),
    "Hue": lambda image, turn, _: turn_hue(image, turn),
    "Stain": lambda image, sigma, how: restain(image, sigma, seed_at(how.place)),
    "Gamma": lambda image, stops, _: raise_to(image, 2**stops),
    "Noise": lambda image, std, how: add_noise(image, std, seed_at(how.place)),
    "Jpeg": lambda image, quality, _: through_jpeg(image, quality),
    "RandomConvolution": lambda image, mix, how: convolve_randomly(image, mix, seed_at(how.place)),
    "MotionBlur": lambda image, reach, how: smear(image, reach, seed_at(how.place)),
    "Grayscale": lambda image, factor, _: ImageEnhance.Color(image).enhance(factor),
    "Zoom": lambda image, octaves, how: zoom(image, 2**-octaves, how),
    "Rotate90": lambda image, turns, how: framed(image.rotate(90 * turns, expand=True), image, how),
    "ZoomIn": lambda image, octaves, how: zoom(image, 2**-octaves, how),
    "ZoomOut": lambda image, octaves, how: zoom(image, 2**-octaves, how),
}


def run_form(form: Any, image: Image.Image, value: float, how: How, moves: bool) -> Image.Image:
    """Only an operation that moves pixels sees alpha."""
    if moves or image.mode != "RGBA":
        return form(image, value, how)
    colors = form(image.convert("RGB"), value, how)
    return Image.merge("RGBA", (*colors.split(), image.getchannel("A")))


def fill_for(image: Image.Image, fill: tuple[int, ...]) -> tuple[int, ...]:
    if image.mode == "L" and len(set(fill[:3])) > 1:
        raise ValueError(f"a gray image cannot be filled with {fill[:3]}; use convert('RGB')")
    return fill[: len(image.mode)]


def warp(image: Image.Image, matrix: tuple[float, ...], how: How) -> Image.Image:
    """With the matrix (a, b, c, d, e, f), the point (x, y) shows (ax + by + c, dx + ey + f)."""
    if image.mode == "RGBA" and how.interpolation:  # Pillow would weigh the colors by alpha
        bands = zip(image.split(), how.fill, strict=True)
        return Image.merge("RGBA", [warp(b, matrix, how._replace(fill=(f,))) for b, f in bands])
    affine, fill = Image.Transform.AFFINE, fill_for(image, how.fill)
    return image.transform(
        how.size or image.size, affine, matrix, how.interpolation, fillcolor=fill
    )


def upright_warp(image: Image.Image, matrix: tuple[float, ...], how: How) -> Image.Image:
    """For a matrix whose b and d are 0, which is the only kind that Pillow does not round.

    Rounding it to 65536ths picks the same nearest pixels as aajax.
    """
    if how.interpolation:
        return warp(image, matrix, how)
    a, _, c, _, e, f = matrix
    a, c, e, f = (math.floor(65536 * each + 0.5) / 65536 for each in (a, c + a / 2, e, f + e / 2))
    return warp(image, (a, 0, c - a / 2, 0, e, f - e / 2), how)


def rotate(image: Image.Image, degrees: float, how: How) -> Image.Image:
    """Counterclockwise about the center."""
    angle, x, y = -math.radians(degrees % 360), image.width / 2, image.height / 2
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return warp(image, (cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y), how)


def framed(turned: Image.Image, image: Image.Image, how: How) -> Image.Image:
    """Gives the result the image's size. If the sides were swapped, the central square stays."""
    if turned.size == image.size:
        return turned
    result = Image.new(image.mode, image.size, fill_for(image, how.fill))
    margin = int((image.width - image.height) / 2)
    result.paste(turned, (margin, -margin))
    return result


def zoom(image: Image.Image, step: float, how: How) -> Image.Image:
    """Each new pixel is `step` old ones wide. Mirror images surround the image."""
    (width, height), around = image.size, max(math.ceil((step - 1) / 2), 0)
    places = range(-around, around + 1)
    canvas = Image.new(image.mode, (len(places) * width, len(places) * height))
    for row in places:
        for column in places:
            tile = ImageOps.flip(image) if row % 2 else image
            tile = ImageOps.mirror(tile) if column % 2 else tile
            canvas.paste(tile, ((column + around) * width, (row + around) * height))
    left, top = (side * (around + (1 - step) / 2) for side in image.size)
    return upright_warp(canvas, (step, 0, left, 0, step, top), how._replace(size=image.size))


def shift(image: Image.Image, reach: int, place: Any) -> Image.Image:
    """Moves by up to `reach` pixels on each axis. The uncovered edge mirrors the image."""
    down, across = (pick(fraction, 2 * reach + 1) - reach for fraction in place)
    width, height = image.size
    moved = image.crop((across, 0, across + width, height))
    moved.paste(ImageOps.mirror(image), ((width if across > 0 else -width) - across, 0))
    result = moved.crop((0, down, width, down + height))
    result.paste(ImageOps.flip(moved), (0, (height if down > 0 else -height) - down))
    return result


def cutout(image: Image.Image, side: int, how: How) -> Image.Image:
    """Fills a square, which may cross the image's edge."""
    (down, across), image = how.place, image.copy()
    top, left = pick(down, image.height) - side // 2, pick(across, image.width) - side // 2
    image.paste(fill_for(image, how.fill), (left, top, left + side, top + side))
    return image


def color_cast(image: Image.Image, change: float, weights: tuple[float, ...]) -> Image.Image:
    """Multiplies red, green and blue by 1 + change * weight."""
    if image.mode == "L":
        return image
    gains = [1 + change * weight for weight in weights]
    return image.point([min(int(n * gain + 0.5), 255) for gain in gains for n in range(256)])


def seed_at(place: Any) -> int:
    """A random operation takes 16 bits from each of the two fractions."""
    return pick(place[0], 2**16) << 16 | pick(place[1], 2**16)


def pick(fraction: float, options: int) -> int:
    """Turns a fraction from 0 to 1 into an index below `options`, in float32 as aajax does."""
    return min(int(float32(float32(fraction) * options)), options - 1)
