"""The folder pipeline's speed and memory, and what looking for copies adds to a first pass.

    python benchmarks/folder_pipeline.py speed PHOTOS
    python benchmarks/folder_pipeline.py memory PHOTOS
    python benchmarks/folder_pipeline.py copies PHOTOS --images=10000

PHOTOS is any folder with images in it. They are linked over and over into class folders, so they
come from the page cache and the disk is not measured. `speed` compares with torchvision, and
`memory` needs Linux. `copies` writes a different crop of a photo for each file.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from aajax.data import dataset
from aajax.data.batches.stream import (
    channel_statistics,
    evaluation_batches,
    fingerprint,
    train_batches,
)
from aajax.data.decoding import files
from aajax.data.decoding.samples import decode
from aajax.data.load import load_dataset
from aajax.data.sources.listing import find_images
from aajax.data.splits.cuts import hold_out
from aajax.data.splits.manifest import Manifest
from aajax.data.splits.signatures import SIGNATURE
from aajax.distributed.devices import CORES

IMAGE_SIZE = 224
BATCH_SIZE = 64
CLASSES = 100
WARM_UP_STEPS = 6
COPIED_SHARE = 0.05


def link_dataset(photos: Path, root: Path, count: int) -> Path:
    sources = itertools.cycle([Path(entry.path).resolve() for entry in find_images(photos)])
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
        for index, source in enumerate(itertools.islice(sources, count // CLASSES)):
            (root / str(label) / f"{index}{source.suffix}").symlink_to(source)
    return root


def aajax_batches(root: Path) -> Iterator[Any]:
    split = load_dataset(str(root)).train
    return train_batches(split, BATCH_SIZE, seed=0, image_size=IMAGE_SIZE, crop="inception")


def torchvision_batches(root: Path, workers: int) -> Iterator[Any]:
    """The same work as ours: a random resized crop, delivered as uint8."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(IMAGE_SIZE), transforms.PILToTensor()]
    folder = datasets.ImageFolder(root, transforms.Compose(steps))
    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    return iter(DataLoader(folder, BATCH_SIZE, shuffle=True, **options))


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def images_per_second(pipeline: Callable[[], Iterator[Any]], steps: int) -> float:
    batches = pipeline()
    for _ in range(WARM_UP_STEPS):
        next(batches)
    start = time.perf_counter()
    count = sum(len(labels) for _, labels in itertools.islice(batches, steps))
    return count / (time.perf_counter() - start)


def speed(photos: Path, scratch: Path, images: int, steps: int, rounds: int) -> None:
    root = link_dataset(photos, scratch, images)
    pipelines = {"aajax": partial(aajax_batches, root)} | {
        f"torchvision, {workers} workers": partial(torchvision_batches, root, workers)
        for workers in (CORES, 2 * CORES)
    }
    rates: dict[str, list[float]] = {name: [] for name in pipelines}
    # Ours has a process to itself, since DataLoader must not fork while our threads run.
    with new_process() as ours, new_process() as theirs:
        for _, (name, pipeline) in itertools.product(range(rounds), pipelines.items()):
            process = ours if name == "aajax" else theirs
            rates[name].append(process.submit(images_per_second, pipeline, steps).result())
    print(f"Images a second on {CORES} cores: median (range) of {rounds} alternating rounds")
    for name, found in rates.items():
        print(f"  {name:24} {statistics.median(found):6.0f} ({min(found):.0f} to {max(found):.0f})")


def peak_mebibytes(root: Path, steps: int) -> float:
    images_per_second(partial(aajax_batches, root), steps)
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def memory(photos: Path, scratch: Path, images: int, steps: int) -> None:
    print(f"Peak resident memory of a new process that loads the folder and takes {steps} batches")
    for count in (images, 10 * images):
        root = link_dataset(photos, scratch / str(count), count)
        with new_process() as process:
            peak = process.submit(peak_mebibytes, root, steps).result()
        print(f"  {count:9,} images {peak:6.0f} MiB")


def write_crops(photos: Path, root: Path, count: int, side: int, suffix: str) -> None:
    """Writes `count` photos with a longer side of about `side`. A few of them are copies."""
    originals = [files.read_file(entry.path, decode) for entry in find_images(photos)]
    for image in originals:
        image.thumbnail((side + 20, side + 20))
    draws, previous = random.Random(0), None
    for index, image in zip(range(count), itertools.cycle(originals)):
        path = root / str(index % CLASSES) / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if previous and draws.random() < COPIED_SHARE:
            shutil.copyfile(previous, path)
        else:
            left, top, right, bottom = (draws.randrange(20) for _ in range(4))
            image.crop((left, top, image.width - right, image.height - bottom)).save(
                path, quality=85
            )
        previous = path


def first_pass_seconds(root: Path, looks_for_copies: bool) -> float:
    """Returns the CPU seconds of all that `aajax train` does with the data, up to its second epoch.

    Call this in a new process, because it changes aajax.
    """
    # Without worker processes, this process's clock sees all the work.
    dataset.MIN_IMAGES_FOR_PROCESSES = files.MIN_FILES_FOR_PROCESSES = sys.maxsize
    if not looks_for_copies:
        files._MAX_KEPT_THUMBNAILS = 0
        no_copies: dict[str, Any] = {
            "copy_ids": lambda _, rows: rows,
            "signatures": lambda _, rows: np.zeros(len(rows), SIGNATURE),
        }
        mock.patch.multiple(files.FileStore, **no_copies).start()
    start = time.process_time()
    final = hold_out(load_dataset(root), ["validation"])
    train, validation = final.splits.values()
    validation.store.check(validation.rows)
    fingerprint(final), channel_statistics(train), Manifest.of(final)
    batches = train_batches(train, BATCH_SIZE, seed=0, image_size=IMAGE_SIZE, crop="inception")
    deque(itertools.islice(batches, len(train) // BATCH_SIZE), maxlen=0)
    batches.close()
    deque(evaluation_batches(validation, BATCH_SIZE, image_size=IMAGE_SIZE), maxlen=0)
    return time.process_time() - start


def copies(photos: Path, scratch: Path, images: int, side: int, suffix: str, rounds: int) -> None:
    write_crops(photos, scratch, images, side, suffix)
    times = []
    for looks_for_copies in (False, True) * rounds:
        with new_process() as process:
            times.append(process.submit(first_pass_seconds, scratch, looks_for_copies).result())
    without, with_copies = statistics.median(times[::2]), statistics.median(times[1::2])
    mebibytes = sum(path.stat().st_size for path in scratch.glob("*/*")) / 2**20
    print(
        f"{images:,} {suffix} photos of {side} px, {mebibytes:.0f} MiB: a first pass takes "
        f"{without:.1f} CPU seconds, and looking for copies adds {with_copies - without:.1f}, "
        f"or {with_copies / without - 1:.0%}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=["speed", "memory", "copies"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", type=int, default=500)
    parser.add_argument("--suffix", default="jpg")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if flags.measure == "speed":
            speed(flags.photos, Path(scratch), flags.images, flags.steps, flags.rounds)
        elif flags.measure == "copies":
            copies(
                flags.photos, Path(scratch), flags.images, flags.side, flags.suffix, flags.rounds
            )
        else:
            memory(flags.photos, Path(scratch), flags.images, flags.steps)


if __name__ == "__main__":
    main()
