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
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from aajax.data.batches import stream
from aajax.data.batches.stream import train_batches
from aajax.data.decoding import files
from aajax.data.decoding.samples import decode
from aajax.data.load import load_dataset
from aajax.data.sources.listing import find_images
from aajax.data.splits.cuts import hold_out
from aajax.data.splits.manifest import Manifest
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
    dataset = datasets.ImageFolder(root, transforms.Compose(steps))
    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    return iter(DataLoader(dataset, BATCH_SIZE, shuffle=True, **options))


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


def write_crops(photos: Path, root: Path, count: int, side: int) -> None:
    """Writes `count` JPEGs with a longer side of about `side`. A few of them are copies."""
    originals = [files.read_file(entry.path, decode) for entry in find_images(photos)]
    for image in originals:
        image.thumbnail((side + 20, side + 20))
    draws, previous = random.Random(0), None
    for index, image in zip(range(count), itertools.cycle(originals)):
        path = root / str(index % CLASSES) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if previous and draws.random() < COPIED_SHARE:
            shutil.copyfile(previous, path)
        else:
            left, top, right, bottom = (draws.randrange(20) for _ in range(4))
            image.crop((left, top, image.width - right, image.height - bottom)).save(
                path, quality=85
            )
        previous = path


def first_pass_seconds(root: Path) -> tuple[float, float, float]:
    """Returns the CPU seconds of loading plus one epoch, of finding copies, and of the manifest."""
    hashing = []

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        """A small folder's pixels are hashed while it loads. That counts as finding copies."""
        start = time.thread_time()
        result = function(*arguments)
        hashing.append(time.thread_time() - start)
        return result

    names = "to_array", "hash_pixels", "hash_bytes", "hash_file"
    patches: dict[str, Any] = {name: partial(timed, getattr(files, name)) for name in names}
    start = time.process_time()
    with mock.patch.multiple(files, **patches):
        dataset = load_dataset(root)
    loaded = time.process_time()
    final = hold_out(dataset, ["validation"])
    searched = time.process_time()
    Manifest.of(final)
    recorded = time.process_time()
    split = dataset.train
    batches = train_batches(split, BATCH_SIZE, seed=0, image_size=IMAGE_SIZE, crop="inception")
    for _ in range(len(split) // BATCH_SIZE):
        next(batches)
    batches.close()
    first_pass = loaded - start + time.process_time() - recorded
    return first_pass - sum(hashing), searched - loaded + sum(hashing), recorded - searched


def copies(photos: Path, scratch: Path, images: int) -> None:
    stream.MIN_IMAGES_FOR_PROCESSES = sys.maxsize  # so that this process's clock sees all the work
    print("CPU seconds. A first pass is loading the folder and decoding one epoch.")
    for side, count in itertools.product((500, 224), (images // 4, images)):
        write_crops(photos, scratch / "photos", count, side)
        first_pass, search, manifest = first_pass_seconds(scratch / "photos")
        mebibytes = sum(path.stat().st_size for path in scratch.glob("photos/*/*")) / 2**20
        print(
            f"  {count:7,} photos of {side} px, {mebibytes:4.0f} MiB: "
            f"first pass {first_pass:5.1f}, "
            f"copies {search:.2f} ({search / first_pass:.1%}), manifest {manifest:.2f}"
        )
        shutil.rmtree(scratch / "photos")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=["speed", "memory", "copies"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if flags.measure == "speed":
            speed(flags.photos, Path(scratch), flags.images, flags.steps, flags.rounds)
        elif flags.measure == "copies":
            copies(flags.photos, Path(scratch), flags.images)
        else:
            memory(flags.photos, Path(scratch), flags.images, flags.steps)


if __name__ == "__main__":
    main()
