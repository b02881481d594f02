"""The Pillow forms of the operations for cameras and stains, for `FORMS` in `pillow_forms.py`.

An exported module gets a copy of the functions that it needs, so this file has no constants. A
*band* is one channel as an operand of ImageMath, which computes in int32 or float32.
"""

import io
import math
import struct
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageMath, ImageStat


def compute_band(function: Callable[..., Any], *sources: Image.Image) -> Image.Image:
    """Calls a function of bands. Its result is rounded, halves to even, and clipped to 8 bits."""

    def rounded(given: dict[str, Any]) -> Any:
        result = given["float"](function(*(given[name] for name in named)))
        return given["convert"](result + 1.5 * 2**23 - 1.5 * 2**23, "L")

    named: dict[str, Any] = {f"band{index}": source for index, source in enumerate(sources)}
    return ImageMath.lambda_eval(rounded, **named)


def hashed_word(seed: int, counter: Any) -> Any:
    """The low 32 bits are a word of aajax's random sequence. `counter` is a number or a band."""
    bits = counter * -0x61C88647 + ((seed ^ 2**31) - 2**31)
    bits = (bits ^ (bits >> 16) & 0xFFFF) * 0x7FEB352D
    bits = (bits ^ (bits >> 15) & 0x1FFFF) * -0x7B935975
    return bits ^ (bits >> 16) & 0xFFFF


def hashed_normal(seed: int, counter: Any) -> Any:
    """A whole number from a normal distribution whose standard deviation is 5973."""
    bits = hashed_word(seed, counter)
    total = sum((bits >> start) & 255 for start in (0, 8, 16, 24)) - 510
    return total * (total * total + 1_264_362) >> 15


def add_noise(image: Image.Image, std: float, seed: int) -> Image.Image:
    levels, gain = image.tobytes(), round(std * round(255 * 2**20 / 5973))
    counters = struct.pack(f"{len(levels)}i", *range(len(levels)))
    noisy = compute_band(
        lambda level, counter: level + (hashed_normal(seed, counter) * gain + 2**19 >> 20),
        Image.frombytes("L", (len(levels), 1), levels),
        Image.frombytes("I", (len(levels), 1), counters),
    )
    return Image.frombytes(image.mode, image.size, noisy.tobytes())


def raise_to(image: Image.Image, exponent: float) -> Image.Image:
    return image.point(lambda level: round(255 * (level / 255) ** exponent))


def through_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
    return Image.open(file).copy()


def turn_hue(image: Image.Image, turn: float) -> Image.Image:
    """Pillow's mode HSV would round the hue and the saturation to 8 bits first."""

    def lesser(one: Any, other: Any) -> Any:
        return (one + other - abs(one - other)) / 2

    def channel(sides: int) -> Image.Image:
        def turned(red: Any, green: Any, blue: Any) -> Any:
            low, high = lesser(lesser(red, green), blue), -lesser(lesser(-red, -green), -blue)
            chroma, from_red = high - low, (high - red) + (green - low) + (blue - low)
            distance = abs(from_red * (1 - 2 * (green < blue)) + (6 * turn - sides) * chroma)
            distance = lesser(distance, abs(distance - 6 * chroma))
            return -lesser(-lesser(high + chroma - distance, high), -low)

        return compute_band(turned, *(band.convert("F") for band in image.split()))

    return image if image.mode == "L" else Image.merge("RGB", [channel(n) for n in (0, 2, -2)])


def restain(image: Image.Image, sigma: float, seed: int) -> Image.Image:
    """The amount s of hematoxylin, of eosin and of DAB becomes alpha * s + beta."""
    stains = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)
    amounts = (  # of each stain, in a unit of density in red, green and blue
        (1.8779827, -0.0659081, -0.6019074),
        (-1.0076787, 1.1347304, -0.4804142),
        (-0.5561158, -0.1355218, 1.5735881),
    )
    changes = [sigma * ((hashed_word(seed, n) >> 8 & 0xFFFFFF) / 2**23 - 1) for n in range(6)]
    table = [-math.log((level + 1) / 256) for level in range(256)]
    densities = [band.point(table, "F") for band in image.convert("RGB").split()]

    def channel(index: int) -> Image.Image:
        def stained(*bands: Any) -> Any:
            density = bands[index]
            for stain, row, gain, offset in zip(
                stains, amounts, changes, changes[3:], strict=False
            ):
                amount = sum(share * band for share, band in zip(row, bands, strict=True))
                density = density + stain[index] * (gain * amount + offset)
            return 256 * math.e**-density - 1

        return compute_band(stained, *densities)

    return Image.merge("RGB", [channel(index) for index in range(3)]).convert(image.mode)


def with_margin(image: Image.Image, margin: int) -> Image.Image:
    """Mirrors the image at its edges, which are not repeated."""
    for _ in range(2):
        (width, height), period = image.size, max(2 * image.width - 2, 1)
        wider = image.crop((-margin, 0, width + margin, height))
        for x in (*range(-margin, 0), *range(width, width + margin)):
            source = min(x % period, -x % period)
            wider.paste(image.crop((source, 0, source + 1, height)), (x + margin, 0))
        image = wider.transpose(Image.Transpose.TRANSPOSE)
    return image


def weigh_neighbors(image: Image.Image, kernels: list[dict], offsets: list[float]) -> Image.Image:
    """Each channel's kernel gives a weight to some (pixels down, pixels across, channel)."""
    margin = max(abs(each) for y, x, _ in kernels[0] for each in (y, x))
    bands, (width, height) = with_margin(image, margin).split(), image.size
    neighbors = {
        (y, x, c): bands[c].crop((margin + x, margin + y, margin + x + width, margin + y + height))
        for kernel in kernels
        for y, x, c in kernel
    }

    def channel(kernel: dict, offset: float) -> Image.Image:
        def total(*values: Any) -> Any:
            return sum(w * each for w, each in zip(kernel.values(), values, strict=True)) + offset

        return compute_band(total, *(neighbors[place].convert("F") for place in kernel))

    return Image.merge(image.mode, list(map(channel, kernels, offsets)))


def smear(image: Image.Image, reach: int, seed: int) -> Image.Image:
    angle, steps = math.pi * (seed >> 8) / 2**24, range(-reach, reach + 1)
    line = [(round(-n * math.sin(angle)), round(n * math.cos(angle))) for n in steps]
    channels = range(len(image.mode))
    kernels = [{(*at, c): line.count(at) / len(line) for at in line} for c in channels]
    return weigh_neighbors(image, kernels, [0] * len(kernels))


def convolve_randomly(image: Image.Image, mix: float, seed: int) -> Image.Image:
    """The weights are the central ones of a 7x7 kernel, in 1024ths."""
    reach, count = seed >> 30, len(image.mode)
    gain = round(mix / (2 * reach + 1) * 2**26 / 5973 / math.sqrt(count))
    steps = range(-reach, reach + 1)
    places = [(y, x, source) for y in steps for x in steps for source in range(count)]

    def weight(y: int, x: int, source: int, index: int) -> float:
        counter = (((y + 3) * 7 + x + 3) * count + source) * count + index
        own = round(1024 * (1 - mix)) if (y, x, source) == (0, 0, index) else 0
        return (own + (hashed_normal(seed, counter) * gain + 2**15 >> 16)) / 1024

    kernels = [{at: weight(*at, index) for at in places} for index in range(count)]
    mean = int(ImageStat.Stat(image.convert("L")).mean[0] + 0.5)
    return weigh_neighbors(image, kernels, [mean * (1 - sum(k.values())) for k in kernels])
