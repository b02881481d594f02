"""Every input gives a result or one InputError.

The number of examples comes from the hypothesis profile.
"""

import contextlib
import hashlib
import io
import os
import struct
import tempfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import decode
from aajax.data.load import load_dataset
from aajax.data.sources.records import TFRecords, locate_tfrecords
from aajax.data.splits.cuts import hold_out
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError
from tests.data.images import encode, noise, pictures, twelve_bit_tiff

IMAGES, LABELS = np.stack([noise(seed, 2, 2) for seed in range(12)]), np.arange(12) % 2


def assert_is_plain_text(text):
    assert not {"Cc", "Cs"} & set(map(unicodedata.category, text))


@contextlib.contextmanager
def scratch_folder():
    """Yields a new folder, and accepts an InputError if it is one printable line."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        except InputError as error:
            refusal = str(error)
        else:
            return
    assert_is_plain_text(refusal)
    assert len(refusal) < 4000


@st.composite
def damaged(draw, content):
    """`content` with a few bytes changed, added or removed."""
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        new = draw(st.binary(max_size=4))
        content[start : start + draw(st.sampled_from([len(new)] * 4 + [0, 7, 10**6]))] = new
    return bytes(content)


def assert_is_usable(dataset):
    assert_is_plain_text("".join(dataset.class_names + dataset.notes))
    assert dataset.splits
    for split in dataset.splits.values():
        assert 0 <= split.labels.min() <= split.labels.max() < len(dataset.class_names)
        image = split.image(len(split) - 1)
        assert (image.dtype, image.shape[2]) == (dataset.scale.dtype, dataset.channels)
        assert dataset.image_shape in (None, image.shape[:2])


def masked_crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(record, length=None):
    field = struct.pack("<Q", len(record) if length is None else length)
    return field + masked_crc32c(field) + record + masked_crc32c(record)


def read_records(path, content):
    path.write_bytes(content)
    records = TFRecords([path], locate_tfrecords([path]))
    return [records[row] for row in range(len(records))]


@given(st.lists(st.binary(max_size=40), max_size=5), st.data())
def test_tfrecords_are_read_exactly_or_refused(records, data):
    content = b"".join(map(framed, records))
    with tempfile.TemporaryDirectory() as folder:
        assert read_records(Path(folder, "shard"), content) == records
    with scratch_folder() as folder:
        found = read_records(folder / "shard", data.draw(damaged(content)))
        assert found == records[: len(found)]


@given(st.integers(4, 2**64 - 1))
def test_a_tfrecord_that_claims_too_many_bytes_is_refused(length):
    with tempfile.TemporaryDirectory() as folder, pytest.raises(InputError, match="cut short"):
        read_records(Path(folder, "shard"), framed(b"abc", length))


FOLDER_NAMES = st.sampled_from(
    [
        *("cat", "dog", "cat", "dog", "train", "train", "test", "val", "Test", "trainset", "dev"),
        *("x_train", "x_test", ".hidden", "2020", "é", "e\u0301", "a\nb", "up", "loop"),
    ]
)
FILES = st.tuples(
    st.lists(FOLDER_NAMES, max_size=3),
    st.sampled_from(["image"] * 8 + ["no extension", "damaged", "pipe", "link", "broken", "text"]),
)


def make_entry(root, folders, kind, seed):
    path = root.joinpath(*folders, f"{seed}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "pipe":
        os.mkfifo(path)
    elif kind == "link":
        path.with_name(["up", "loop", "dog"][seed % 3]).symlink_to(
            ["..", "loop", "../cat"][seed % 3]
        )
    elif kind == "broken":
        path.symlink_to(["nowhere", path.name][seed % 2])
    else:
        content = encode(noise(seed, 2, 2)) if kind in ("image", "no extension") else b"?"
        path.with_suffix("" if kind in ("text", "no extension") else ".png").write_bytes(content)


@given(st.sampled_from([[], ["."], ["train", "test"]]), st.lists(FILES, max_size=8), st.booleans())
def test_any_folder_is_loaded_or_refused(splits, extra, skip_unreadable):
    usual = [([split, name], "image") for split in splits for name in ("cat", "dog")]
    with scratch_folder() as scratch:
        (root := scratch / "data").mkdir()
        for seed, (folders, kind) in enumerate(usual + extra):
            with contextlib.suppress(OSError):  # A link may be in the way.
                make_entry(root, folders, kind, seed)
        dataset = load_dataset(root, skip_unreadable=skip_unreadable)
        assert_is_usable(dataset)
        assert not {"train", "test"} <= set(dataset.class_names)
        final = hold_out(dataset, [])
        assert not set(pictures(final.train)) & set(pictures(final.test or final.train.take([])))


ANY_ARRAY = arrays.arrays(
    arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.byte_string_dtypes(),
    st.sampled_from([(12,), (12, 1), (12, 2), (12, 2, 2), (12, 3, 2, 2)])
    | arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3),
)
KEYS = st.sampled_from(["images", "labels", "x_test", "y_test", "test_data", "val", "split", "a"])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.dictionaries(KEYS, ANY_ARRAY | st.sampled_from([IMAGES, LABELS]), max_size=3))
def test_any_arrays_are_loaded_or_refused(changes):
    content = {"images": IMAGES, "labels": LABELS} | changes
    with scratch_folder() as folder:
        np.savez(folder / "data.npz", **content)
        dataset = load_dataset(folder / "data.npz")
        assert_is_usable(dataset)
        assert len(dataset.train) == len(content["images"])
    with scratch_folder():
        assert_is_usable(load_dataset((content["images"], content["labels"])))


def saved(save, *args, **kwargs):
    save(file := io.BytesIO(), *args, **kwargs)
    return file.getvalue()


@given(st.sampled_from([np.savez, np.savez_compressed]), st.data())
def test_a_damaged_npz_is_read_exactly_or_refused(save, data):
    with scratch_folder() as folder:
        content = data.draw(damaged(saved(save, images=IMAGES, labels=LABELS)))
        (folder / "data.npz").write_bytes(content)
        images, labels = load_dataset(folder / "data.npz").train.read()
        np.testing.assert_array_equal(images, IMAGES)
        np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["images", "labels"]), st.data())
def test_any_array_header_is_loaded_or_refused(key, data):
    members = {"images": saved(np.save, IMAGES), "labels": saved(np.save, LABELS.astype("U1"))}
    members[key] = data.draw(damaged(members[key]))
    with scratch_folder() as folder:
        with zipfile.ZipFile(folder / "data.npz", "w") as archive:
            for name, content in members.items():
                archive.writestr(f"{name}.npy", content)
        assert_is_usable(load_dataset(folder / "data.npz"))


ENCODED = [
    *(encode(noise(0), kind, exif=b"Exif\0\0II*\0\x08") for kind in ("PNG", "JPEG", "WEBP")),
    *(encode(noise(0), kind) for kind in ("TIFF", "GIF", "BMP")),
    twelve_bit_tiff(np.arange(16).reshape(4, 4)),
]


@given(st.sampled_from(ENCODED).flatmap(damaged))
def test_any_image_file_is_decoded_or_refused(content):
    with contextlib.suppress(UnreadableImageError):
        assert decode(io.BytesIO(content)).mode == "RGB"


@given(st.booleans(), st.data())
def test_a_damaged_manifest_is_usable_or_refused(with_right_checksum, data):
    dataset = load_dataset((IMAGES, LABELS))
    original = Manifest.of(hold_out(dataset)).to_bytes()
    if with_right_checksum:
        first_line, _, rest = original.partition(b"\n")
        body = data.draw(damaged(rest[32:]))
        content = first_line + b"\n" + hashlib.sha256(body).digest() + body
    else:
        content = data.draw(damaged(original))
    with scratch_folder():
        manifest = Manifest.from_bytes(content)
        assert with_right_checksum or content == original
        assert len(manifest.without_training_images(dataset.train)) >= 4
        assert_is_usable(manifest.restore(dataset) or dataset)
