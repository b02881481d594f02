"""The loader: batches made on the host, and a dataset's fingerprint and statistics."""

import functools
import itertools
import math
from collections.abc import Callable, Generator
from contextlib import closing
from random import Random

import numpy as np
from PIL import Image

from aajax.data.batches.balance import balanced_order
from aajax.data.batches.crops import CROPS, CenterCrop
from aajax.data.dataset import Dataset, Examples, Split
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.parallel import prefetch, thread_map
from aajax.data.decoding.picture import Picture, to_array
from aajax.data.splits.cuts import subset
from aajax.errors import InputError

Batches = Generator[Examples, None, None]

STATISTICS_SAMPLE = 1_000
_ASSUMED_EPOCHS = 20  # of a training run, to decide whether processes are worth starting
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
    balance: bool = False,
    whole_from: float | None = None,
) -> Batches:
    """Yields endless batches from `start_step` on. A batch depends only on `seed` and its step.

    An epoch is `len(split) // batch_size` steps, in a new order each time. Shard `(i, n)` is
    the i-th of n contiguous slices of each batch. `crop` is a key of `CROPS`; with "none", an
    `image_size` of None keeps the size that the images share. With `balance`, an epoch has the
    same length, but draws all classes equally often. `whole_from` is as in `CenterCrop`.
    """
    if crop not in CROPS or (image_size is None and crop != "none"):
        raise ValueError(f"crop={crop!r}: use one of {list(CROPS)}, and a size unless it is none")
    indices = functools.partial(_shuffled_indices, split, balance, batch_size, seed)
    cut = functools.partial(_cut_for_training, split, image_size, crop, whole_from, seed)
    steps, slots = range(start_step, _ENDLESS), _slots(batch_size, shard)
    if crop == "none" and _is_ready(split, image_size):
        return _gathered(split, indices, steps, slots)
    return _decoded(split, indices, steps, slots, cut)


def evaluation_batches(
    split: Split,
    batch_size: int,
    *,
    image_size: int | None,
    crop: CenterCrop = CenterCrop(),  # noqa: B008
    shard: tuple[int, int] = (0, 1),
) -> Batches:
    """Yields every example once, in order, through `crop`. Padding has the label -1."""
    indices = functools.partial(_ordered_indices, len(split), batch_size)
    cut = functools.partial(_cut_for_evaluation, split, image_size, crop)
    slots, steps = _slots(batch_size, shard), range(math.ceil(len(split) / batch_size))
    if crop.fraction == 1 and _is_ready(split, image_size):
        return _gathered(split, indices, steps, slots)
    return _decoded(split, indices, steps, slots, cut)


def fingerprint(dataset: Dataset) -> dict[str, str]:
    """Returns a hash of each split. It decodes nothing, and moving the data does not change it."""
    return {name: split.digest().hex()[:16] for name, split in dataset.splits.items()}


def channel_statistics(split: Split) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns each channel's mean and standard deviation, for pixels in 0..1.

    They come from a fixed sample, in which every image has the same weight. A deviation is never
    zero, so it is safe to divide by.
    """
    sample, levels = subset(split, STATISTICS_SAMPLE), np.linspace(0, 1, 256)
    if not isinstance(sample.open(0, detail=256), Image.Image):
        return _deep_statistics(sample)

    def histogram(index: int) -> np.ndarray:
        image = sample.open(index, detail=256)
        assert isinstance(image, Image.Image)
        return np.reshape(image.histogram(), (-1, 256)) / (image.width * image.height)

    shares = np.mean(list(thread_map(histogram, range(len(sample)))), axis=0)
    mean = shares @ levels
    variance = np.maximum(shares @ levels**2 - mean**2, levels[1] ** 2)
    return tuple(mean.tolist()), tuple(np.sqrt(variance).tolist())


def _deep_statistics(sample: Split) -> tuple[tuple[float, ...], tuple[float, ...]]:
    def moments(index: int) -> np.ndarray:
        pixels = to_array(sample.open(index, detail=256))
        values = pixels.reshape(-1, pixels.shape[2]) / np.float64(white_of(pixels.dtype))
        return np.stack([values.mean(axis=0), np.square(values).mean(axis=0)])

    mean, squares = np.mean(list(thread_map(moments, range(len(sample)))), axis=0)
    std = np.sqrt(np.maximum(squares - mean**2, 0))
    # A channel that is constant in the sample may not be so in other images.
    return tuple(mean.tolist()), tuple(np.where(std < 2**-20, 1 / 255, std).tolist())


def _shuffled_indices(
    split: Split, balance: bool, batch_size: int, seed: int, step: int
) -> np.ndarray:
    epoch, batch = divmod(step, len(split) // batch_size)
    return _epoch_order(seed, epoch, len(split), split if balance else None)[batch * batch_size :][
        :batch_size
    ]


def _ordered_indices(count: int, batch_size: int, step: int) -> np.ndarray:
    batch = np.arange(step * batch_size, (step + 1) * batch_size)
    return np.where(batch < count, batch, -1)


def _cut_for_training(
    split: Split,
    size: int | None,
    crop: str,
    whole_from: float | None,
    seed: int,
    index: int,
    step: int,
    slot: int,
) -> Picture:
    if size is None:
        return split.open(index)
    image = split.open(index, math.ceil(CROPS[crop].detail * size))
    return CROPS[crop].cut_square(image, size, Random(f"{seed} {step} {slot}"), whole_from)


def _cut_for_evaluation(
    split: Split, size: int | None, crop: CenterCrop, index: int, step: int, slot: int
) -> Picture:
    image = split.open(index)
    return image if size is None else crop(image, size)


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int, balanced: Split | None) -> np.ndarray:
    # RandomState keeps its numbers between NumPy releases, so a resumed run keeps its order.
    random = np.random.RandomState([seed % 2**32, epoch])
    return balanced_order(balanced.labels, random) if balanced else random.permutation(count)


def _slots(batch_size: int, shard: tuple[int, int]) -> range:
    """Returns the positions in a global batch that belong to a shard."""
    index, count = shard
    if batch_size < 1 or batch_size % count:
        raise InputError(f"`batch_size={batch_size}` is not a positive multiple of {count}.")
    return range(batch_size * index // count, batch_size * (index + 1) // count)


def _is_ready(split: Split, size: int | None) -> bool:
    shape = split.store.shape
    return shape is not None and (size is None or shape[:2] == (size, size))


def _labels(split: Split, indices: np.ndarray) -> np.ndarray:
    labels = split.labels[indices]
    labels[indices < 0] = -1
    return labels


def _gathered(
    split: Split, indices: Callable[[int], np.ndarray], steps: range, slots: range
) -> Batches:
    """Copies each batch from an array. That is faster than handing it to a thread."""
    for step in steps:
        chosen = indices(step)[slots.start : slots.stop]
        yield Examples(split.take(chosen).read().images, _labels(split, chosen))


def _decoded(
    split: Split,
    indices: Callable[[int], np.ndarray],
    steps: range,
    slots: range,
    cut: Callable[[int, int, int], Picture],
) -> Batches:
    """Decodes each batch in chunks, so that all cores are busy with only one batch in memory."""
    chunks = [slots[start : start + _CHUNK] for start in range(0, len(slots), _CHUNK)]
    per_batch = len(chunks)
    read_chunk = functools.partial(_read_chunk, indices, chunks, cut)
    passes = _ASSUMED_EPOCHS if steps.stop == _ENDLESS else 1
    processes = split.store.processes_for(passes * len(split))
    tasks = steps.start * per_batch, steps.stop * per_batch
    with closing(prefetch(read_chunk, *tasks, ahead=per_batch, processes=processes)) as results:
        for step in steps:
            images = np.concatenate(list(itertools.islice(results, per_batch)))
            yield Examples(images, _labels(split, indices(step)[slots.start : slots.stop]))


def _read_chunk(
    indices: Callable[[int], np.ndarray],
    chunks: list[range],
    cut: Callable[[int, int, int], Picture],
    task: int,
) -> np.ndarray:
    step, chunk = divmod(task, len(chunks))
    chosen = indices(step)
    return np.stack([to_array(cut(chosen[slot], step, slot)) for slot in chunks[chunk]])
