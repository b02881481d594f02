"""Batches for training and evaluation, made on the host as uint8, and summaries of their source."""

import functools
import itertools
import math
from collections.abc import Callable, Generator
from contextlib import closing
from random import Random

import numpy as np
from PIL import Image

from aajax.data.crops import CROPS, center_crop
from aajax.data.dataset import Dataset, Examples, Split
from aajax.data.parallel import THREADS_PER_PROCESS, prefetch, thread_map
from aajax.data.pixels import to_array
from aajax.data.splits import subset
from aajax.distributed.devices import CORES
from aajax.errors import InputError

Batches = Generator[Examples, None, None]

STATISTICS_SAMPLE = 1_000
MIN_IMAGES_FOR_PROCESSES = 20_000  # starting them takes seconds
_LEAST_EPOCHS = 20  # for which a training is taken to read its split
_CHUNK = 16  # images in one task for a thread
_ENDLESS = 2**40


def train_batches(
    split: Split,
    batch_size: int,
    *,
    seed: int,
    start_step: int = 0,
    image_size: int | None,
    crop: str,
    shard: tuple[int, int] = (0, 1),
) -> Batches:
    """Endless batches from `start_step` on. A batch depends only on `seed` and its step.

    An epoch is `len(split) // batch_size` steps, in a new order each time. Shard `(i, n)` is
    the i-th of n contiguous slices of each batch. `crop` is a key of `CROPS`; with "none", an
    `image_size` of None keeps the size that the images share.
    """
    if crop not in CROPS or (image_size is None and crop != "none"):
        raise ValueError(f"crop={crop!r}: use one of {list(CROPS)}, and a size unless it is none")
    count, cut_from = len(split), CROPS[crop]

    def indices(step: int) -> np.ndarray:
        epoch, batch = divmod(step, count // batch_size)
        return _epoch_order(seed, epoch, count)[batch * batch_size :][:batch_size]

    def cut(index: int, step: int, slot: int) -> Image.Image:
        if image_size is None:
            return split.open(index)
        image = split.open(index, math.ceil(cut_from.detail * image_size))
        return cut_from.cut(image, image_size, Random(f"{seed} {step} {slot}"))

    steps, slots = range(start_step, _ENDLESS), _slots(batch_size, shard)
    if crop == "none" and _is_ready(split, image_size):
        return _gathered(split, indices, steps, slots)
    return _decoded(split, indices, steps, slots, cut)


def evaluation_batches(
    split: Split,
    batch_size: int,
    *,
    image_size: int | None,
    crop_fraction: float = 1.0,
    shard: tuple[int, int] = (0, 1),
) -> Batches:
    """Every example once, in order, through `center_crop`. Padding has the label -1."""
    count = len(split)

    def indices(step: int) -> np.ndarray:
        batch = np.arange(step * batch_size, (step + 1) * batch_size)
        return np.where(batch < count, batch, -1)

    def cut(index: int, step: int, slot: int) -> Image.Image:
        image = split.open(index)
        return image if image_size is None else center_crop(image, image_size, crop_fraction)

    steps, slots = range(math.ceil(count / batch_size)), _slots(batch_size, shard)
    if crop_fraction == 1 and _is_ready(split, image_size):
        return _gathered(split, indices, steps, slots)
    return _decoded(split, indices, steps, slots, cut)


def fingerprint(dataset: Dataset) -> dict[str, str]:
    """A hash of each split. It decodes nothing, and moving the data does not change it."""
    return {name: split.digest().hex()[:16] for name, split in dataset.splits.items()}


def channel_statistics(split: Split) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation in 0..1, over a fixed sample of equally weighted images.

    A deviation is at least one level, so that it is safe to divide by.
    """
    sample, levels = subset(split, STATISTICS_SAMPLE), np.linspace(0, 1, 256)

    def histogram(index: int) -> np.ndarray:
        image = sample.open(index, detail=256)
        return np.reshape(image.histogram(), (-1, 256)) / (image.width * image.height)

    shares = np.mean(list(thread_map(histogram, range(len(sample)))), axis=0)
    mean = shares @ levels
    variance = np.maximum(shares @ levels**2 - mean**2, levels[1] ** 2)
    return tuple(mean.tolist()), tuple(np.sqrt(variance).tolist())


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    # RandomState keeps its numbers between NumPy releases, so an upgrade cannot upset a resume.
    return np.random.RandomState([seed % 2**32, epoch]).permutation(count)


def _slots(batch_size: int, shard: tuple[int, int]) -> range:
    """The positions in a global batch that belong to a shard."""
    index, count = shard
    if batch_size < 1 or batch_size % count:
        raise InputError(f"--batch-size={batch_size} is not a positive multiple of {count}.")
    return range(batch_size * index // count, batch_size * (index + 1) // count)


def _is_ready(split: Split, size: int | None) -> bool:
    shape = split.store.shape
    return shape is not None and (size is None or shape[:2] == (size, size))


def _labels(split: Split, indices: np.ndarray) -> np.ndarray:
    return np.where(indices < 0, -1, split.labels[indices])


def _gathered(
    split: Split, indices: Callable[[int], np.ndarray], steps: range, slots: range
) -> Batches:
    """Batches that are one copy from an array: faster than handing them to a thread."""
    for step in steps:
        chosen = indices(step)[slots.start : slots.stop]
        yield Examples(split.take(chosen).read().images, _labels(split, chosen))


def _decoded(
    split: Split,
    indices: Callable[[int], np.ndarray],
    steps: range,
    slots: range,
    cut: Callable[[int, int, int], Image.Image],
) -> Batches:
    """Batches made in chunks, so that every core can work while only one batch is in flight."""
    chunks = [slots[start : start + _CHUNK] for start in range(0, len(slots), _CHUNK)]
    per_batch = len(chunks)

    def read_chunk(task: int) -> np.ndarray:
        step, chunk = divmod(task, per_batch)
        chosen = indices(step)
        return np.stack([to_array(cut(chosen[slot], step, slot)) for slot in chunks[chunk]])

    # An array would be copied into every process.
    passes = _LEAST_EPOCHS if steps.stop == _ENDLESS else 1
    large = passes * len(split) >= MIN_IMAGES_FOR_PROCESSES and split.store.shape is None
    processes = math.ceil(CORES / THREADS_PER_PROCESS) if large else 1
    tasks = steps.start * per_batch, steps.stop * per_batch
    with closing(prefetch(read_chunk, *tasks, ahead=per_batch, processes=processes)) as results:
        for step in steps:
            images = np.concatenate(list(itertools.islice(results, per_batch)))
            yield Examples(images, _labels(split, indices(step)[slots.start : slots.stop]))
