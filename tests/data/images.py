"""Small image files for tests."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image


def noise(seed, height=8, width=8):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3)).astype(np.uint8)


def encode(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


NOISE = Image.fromarray(noise(0, 48, 64))
PNG, JPEG = encode(NOISE), encode(NOISE, "JPEG")


def write(root, *names, content=PNG):
    """Writes the same content under every name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return str(root)


def write_noise(root, seeds, name="{label}/{seed:03}.png", kind="PNG", side=8, **options):
    """Writes a different image for each seed. Its class is the seed's parity."""
    for seed in seeds:
        content = encode(noise(seed, side, side), kind, **options)
        write(root, name.format(label=seed % 2, seed=seed), content=content)
    return str(root)


def pictures(split):
    """The pixels of each image, in a form that can be compared and put in a set."""
    return [split.image(index).tobytes() for index in range(len(split))]


def png_chunk(kind, content):
    checksum = struct.pack(">I", zlib.crc32(kind + content))
    return struct.pack(">I", len(content)) + kind + content + checksum


def tiff(width, height, bits, pixels, **tags):
    """An uncompressed TIFF, written without Pillow. `t262=0` sets tag 262 to 0."""
    entries = {256: width, 257: height, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: height}
    entries |= {279: len(pixels)} | {int(name[1:]): value for name, value in tags.items()}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, entries[tag], 0) for tag in sorted(entries))
    directory = struct.pack("<H", len(entries)) + table + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory


def twelve_bit_tiff(values):
    packed = int("".join(f"{value:012b}" for value in values.flat), 2).to_bytes(
        values.size * 3 // 2
    )
    return tiff(*values.shape[::-1], 12, packed)


def deep_png(values):
    """A 16-bit PNG with one to four channels, written without Pillow and with the Sub filter."""
    height, width, channels = values.shape
    rows = values.astype(">u2").view(np.uint8).reshape(height, -1)
    filtered = rows - np.pad(rows, ((0, 0), (2 * channels, 0)))[:, : rows.shape[1]]
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    content = zlib.compress(np.pad(filtered, ((0, 0), (1, 0)), constant_values=1).tobytes())
    chunks = png_chunk(b"IHDR", header), png_chunk(b"IDAT", content), png_chunk(b"IEND", b"")
    return PNG[:8] + b"".join(chunks)


def banded_tiff(values, photometric="minisblack", planarconfig="contig", **options):
    values = np.moveaxis(values, 2, 0) if planarconfig == "separate" else values
    file = io.BytesIO()
    tifffile.imwrite(file, values, photometric=photometric, planarconfig=planarconfig, **options)
    return file.getvalue()
