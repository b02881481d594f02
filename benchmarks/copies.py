"""How many near copies are missed, and how many different images are taken for copies.

    python benchmarks/copies.py FOLDER [--small]

FOLDER holds datasets, each an .npz file or a folder of images. The demo digits and some drawn
images are added. With ImageHash installed, its pHash is scored in the same way.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from aajax.data.dataset import Split, Store, spread
from aajax.data.decoding.files import read_file
from aajax.data.decoding.samples import decode
from aajax.data.load import load_dataset
from aajax.data.sources.listing import find_images
from aajax.data.splits.near_copies import Pairs
from aajax.data.splits.signatures import Thumbnail

COPIED = 200  # images of each set
GROUP_LIMIT = 32
DRAWN = 500
PHASH_BITS = 4  # the most different bits for a match


def encode(image: Image.Image, kind: str = "BMP", **options: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def halved(image: Image.Image) -> Image.Image:
    return image.resize((max(image.width // 2, 1), max(image.height // 2, 1)))


CHANGES: dict[str, Callable[[Image.Image], bytes]] = {
    "JPEG 85": lambda image: encode(image, "JPEG", quality=85),
    "JPEG 60": lambda image: encode(image, "JPEG", quality=60),
    "WebP": lambda image: encode(image, "WEBP"),
    "halved": lambda image: encode(halved(image)),
    "halved JPEG": lambda image: encode(halved(image), "JPEG"),
}


class Encoded(Store):
    is_small = False

    def __init__(self, contents: list[bytes]):
        self.contents = contents

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        return decode(io.BytesIO(self.contents[row]), detail)

    def thumbnail(self, row: int) -> Thumbnail:
        if self.is_small:
            return Thumbnail.of(self.open(row))
        return Thumbnail.of_jpeg(io.BytesIO(self.contents[row])) or super().thumbnail(row)

    def digest(self, rows: np.ndarray) -> bytes:
        raise NotImplementedError


def signatures(contents: list[bytes]) -> np.ndarray:
    return Encoded(contents).signatures(np.arange(len(contents)))


def images_of(splits: dict[str, Split]) -> list[bytes]:
    images = (split.open(index) for split in splits.values() for index in range(len(split)))
    return [encode(image) for image in images if isinstance(image, Image.Image)]


def drawn(photo: Image.Image) -> Iterator[tuple[str, list[bytes]]]:
    """Sets of different images that are very much alike."""
    random = np.random.RandomState(0)

    def noisy(image: Image.Image, deviation: float) -> Image.Image:
        noise = random.normal(0, deviation, (image.height, image.width, 3))
        return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))

    def disc(side: int) -> Image.Image:
        image = Image.new("RGB", (side, side), "gray")
        middle = tuple(random.uniform(0.3, 0.7, 2) * side)
        ImageDraw.Draw(image).circle(middle, random.uniform(0.1, 0.25) * side, "white")
        return image

    def marked(side: int) -> Image.Image:
        image, (x, y) = photo.resize((side, side)), random.randint(0, side - 3, 2)
        image.paste("red", (x, y, x + 3, y + 3))
        return image

    kinds: dict[str, Callable[[], bytes]] = {
        "discs, 128 px": lambda: encode(disc(128)),
        "discs in noise, 32 px": lambda: encode(noisy(disc(32), 10)),
        "discs in noise, 64 px JPEG": lambda: encode(noisy(disc(64), 10), "JPEG", quality=90),
        "gray in noise": lambda: encode(noisy(Image.new("RGB", (64, 64), "gray"), 2), "JPEG"),
        "one photo, a mark of 3 px": lambda: encode(marked(128)),
        "one photo, a mark and noise": lambda: encode(noisy(marked(128), 4), "JPEG", quality=90),
    }
    for name, draw in kinds.items():
        yield name, [draw() for _ in range(DRAWN)]


def datasets(folder: Path) -> Iterator[tuple[str, list[bytes]]]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".npz":
            yield path.stem, images_of(load_dataset(path).splits)
        elif path.is_dir():
            files = [Path(entry.path) for entry in find_images(path)]
            yield path.name, [file.read_bytes() for file in files if "masks" not in file.parts]
    digits = load_dataset("demo").splits
    yield "demo", images_of(digits)
    yield from drawn(read_file(next(find_images(folder)).path, decode))


def matched(groups: np.ndarray) -> int:
    """Returns how many images are in the group of an earlier one."""
    return len(groups) - len(np.unique(groups))


def phash_errors(images: list[Image.Image], originals: np.ndarray) -> str:
    """Returns the share of halved images that are found, and the number of false matches."""
    try:
        from imagehash import phash
    except ImportError:
        return ""

    def hashes(images: list[Image.Image]) -> np.ndarray:
        return np.array([int(str(phash(image)), 16) for image in images], np.uint64)

    own, copies = hashes(images), hashes([halved(images[row]) for row in originals])
    found = np.mean(np.bitwise_count(own[originals] ^ copies) <= PHASH_BITS)
    false = sum(
        (np.bitwise_count(own[:at] ^ own[at]) <= PHASH_BITS).any() for at in range(len(own))
    )
    return f"{found:.0%}, {false}"


def errors(contents: list[bytes]) -> list[object]:
    by_pixels = {decode(io.BytesIO(each)).tobytes(): each for each in contents}
    contents = list(by_pixels.values())
    images = [decode(io.BytesIO(each)) for each in contents]
    own, originals = signatures(contents), spread(np.arange(len(contents)), COPIED)
    pairs = Pairs.among(own)
    alike = pairs.look_alikes(GROUP_LIMIT)
    row: list[object] = [
        len(own),
        matched(pairs.copies()),
        matched(alike),
        np.bincount(alike).max(),
    ]
    for change in CHANGES.values():
        copies = signatures([change(images[index]) for index in originals])
        pairs = Pairs.among(np.concatenate([own, copies]))
        kinds = pairs.copies(), pairs.look_alikes(GROUP_LIMIT)
        certain, close = (groups[originals] == groups[len(own) :] for groups in kinds)
        row.append(f"{certain.mean():.0%} ({np.mean(certain | close):.0%})")
    return [*row, phash_errors(images, originals)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="decode JPEGs as a small folder does")
    flags = parser.parse_args()
    Encoded.is_small = flags.small
    print("For each change: the share found as copies (and that kept on one side of a cut).")
    columns = "Set", "Images", "Copies", "Look-alikes", "Largest group", *CHANGES, "pHash"
    print("", *columns, "", sep=" | ")
    for name, contents in datasets(flags.folder):
        print("", name, *errors(contents), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
