"""Running any recipe on a preview's images, and making its results fit to be shown."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from aajax import transforms as T
from aajax.errors import InputError, verbatim
from aajax.ops.pixel_format import ValueRange, full_range
from aajax.transforms.calls import parts_in, values_of
from aajax.transforms.color import Normalize

_GROUP = 4  # the images that a mosaic joins. Mixup and CutMix take pairs.


def through_recipe(
    batch: Mapping[str, np.ndarray], recipe: T.Transform, key: jax.Array, bands: int | None
) -> dict[str, np.ndarray]:
    """Returns the recipe's result, with images as floats from 0 to 1.

    The batch is repeated to fill groups of four, and gets labels, so that mixing can work.
    """
    count = len(batch["image"])
    rows = np.arange(math.ceil(count / _GROUP) * _GROUP) % count
    filled = {name: values[rows] for name, values in batch.items()}
    if values_of("num_classes", recipe):
        filled["label"] = np.zeros(len(rows), np.int32)
    own_range = full_range(batch["image"].dtype)
    about: Any = {"bands": bands} if bands else {}
    try:
        low, high = value_range = _range_of(recipe) or own_range
        if value_range != own_range:
            shares = filled["image"].astype(np.float32) / own_range[1]
            filled["image"] = low + (high - low) * shares
        result = T.chain(recipe, value_range=value_range, **about)(filled, key)
    except (TypeError, ValueError) as error:
        raise InputError(f"the recipe cannot take these images: {verbatim(str(error))}") from None
    result = {name: np.asarray(result[name])[:count] for name in batch}
    images = result["image"].astype(np.float32)
    if found := [part for part in parts_in(recipe) if isinstance(part, Normalize)]:
        mean, std = (np.array(each, np.float32) for each in (found[-1].mean, found[-1].std))
        return result | {"image": images * std + mean}
    return result | {"image": (images - np.float32(low)) / np.float32(high - low)}


def _range_of(recipe: T.Transform) -> ValueRange | None:
    """The values of black and white that the recipe expects in its input, if it names them."""
    parts = [part for part in parts_in(recipe) if isinstance(part, T.Transform)]
    before = len(list(itertools.takewhile(lambda part: not isinstance(part, Normalize), parts)))
    return next(filter(None, (part.about.value_range for part in parts[: before + 1])), None)
