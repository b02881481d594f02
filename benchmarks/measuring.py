"""What the benchmarks have in common: one core, a batch of real images, and timing in turns."""

import os
import statistics
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from contenders import Run, seconds_a_call

from aajax.data.batches.stream import evaluation_batches
from aajax.data.load import load_dataset

ROUNDS = 15

Name = TypeVar("Name")


def keep_to_one_core() -> None:
    """Call it before XLA sizes its thread pool. Processes started later keep to the same core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def batch_of(dataset: str, count: int, image_size: int | None = None) -> np.ndarray:
    """The first training images, repeated if there are too few."""
    split = load_dataset(dataset).train
    split = split.take(np.arange(count) % len(split))
    return next(evaluation_batches(split, count, image_size=image_size)).images


def medians(runs: Mapping[Name, Run], rounds: int = ROUNDS) -> dict[Name, float]:
    """Seconds a call, after a first one. They take turns, so that a busy moment costs all alike."""
    for run in runs.values():
        run()
    turns = [[seconds_a_call(run) for run in runs.values()] for _ in range(rounds)]
    return dict(zip(runs, map(statistics.median, zip(*turns, strict=True)), strict=True))
