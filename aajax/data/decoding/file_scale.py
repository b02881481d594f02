"""One scale for a set of image files, of which some or all have more than 8 bits."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aajax.data.decoding.samples import Samples
from aajax.data.decoding.scale import EIGHT_BITS, Extent, PixelScale
from aajax.errors import InputError

# With a smaller share of deep files, as among photos from the web, a dataset stays 8-bit.
MIN_DEEP_SHARE = 0.01


class Depth(NamedTuple):
    """What the scale needs to know of a file with more than 8 bits."""

    extent: Extent
    white: int | None  # as in `Samples`
    usual_white: int
    has_only_8_bit_levels: bool

    @classmethod
    def of(cls, samples: object) -> "Depth | None":
        """Returns None for an 8-bit image."""
        if not isinstance(samples, Samples) or samples.values.dtype == np.uint8:
            return None
        levels = samples.has_only_8_bit_levels()
        return cls(samples.extent, samples.white, samples.usual_white, levels)


def scale_of_files(depths: Mapping[str, Depth], count: int) -> PixelScale:
    """Returns the scale for `count` files, from the deep ones among them by their names."""
    if all(depth.has_only_8_bit_levels for depth in depths.values()):
        return EIGHT_BITS
    unstated = {name: depth for name, depth in depths.items() if not depth.white}
    integers = [name for name, depth in unstated.items() if depth.usual_white > 1]
    fractions = [name for name, depth in unstated.items() if depth.extent.is_fractions]
    if integers and fractions:
        raise InputError(
            f"{fractions[0]} has floats from 0 to 1 and {integers[0]} has integers, so they cannot "
            "share one scale. Save all files in one of the two ways."
        )
    whites = [depth.white for depth in depths.values() if depth.white]
    if unstated:
        scale = Extent.joined(depth.extent for depth in unstated.values()).scale()
    else:
        scale = PixelScale("uint16", (0.0, float(max(whites))))
    scale = replace(scale, has_stated_ranges=len(unstated) < count)
    if len(depths) < MIN_DEEP_SHARE * count:
        is_usual = all(scale.limits == (0, depth.usual_white) for depth in unstated.values())
        return EIGHT_BITS if is_usual else replace(scale, dtype="uint8")
    # Files that state their own range must keep their levels too.
    needs_more = scale.dtype == "uint8" and whites
    return replace(scale, dtype="uint16") if needs_more else scale


def require_fit(names: Iterable[str], depths: Mapping[str, Depth], scale: PixelScale) -> None:
    """Refuses files that were clearly saved on another scale than a model's.

    `names` are those of all files, and `depths` has the deep ones among them.
    """
    unstated = {name: depth.extent for name, depth in depths.items() if not depth.white}
    if unstated and scale.limits and (fault := scale.misfit(Extent.joined(unstated.values()))):
        raise InputError(f"{next(iter(unstated))} and the files like it have {fault}.")
    if fault := scale.misfit_of_stated():
        for name in (name for name in names if name not in unstated):
            raise InputError(f"{name} has {fault}.")
