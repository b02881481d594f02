"""What the stored values of a file or an array are like. Every scale is chosen from this."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aajax.data.decoding.markers import is_far, is_missing, is_usual, lone_among

ROUNDING = 0.4 / 255  # how far a float may lie outside its range, as 1.0000001 does outside 0..1

# Traits: what aajax 0.2.0 read in another way. Workdirs store these words, and messages show them.
MISSING_PIXELS = "missing pixels or a lone value"
DEEP_COLORS = "PPM, AVIF or JPEG 2000 files of more than 8 bits"
WIDE_TIFFS = "32-bit TIFF files that are unsigned, or big-endian and compressed"


def white_of(dtype: Any) -> int:
    """Returns the usual value of white. It is 65535 for all integers of more than 8 bits."""
    return 255 if np.dtype(dtype) == np.uint8 else 1 if np.dtype(dtype).kind in "bf" else 65535


class Span(NamedTuple):
    """Some of the values. If they are all equal, `images` says how many images have that value."""

    low: float
    high: float
    total: float
    size: int
    is_whole: bool
    images: int = 0

    @classmethod
    def joined(cls, spans: Iterable["Span"]) -> "Span":
        lows, highs, totals, sizes, wholes, images = zip(*spans, strict=True)
        return cls(min(lows), max(highs), sum(totals), sum(sizes), all(wholes), sum(images))


class Measurement(NamedTuple):
    """A summary of the stored values of one or more images, without those known to be missing.

    Attributes:
        spans: the values. One that may turn out to be lone has a span of its own.
        white: the value of white, as far as the dtype or a file's tags tell.
        is_fixed: whether `white` is certain, as for uint8 and for a TIFF that states 12 bits.
        has_8_bit_levels: whether uint8 can hold the images, with `white` as 255.
        depths: how bright the images are: each number of bits that an image's highest value needs.
        traits: those of the traits above that the images have.
    """

    spans: tuple[Span, ...]
    white: int
    is_fixed: bool = False
    has_8_bit_levels: bool = False
    images: int = 1
    depths: tuple[int, ...] = ()
    traits: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: np.ndarray, no_data: float | None = None) -> "Measurement":
        """Measures one image, or several if there are four axes. `no_data` is a file's tag."""
        images = values.reshape(len(values) if values.ndim == 4 else 1, -1)
        has_missing = bool((missing := is_missing(images, no_data)).any())
        spans = _spans(images[~missing] if has_missing else images.ravel(), images)
        highs = (np.where(missing, 0, images) if has_missing else images).max(axis=1)
        depths = np.unique(np.frexp(highs[highs > 0].astype(float))[1]).tolist()
        traits = (MISSING_PIXELS,) if has_missing else ()
        white = white_of(values.dtype)
        return cls(_merged(spans), white, False, False, len(images), tuple(depths), traits)

    @classmethod
    def joined(cls, parts: Iterable["Measurement"]) -> "Measurement":
        spans, whites, fixed, levels, images, *sets = zip(*parts, strict=True)
        depths, traits = (tuple(sorted(set().union(*each))) for each in sets)
        merged = _merged([span for each in spans for span in each])
        return cls(merged, max(whites), all(fixed), all(levels), sum(images), depths, traits)

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def low(self) -> float:
        return min((span.low for span in self.spans), default=math.inf)

    @property
    def high(self) -> float:
        return max((span.high for span in self.spans), default=-math.inf)

    @property
    def mean(self) -> float:
        return sum(span.total for span in self.spans) / max(self.size, 1)

    @property
    def peak(self) -> float:
        """The largest absolute value."""
        return max(-self.low, self.high, 0)

    @property
    def is_whole(self) -> bool:
        """Whether all values are whole numbers, whatever their dtype."""
        return all(span.is_whole for span in self.spans)

    @property
    def is_fractions(self) -> bool:
        """Whether the values are floats from 0 to 1."""
        return self.fits(1) and not self.is_whole

    @property
    def has_missing(self) -> bool:
        return MISSING_PIXELS in self.traits

    def fits(self, white: float) -> bool:
        return self.low >= -ROUNDING * white and self.high <= (1 + ROUNDING) * white

    def lone_values(self, limits: Sequence[float] = ()) -> dict[float, int]:
        """Returns each value that is far from the others and from `limits`, and its `images`."""
        if self.fits(255 if self.is_whole else 1):  # ordinary images
            return {}
        singles = {span.low: span for span in self.spans if span.low == span.high}
        if 0 in singles and 2 * singles[0].size > self.size and not limits:
            del singles[0]  # the background of sparse images
        others = [end for span in self.spans for end in span[:2] if end not in singles]
        return {value: singles[value].images for value in lone_among(singles, others, limits)}

    def without(self, lone: Collection[float]) -> "Measurement":
        spans = tuple(span for span in self.spans if span.low not in lone)
        if spans == self.spans:
            return self
        return self._replace(spans=spans, traits=tuple(sorted({*self.traits, MISSING_PIXELS})))

    def describe(self) -> str:
        return f"values from {self.low:.6g} to {self.high:.6g}"


def _spans(known: np.ndarray, images: np.ndarray) -> list[Span]:
    """Takes the usual markers and one more value off each end. The rest is the last span."""
    spans = []
    for extreme in (np.min, np.max):
        while known.size:
            stored, before = extreme(known), known.size
            known, value = known[known != stored], float(stored)
            size, count = before - known.size, int((images == stored).any(axis=1).sum())
            spans.append(Span(value, value, value * size, size, value.is_integer(), count))
            if not is_usual(value):
                break
    if not known.size:
        return spans
    is_whole = known.dtype.kind != "f" or bool((known == np.rint(known)).all())
    ends, total = (float(known.min()), float(known.max())), float(known.sum(dtype=np.float64))
    return [*spans, Span(*ends, total, known.size, is_whole, len(images))]


def _merged(spans: Sequence[Span]) -> tuple[Span, ...]:
    """Joins the spans, except for single values that are far from the rest."""
    wide = [span for span in spans if span.low < span.high]
    low, high = Span.joined(wide)[:2] if wide else (0, 0)
    groups = defaultdict(list)
    for span in spans:
        is_apart = span.low == span.high and (not wide or is_far(span.low, low, high))
        groups[span.low if is_apart else None].append(span)
    return tuple(map(Span.joined, groups.values()))


# Stands for every 8-bit image. Their range is fixed, so their values need not be measured.
ANY_8_BIT_IMAGE = Measurement((Span(0, 255, 0, 1, True),), 255, True, True)
