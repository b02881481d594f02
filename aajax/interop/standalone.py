"""Drawing from a policy and applying the draw, with Pillow alone.

The settings are only declared here. `pillow_module.py` gives them one policy's values, in a copy of
this module for `PillowTransform`, or in the text of an exported module. A function `name__case`
takes the place of `name` for a policy of that case.
"""

# ruff: noqa: F821
import math
import random
from typing import Any, NamedTuple

from PIL import Image, ImageMath

from aajax.interop.pillow_forms import FORMS, How, run_form
from aajax.policy.ranges import Range

SUB_POLICIES: list[list[tuple[str, float, int]]]
DRAWS: int
WEIGHTS: list[float]
MAGNITUDE_STD: float
MAGNITUDE_MAX: int
LAST_BIN: int
UNIFORM: list[str]
CHAINS: int
RANDOM_DEPTH: bool
ALPHA: float
FILL: tuple[int, int, int, int]
INTERPOLATION: Image.Resampling
MOVES_ALPHA: list[str]
RANGES: dict[str, tuple[Range, int]]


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
    depths = [rng.randint(1, starts.step) if RANDOM_DEPTH else starts.step for _ in starts]
    chains = [draw_steps(drawn[at : at + n], rng) for at, n in zip(starts, depths, strict=True)]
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
    """Draws by weight, without replacement: those with the least exponential variates."""
    arrivals = sorted(range(len(WEIGHTS)), key=lambda index: rng.expovariate(WEIGHTS[index]))
    return [SUB_POLICIES[index] for index in arrivals[:DRAWS]]


def draw_steps(sub_policies: list, rng: Any) -> list[Step]:
    entries = (entry for sub_policy in sub_policies for entry in sub_policy)
    return [draw_step(name, m, rng) for name, chance, m in entries if rng.random() < chance]


def draw_step(name: str, magnitude: int, rng: Any) -> Step:
    return Step(name, magnitude, place=(rng.random(), rng.random()), sign=rng.choice((1, -1)))


def draw_step__varied(name: str, magnitude: int, rng: Any) -> Step:
    place, sign = (rng.random(), rng.random()), rng.choice((1, -1))
    varied = rng.gauss(magnitude, MAGNITUDE_STD) if MAGNITUDE_STD else magnitude
    if name in UNIFORM:
        varied = min(varied, LAST_BIN) * rng.random()
    return Step(name, round(min(max(varied, 0), MAGNITUDE_MAX)), sign, place)


def dirichlet(count: int, rng: Any) -> list[float]:
    """Uses logarithms, because a Gamma variate of a small ALPHA often rounds to zero."""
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
        advice = "put this transform before the one that makes a tensor or an array"
        raise TypeError(f"expected a Pillow image, got {type(image).__name__}; {advice}")
    if image.mode not in ("L", "RGB", "RGBA"):
        raise ValueError(f"expected mode L, RGB or RGBA, got {image.mode}; use convert('RGB')")
    for name, magnitude, sign, place in steps:
        values, end = RANGES.get(name, (Range(0), 1))
        value = values.value(magnitude, end, sign, image.height, image.width)
        how = How(place, FILL, INTERPOLATION)
        image = run_form(FORMS[name], image, value, how, name in MOVES_ALPHA)
    return image


def weighted_sum(bands: tuple[Image.Image, ...], weights: list[float]) -> Image.Image:
    total = Image.new("F", bands[0].size)
    for band, weight in zip(bands, weights, strict=True):
        terms: dict[str, Any] = {"total": total, "band": band.convert("F"), "weight": float(weight)}
        total = ImageMath.lambda_eval(lambda x: x["total"] + x["band"] * x["weight"], **terms)
    return total.convert("L")
