"""The parts of an exported module. They import only Pillow and Python's own library.

`pillow_module.py` copies those that a policy needs, and writes the names that are only declared
here. A function `name__case` takes the place of `name` in that case. aajax calls none of them.
"""

# ruff: noqa: F821
import math
import random
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from PIL import Image, ImageMath, ImageOps

SUB_POLICIES: list[list[tuple[str, float, int]]]
DRAWS: int
WEIGHTS: list[float]
MAGNITUDE_STD: float
MAGNITUDE_MAX: int
LAST_BIN: int
UNIFORM: list[str]
CHAINS: int
DEPTHS: tuple[int, int]
ALPHA: float
FILL: tuple[int, int, int, int]
INTERPOLATION: Image.Resampling
MOVES_ALPHA: list[str]
operate: Callable[..., Image.Image]


class Step(NamedTuple):
    """One operation that was drawn."""

    name: str
    magnitude: int
    sign: int = 1
    place: Any = (0.5, 0.5)  # of Cutout or Shift: down and across, from 0 to 1


class Mixture(NamedTuple):
    """AugMix's draw: chains of steps, the weight of each, and the weight of their mix."""

    chains: list[list[Step]]
    weights: list[float]
    share: float


def transform(image: Image.Image) -> Image.Image:
    """Applies the policy to a Pillow image in mode L, RGB or RGBA, with a new random draw."""
    return apply(image, draw())


def draw(rng: Any = random) -> list[Step]:
    """Makes the draw for one image. A PyTorch DataLoader seeds `random` for each worker."""
    return draw_steps(draw_sub_policies(rng), rng)


def draw__augmix(rng: Any = random) -> Mixture:
    """Makes the draw for one image. A PyTorch DataLoader seeds `random` for each worker."""
    drawn, starts = draw_sub_policies(rng), range(0, DRAWS, DRAWS // CHAINS)
    chains = [draw_steps(drawn[start : start + rng.randint(*DEPTHS)], rng) for start in starts]
    return Mixture(chains, dirichlet(CHAINS, rng), dirichlet(2, rng)[0])


def from_choices(choices: Any, index: int) -> list[Step]:
    """Returns the draw that `aajax.draw` made for the image at this index of its batch."""
    return read_steps(choices, index, range(DRAWS))


def from_choices__augmix(choices: Any, index: int) -> Mixture:
    """Returns the draw that `aajax.draw` made for the image at this index of its batch."""
    depth, (*weights, share) = DRAWS // CHAINS, map(float, choices.mixing[index])
    turns = [range(start, start + depth) for start in range(0, DRAWS, depth)]
    return Mixture([read_steps(choices, index, each) for each in turns], weights, share)


def apply(image: Image.Image, steps: list[Step]) -> Image.Image:
    """Applies a given draw. The image is not modified."""
    return run_steps(image, steps)


def apply__augmix(image: Image.Image, mixture: Mixture) -> Image.Image:
    """Applies a given draw. The image is not modified."""
    results = [run_steps(image, steps).split() for steps in mixture.chains]
    bands = [weighted_sum(each, mixture.weights) for each in zip(*results, strict=True)]
    return Image.blend(image, Image.merge(image.mode, bands), mixture.share)


def draw_sub_policies(rng: Any) -> list:
    return rng.choices(SUB_POLICIES, k=DRAWS)


def draw_sub_policies__weighted(rng: Any) -> list:
    """By weight and without replacement: the first to arrive in a race."""
    arrivals = sorted(range(len(WEIGHTS)), key=lambda index: rng.expovariate(WEIGHTS[index]))
    return [SUB_POLICIES[index] for index in arrivals[:DRAWS]]


def draw_steps(sub_policies: list, rng: Any) -> list[Step]:
    return [
        Step(name, magnitude, rng.choice((1, -1)), (rng.random(), rng.random()))
        for sub_policy in sub_policies
        for name, probability, magnitude in sub_policy
        if rng.random() < probability
    ]


def draw_steps__varied(sub_policies: list, rng: Any) -> list[Step]:
    return [
        Step(name, vary(name, magnitude, rng), rng.choice((1, -1)), (rng.random(), rng.random()))
        for sub_policy in sub_policies
        for name, probability, magnitude in sub_policy
        if rng.random() < probability
    ]


def vary(name: str, magnitude: int, rng: Any) -> int:
    varied = rng.normalvariate(magnitude, MAGNITUDE_STD)
    if name in UNIFORM:
        varied = min(varied, LAST_BIN) * rng.random()
    return round(min(max(varied, 0), MAGNITUDE_MAX))


def dirichlet(count: int, rng: Any) -> list[float]:
    """Uses logarithms of Gamma variates, which a small ALPHA cannot round to zero."""
    logs = [math.log(rng.gammavariate(ALPHA + 1, 1)) - rng.expovariate(ALPHA) for _ in range(count)]
    sizes = [math.exp(each - max(logs)) for each in logs]
    return [size / sum(sizes) for size in sizes]


def read_steps(choices: Any, index: int, turns: range) -> list[Step]:
    steps = []
    for turn in turns:
        for slot, (name, _, m) in enumerate(SUB_POLICIES[int(choices.sub_policy[index][turn])]):
            if choices.magnitude is not None:
                m = int(choices.magnitude[index][turn][slot])
            if choices.fired[index][turn][slot]:
                place = tuple(map(float, choices.centre[index][turn][slot]))
                steps.append(Step(name, m, int(choices.sign[index][turn][slot]), place))
    return steps


def run_steps(image: Image.Image, steps: list[Step]) -> Image.Image:
    if not isinstance(image, Image.Image):
        raise TypeError(f"expected a Pillow image, got {type(image).__name__}")
    if image.mode not in ("L", "RGB", "RGBA"):
        raise ValueError(f"expected mode L, RGB or RGBA, got {image.mode}; use convert('RGB')")
    for step in steps:
        if image.mode == "RGBA" and step.name not in MOVES_ALPHA:
            colors = operate(image.convert("RGB"), *step)
            image = Image.merge("RGBA", (*colors.split(), image.getchannel("A")))
        else:
            image = operate(image, *step)
    return image


def weighted_sum(bands: tuple[Image.Image, ...], weights: list[float]) -> Image.Image:
    total = Image.new("F", bands[0].size)
    for band, weight in zip(bands, weights, strict=True):
        terms: dict[str, Any] = {"total": total, "band": band.convert("F"), "weight": float(weight)}
        total = ImageMath.lambda_eval(lambda x: x["total"] + x["band"] * x["weight"], **terms)
    return total.convert("L")


def fill_for(image: Image.Image) -> tuple[int, ...]:
    if image.mode == "L" and len(set(FILL[:3])) > 1:
        raise ValueError(f"a gray image cannot be filled with {FILL[:3]}; use convert('RGB')")
    return FILL[: len(image.mode)]


def warp(image: Image.Image, *matrix: float) -> Image.Image:
    """With the matrix (a, b, c, d, e, f), the point (x, y) shows (ax + by + c, dx + ey + f)."""
    return image.transform(image.size, Image.Transform.AFFINE, matrix, fillcolor=fill_for(image))


def warp__interpolated(image: Image.Image, *matrix: float) -> Image.Image:
    """With the matrix (a, b, c, d, e, f), the point (x, y) shows (ax + by + c, dx + ey + f)."""

    def resample(part: Image.Image, fill: Any) -> Image.Image:
        affine = Image.Transform.AFFINE
        return part.transform(part.size, affine, matrix, INTERPOLATION, fillcolor=fill)

    if image.mode == "RGBA":  # band by band, because Pillow would weigh the colors by alpha
        return Image.merge("RGBA", list(map(resample, image.split(), FILL)))
    return resample(image, fill_for(image))


def translate(image: Image.Image, across: float, down: float) -> Image.Image:
    across, down = (math.floor(65536 * each + 0.5) / 65536 for each in (across, down))
    return warp(image, 1, 0, across, 0, 1, down)  # rounded as Pillow rounds other warps


def translate__interpolated(image: Image.Image, across: float, down: float) -> Image.Image:
    return warp(image, 1, 0, across, 0, 1, down)


def rotate(image: Image.Image, degrees: float) -> Image.Image:
    """Counterclockwise about the center."""
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    x, y = image.width / 2, image.height / 2
    return warp(image, cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y)


def transpose(image: Image.Image) -> Image.Image:
    if image.height != image.width:
        raise ValueError(f"Transpose needs square images, got {image.height}x{image.width}")
    return image.transpose(Image.Transpose.TRANSPOSE)


def shift(image: Image.Image, reach: int, place: Any) -> Image.Image:
    """Moves by up to `reach` pixels on each axis. The uncovered edge mirrors the image."""
    down, across = (pick(fraction, 2 * reach + 1) - reach for fraction in place)
    width, height = image.size
    moved = image.crop((across, 0, across + width, height))
    moved.paste(ImageOps.mirror(image), ((width if across > 0 else -width) - across, 0))
    result = moved.crop((0, down, width, down + height))
    result.paste(ImageOps.flip(moved), (0, (height if down > 0 else -height) - down))
    return result


def cutout(image: Image.Image, side: int, place: Any) -> Image.Image:
    """Fills a square, which may cross the image's edge."""
    top, left = pick(place[0], image.height) - side // 2, pick(place[1], image.width) - side // 2
    image = image.copy()
    image.paste(fill_for(image), (left, top, left + side, top + side))
    return image


def posterize(image: Image.Image, bits: int) -> Image.Image:
    return image.point(lambda level: level & (0xFF00 >> bits))


def solarize_add(image: Image.Image, amount: int) -> Image.Image:
    return image.point(lambda level: min(level + amount, 255) if level < 128 else level)


def color_cast(image: Image.Image, change: float, weights: tuple[float, ...]) -> Image.Image:
    """Multiplies red, green and blue by 1 + change * weight."""
    if image.mode == "L":
        return image
    gains = [1 + change * weight for weight in weights]
    return image.point([min(int(n * gain + 0.5), 255) for gain in gains for n in range(256)])


def linspace(end: float, index: int, count: int) -> float:
    """One of `count` even steps from 0 to `end`, rounded as `torch.linspace` rounds it."""
    end = float32(end)
    step = float32(end / (count - 1))
    return float32(step * index if index < count // 2 else end - step * (count - 1 - index))


def pick(fraction: float, options: int) -> int:
    """Turns a fraction from 0 to 1 into an index below `options`."""
    return min(int(float32(float32(fraction) * options)), options - 1)


def float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]
