"""Checking the arguments of `search`, `compare` and `train`, and naming a user's own code."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import flax.linen as nn
import numpy as np

from aajax.checks import checked_count, invalid, is_number
from aajax.data.dataset import Dataset
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.load import load_dataset
from aajax.data.options import DataOptions
from aajax.data.sources.paper import NAMES as PAPER_NAMES
from aajax.data.sources.paper import dummy_dataset
from aajax.options import declared_options

Arguments = dict[str, Any]  # those that the user gave, by name

MAX_COUNT = 10**6

_COUNTS = (
    *("samples", "samples_per_update", "train_size", "child_epochs", "num_processes"),
    *("epochs", "batch_size", "group_size", "micro_batch"),
)
_WHOLE_NUMBERS = dict.fromkeys(_COUNTS, (1, MAX_COUNT)) | {
    "bands": (1, 65535),
    "children_per_device": (1, 256),
    "cutout": (0, 4096),
    "draws": (1, 500),
    "image_size": (1, 4096),
    "pad": (0, 256),
    "process_id": (0, MAX_COUNT),
    "seed": (0, 2**31 - 1),
    "seeds": (1, 1000),
    "verdict_seeds": (0, 1000),
}
_RATES = ("learning_rate", "child_learning_rate", "weight_decay")
_FRACTIONS = ("erase", "label_smoothing")
_ALPHAS = ("mixup", "cutmix")
_SWITCHES = (
    *("flip", "skip_unreadable", "with_validation", "simulate", "compile_only"),
    *("multi_label", "balance"),
)
_TEXTS = ("file_column", "group_column", "split_column", "label_separator", "policy_interpolation")
_CUSTOM = "custom "


def check_arguments(arguments: Mapping[str, Any], **choices: Collection[str]) -> Arguments:
    """The arguments that are not None, with numbers as Python's own and a budget in seconds.

    `choices` lists the allowed names for arguments that are names.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, allowed in choices.items():
        if isinstance(value := given.get(name), str) and value not in allowed:
            raise invalid(name, f"one of {', '.join(allowed)}", value)
    return {name: _checked(name, value) for name, value in given.items()}


def dataset_for(arguments: Arguments, scale: PixelScale | None = None) -> Dataset:
    """Loads `data`. To compile for one of the paper's datasets, its sizes are enough."""
    data: Any = arguments.get("data")
    if arguments.get("compile_only") and isinstance(data, str) and data in PAPER_NAMES:
        return dummy_dataset(data)
    names = (name for name, _ in declared_options(DataOptions))
    return load_dataset(data, scale=scale, **{n: arguments[n] for n in names if n in arguments})


def dataset_as_stored(
    dataset: Dataset, arguments: Arguments, scale: PixelScale, bands: int | None
) -> Dataset:
    """Loads `dataset` again if a stored run, with this scale and bands, got less from it."""
    is_files = dataset.train.store.shape is None
    if is_files and dataset.bands and not (bands or arguments.get("bands")):
        return dataset_for({**arguments, "bands": 3}, scale)
    return dataset_for(arguments, scale) if scale == EIGHT_BITS != dataset.scale else dataset


def seconds_in(budget: object) -> float:
    """From a number of seconds, or from text such as "90s", "10m" or "1.5h"."""
    if is_number(budget) and 0 < budget < 1e100:  # type: ignore[operator]
        return float(budget)  # type: ignore[arg-type]
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)", str(budget).strip().lower())
    if not match or not float(match[1]):
        raise invalid("budget", "a time such as 90s, 10m or 1.5h", budget)
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][0]]


def name_of(code: object) -> str:
    """What a stored config calls a user's module, function or object. A name stays as it is."""
    if isinstance(code, str):
        return code
    name = getattr(code, "__name__", type(code).__name__)
    if isinstance(code, nn.Module):
        fields = re.sub(r" at 0x\w+", "", repr(code))
        name += f" ({hashlib.sha256(fields.encode()).hexdigest()[:6]})"
    return _CUSTOM + name


def is_custom(name: object) -> bool:
    """Whether a setting stands for a user's own code."""
    return isinstance(name, str) and name.startswith(_CUSTOM)


def _checked(name: str, value: Any) -> Any:
    if name in _WHOLE_NUMBERS:
        return checked_count(name, value, *_WHOLE_NUMBERS[name])
    if name in _RATES:
        if not (is_number(value) and 0 <= value < 1e100):
            raise invalid(name, "a number of 0 or more", value)
        return float(value)
    if name in _FRACTIONS:
        if not (is_number(value) and 0 <= value <= 1):
            raise invalid(name, "a number from 0 to 1", value)
        return float(value)
    if name in _ALPHAS:
        if not (is_number(value) and (value == 0 or 1e-3 <= value <= 1e6)):
            raise invalid(name, "an alpha from 0.001 to 1,000,000, or 0 for none", value)
        return float(value)
    if name in _SWITCHES:
        if not isinstance(value, bool | np.bool_):
            raise invalid(name, "True or False", value)
        return bool(value)
    if name in _TEXTS and not _is_text(value):
        raise invalid(name, "text that is not empty", value)
    if name == "label_column" and not _is_text(value):
        if not (isinstance(value, list | tuple) and value and all(map(_is_text, value))):
            raise invalid(name, "a column's name or a list of names", value)
        return tuple(value)
    if name in ("arch", "child_arch") and not isinstance(value, str | nn.Module):
        raise invalid(name, "a name or an instance of a Flax Linen module", value)
    if name == "weights" and not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        raise invalid(name, "a Hugging Face name or a path", value)
    if name == "reward" and not isinstance(value, str) and not callable(value):
        raise invalid(name, "a name or a function", value)
    if name in ("operations", "exclude") and isinstance(value, str):
        raise invalid(name, "a list of names", value)
    return seconds_in(value) if name == "budget" else value


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)
