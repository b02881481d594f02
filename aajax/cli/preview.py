"""`aajax preview`: draw what a policy's sub-policies do to some images."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.crops import center_crop
from aajax.data.pixels import UnreadableImageError, decode, to_array
from aajax.errors import InputError
from aajax.files import write_atomically
from aajax.policy.load import load_policy

TO_SAVE_MEMORY = "lower --image-size"

COLUMNS = 5  # by default, as in the paper
LARGEST = 224  # pixels a side, by default
MAX_ROWS = 30
MAX_COLUMNS = 30


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_policy_flags(parser)
    add, number = parser.add_argument, shared.whole_number
    add("images", type=shared.local_path, nargs="+", metavar="IMAGE")
    add("--out", type=shared.path, default="preview.png", help="default: preview.png")
    add(
        "--sub-policies",
        type=lambda text: [number(0)(each.strip()) for each in text.split(",")],
        metavar="0,3,7",
        help=f"as `aajax show` numbers them; default: {COLUMNS}, spread over the policy",
    )
    add("--draws", type=number(1), metavar="N", help="rows an image; default: 3 for a lone image")
    add("--image-size", type=number(1, 1024), metavar="N", help="make images N pixels square")
    add("--seed", type=number(0, 2**31 - 1), default=0, metavar="N", help="default: 0")


def run(flags: argparse.Namespace, console: Console) -> None:
    from aajax.report.preview import preview  # matplotlib is slow to import

    policy = load_policy(flags.policy, flags.scale)
    count = len(policy.sub_policies)
    spread = np.linspace(0, count - 1, min(count, COLUMNS), dtype=int).tolist()
    numbers = flags.sub_policies or spread
    draws = flags.draws or (3 if len(flags.images) == 1 else 1)
    if max(numbers) >= count:
        raise InputError(f"there is no sub-policy {max(numbers)}; they are 0 to {count - 1}")
    if (rows := draws * len(flags.images)) > MAX_ROWS or len(numbers) > MAX_COLUMNS:
        raise InputError(
            f"a preview has at most {MAX_ROWS} rows (images times --draws) and {MAX_COLUMNS} "
            f"sub-policies, got {rows} and {len(numbers)}"
        )
    if flags.out.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, got {flags.out}")
    if Path(flags.out).resolve() in map(Path.resolve, flags.images):
        raise InputError(f"{flags.out} is one of the images; give another --out")
    images = _as_batch(list(map(_read, flags.images)), flags.image_size)
    write_atomically(flags.out, preview(policy, images.repeat(draws, axis=0), numbers, flags.seed))
    console.say(f"The preview is {flags.out}")


def _read(path: Path) -> Image.Image:
    with path.open("rb") as file:
        try:
            return decode(file, detail=1024)
        except UnreadableImageError as error:
            raise InputError(f"cannot read the image {path}: {error}") from None


def _as_batch(images: list[Image.Image], size: int | None) -> np.ndarray:
    """Small images of one size stay as they are, and others become squares."""
    sizes = {image.size for image in images}
    if size or len(sizes) > 1 or max(images[0].size) > LARGEST:
        size = size or min(LARGEST, max(map(min, sizes)))
        images = [center_crop(image, size) for image in images]
    return np.stack(list(map(to_array, images)))
