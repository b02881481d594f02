"""Flags that several commands share, and the types of their values."""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from aajax.data.dataset import Dataset
from aajax.data.load import NAMES, load_dataset
from aajax.data.sources import paper
from aajax.data.sources.paper import dummy_dataset
from aajax.errors import InputError
from aajax.files import as_path
from aajax.policy.load import POLICY_NAMES
from aajax.policy.scales import SCALES
from aajax.train.progress import Progress

Settings = TypeVar("Settings", bound=Any)


def whole_number(least: int, most: int = 10**6) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {least} to {most:,}, got {text!r}"
            )
        return int(text)

    return parse


def rate(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of 0 or more, got {text!r}")
    return float(text)


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)", text.strip().lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a time such as 90s, 10m or 1.5h, got {text!r}")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2][0]]


def path(text: str) -> Path:
    try:
        return as_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error) from None


def local_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"{text} is not a local path; mount the bucket to use it")
    return as_path(text)


def add_data_flags(
    parser: argparse.ArgumentParser, default: str | None, repeated: bool = False
) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "--dataset",
        action="append" if repeated else "store",
        default=default,
        required=default is None,
        help=f"an .npz file, a folder of images, tfds:NAME, or one of {', '.join(NAMES)}"
        + ("; give it once for each" if repeated else ""),
    )
    add("--data-dir", type=local_path, help="where tensorflow-datasets keeps its data")
    add("--skip-unreadable", action="store_true", help="leave out unreadable files of a folder")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("baseline preprocessing").add_argument
    add("--image-size", type=whole_number(1, 4096), metavar="N", help="make images N pixels square")
    add("--flip", action=argparse.BooleanOptionalAction, help="mirror half of the images")
    add(
        "--pad", type=whole_number(0, 256), metavar="N", help="pad by N pixels, then crop at random"
    )
    add("--cutout", type=whole_number(0, 4096), metavar="N", help="cover a square of N pixels")
    add = parser.add_argument_group("run").add_argument
    add("--workdir", type=path, help="the run's folder (default: under runs/); a run there resumes")
    add("--seed", type=whole_number(0, 2**31 - 1), metavar="N", help="default: 0")


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help=f"a file, or {', '.join(POLICY_NAMES)}")
    parser.add_argument("--scale", choices=SCALES, help="read the magnitudes on this scale")


def add_seeds_flag(parser: argparse.ArgumentParser) -> None:
    names, count = ("--seeds", "--verdict-seeds"), whole_number(1, 1000)
    parser.add_argument(*names, type=count, metavar="N", help="children a policy; default: 4")


def overridden(settings: Settings, **values: Any) -> Settings:
    """`settings` with the values of those flags that were given."""
    return replace(settings, **{name: value for name, value in values.items() if value is not None})


def run_flags(flags: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in ("image_size", "flip", "pad", "cutout", "seed")}


def dataset_from(
    flags: argparse.Namespace, progress: Progress, outline: bool = False, source: str | None = None
) -> Dataset:
    """With `outline`, only sizes matter, and those of the paper's datasets need no files."""
    source = source or flags.dataset
    if outline and source in paper.NAMES:
        return dummy_dataset(source)
    dataset = load_dataset(source, flags.data_dir, flags.skip_unreadable)
    if dataset.skipped:
        progress.say(f"Skipped {len(dataset.skipped):,} unreadable, such as {dataset.skipped[0]}")
    return dataset
