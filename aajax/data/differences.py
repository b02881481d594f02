"""How target photos differ from training photos, in plain words.

It compares a few measures that a person can check by looking. They play no part in a search.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from aajax.data.decoding.measurement import white_of

FEWEST_PHOTOS = 10

_MOST_PHOTOS = 300
_MOST_SAID = 4  # differences
# The share of all pairs of a target and a training photo that differ in the same direction. It is
# 0.5 for no difference, and these two are about 0.5 and 0.8 standard deviations.
_CLEAR, _LARGE = 0.64, 0.72
_SURE = 3.9  # standard errors. By chance, one of the measures gets there once in 1,000 times.
_TINY = 1e-4  # of white. It keeps the logarithms of a blank photo finite.


class _Measure(NamedTuple):
    """Its value for one photo, the least change that one can see, and the words for a change."""

    value: float
    visible: float
    lower: str
    higher: str
    check: float = 0.0  # another way to measure it, which must not change in the other direction


def describe_differences(training: np.ndarray, target: np.ndarray, bands: int | None) -> str:
    """Returns a sentence on the differences that are clear and sure, the largest first.

    Both are NHWC arrays that were resized in the same way. `bands` is as in `Dataset`.
    """
    if min(len(training), len(target)) < FEWEST_PHOTOS or min(target.shape[1:3]) < 3:
        return "There are too few photos, or too few pixels, to say how the target photos differ."
    old, new = (_measured(images, bands) for images in (training, target))
    found = sorted(filter(None, map(_difference, old, new)), reverse=True)
    if not found:
        return (
            "No simple difference was found between the target photos and the training photos, "
            "in light, color, sharpness or patterns. They may differ in other ways."
        )
    phrases = [phrase.split(" ", 1) for _, phrase in found[:_MOST_SAID]]
    clauses = [
        f"{verb} {_listed(words)}"
        for verb in ("are", "have")
        if (words := [rest for first, rest in phrases if first == verb])
    ]
    return f"Compared with the training photos, the target photos {', and '.join(clauses)}."


def _difference(old: Sequence[_Measure], new: Sequence[_Measure]) -> tuple[float, str] | None:
    """Returns the size of a difference and its words, if it passes Mann and Whitney's test."""
    before, after = (np.array([each.value for each in measures]) for measures in (old, new))
    change = np.median(after) - np.median(before)
    if change * (np.median([x.check for x in new]) - np.median([x.check for x in old])) < 0:
        return None
    share = 0.5 + np.sign(change) * np.sign(after[:, None] - before).mean() / 2
    error = np.sqrt((len(old) + len(new) + 1) / (12 * len(old) * len(new)))
    if share < max(_CLEAR, 0.5 + _SURE * error) or abs(change) < old[0].visible:
        return None
    words = old[0].higher if change > 0 else old[0].lower
    return share, words if share >= _LARGE else words.replace(" ", " somewhat ", 1)


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _measured(images: np.ndarray, bands: int | None) -> list[tuple[_Measure, ...]]:
    """Returns each measure's results for an evenly spaced sample of the images."""
    rows = np.linspace(0, len(images) - 1, min(len(images), _MOST_PHOTOS)).astype(int)
    white, channels = np.float32(white_of(images.dtype)), bands or 3  # Alpha is left out.
    each = (_measures(images[row, ..., :channels] / white, has_color=not bands) for row in rows)
    return list(zip(*each, strict=True))


def _measures(image: np.ndarray, has_color: bool) -> Iterator[_Measure]:
    """Most are ratios, so that a darker photo does not also count as flatter or blurrier."""

    def ratio(first: float, second: float = 1.0) -> float:
        return float(np.log((first + _TINY) / (second + _TINY)))

    gray = image.mean(axis=2)
    light, spread = gray.mean(), gray.std()
    yield _Measure(ratio(light), 0.1, "are darker", "are brighter")
    yield _Measure(ratio(spread, light), 0.15, "have less contrast", "have more contrast", spread)
    if has_color and image.shape[2] == 3:
        red, green, blue = means = image.mean(axis=(0, 1))
        # A cast is taken out first, or a tinted photo would also count as more colorful.
        color = np.ptp(image / (means + _TINY), axis=2).mean()
        yield _Measure(float(color), 0.03, "are less colorful", "are more colorful")
        yield _Measure(ratio(blue, red), 0.05, "are warmer in color", "are cooler in color")
        yield _Measure(ratio(green, (red + blue) / 2), 0.03, "are less green", "are greener")

    # Each band holds the detail between two blurs, from the finest to the coarsest.
    blurs = [gray, *(gaussian_filter(gray, sigma) for sigma in (0.7, 1.4, 2.8))]
    finest, fine, middle = np.diff(blurs, axis=0)
    yield _Measure(ratio(finest.std(), fine.std()), 0.1, "are blurrier", "are sharper or noisier")
    turns = sum(np.diff(middle > 0, axis=axis).mean() for axis in (0, 1))  # from dark to light
    yield _Measure(ratio(turns), 0.04, "have larger patterns", "have finer patterns")
    down, across = np.gradient(gray)
    flat = np.mean(np.hypot(down, across) <= 0.02 * spread)
    yield _Measure(float(flat), 0.05, "have fewer flat areas", "have more flat areas")
    lean = ratio(across.std(), down.std())
    yield _Measure(lean, 0.1, "have more horizontal edges", "have more vertical edges")
