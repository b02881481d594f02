"""Times a whole ImageNet recipe, up to a normalized float batch, beside other libraries.

python benchmarks/recipe.py PHOTOS [--cores 2] [--jpeg] [--peers PY] [--contenders NAME ...]
    [--rounds N]

PHOTOS is any folder with images in it. They are decoded beforehand and made --photo-size pixels
square. With --jpeg they are read from their files, which are linked over and over, so that they
come from the page cache and the disk is not measured. It needs Linux.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import recipe_contenders
from contenders import Job
from folder_pipeline import link_dataset
from race import Entrant, add_race_flags, print_results, race
from recipe_contenders import BATCH_SIZE, BATCHES_A_CALL, CONTENDERS, POLICY

from aajax.data.batches.crops import center_crop
from aajax.data.decoding.files import read_file
from aajax.data.decoding.samples import decode
from aajax.data.sources.listing import find_images

LINKED_FILES = 10_000
TURN_SECONDS = 1.0  # long, because loaders deliver their batches in bursts
OURS = ("aajax", "aajax-reusing")
READ_FILES = (*OURS, "timm")


def decoded(photos: Path, count: int, side: int) -> np.ndarray:
    paths = [entry.path for entry in itertools.islice(find_images(photos), count)]
    images = np.array([center_crop(read_file(path, decode), side) for path in paths])
    return images[np.arange(count) % len(images)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--photo-size", type=int, default=256, help="default: 256")
    parser.add_argument("--cores", type=int, default=1, help="and as many workers or threads")
    parser.add_argument("--jpeg", action="store_true", help="read the files: aajax and timm only")
    add_race_flags(parser, list(CONTENDERS), rounds=5)
    flags = parser.parse_args()
    pythons = dict.fromkeys(CONTENDERS, flags.peers) | dict.fromkeys(OURS, sys.executable)
    entrants = {
        name: Entrant(recipe_contenders.__file__, name, pythons[name], flags.cores)
        for name in flags.contenders
        if pythons[name] and (name in READ_FILES or not flags.jpeg)
    }
    images = decoded(flags.photos, BATCHES_A_CALL * BATCH_SIZE, flags.photo_size)
    with tempfile.TemporaryDirectory() as scratch:
        files = str(link_dataset(flags.photos, Path(scratch), LINKED_FILES)) if flags.jpeg else ""
        results = race(Job(images, POLICY, [], files), entrants, flags.rounds, TURN_SECONDS)
    source = "JPEG files" if flags.jpeg else f"decoded photos of {flags.photo_size} px"
    title = f"The whole recipe from {source}, in batches of {BATCH_SIZE}, on {flags.cores} core(s)"
    print_results(title, results, [name for name in CONTENDERS if name not in OURS])


if __name__ == "__main__":
    main()
