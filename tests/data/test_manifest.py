import io
import shutil
from dataclasses import replace

import numpy as np
import pytest

from aajax.data.batches.stream import fingerprint, train_batches
from aajax.data.classes import evaluation_split
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from aajax.data.splits.hashes import hash_file, hash_pixels
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError
from tests.data.images import encode, noise, pictures, write, write_noise


def start(data, names=("validation",)):
    """The splits of a new run, and its manifest as it comes back from the workdir."""
    dataset = hold_out(load_dataset(data), names)
    return dataset, Manifest.from_bytes(Manifest.of(dataset).to_bytes())


def scored(manifest, data):
    split = evaluation_split(load_dataset(data), ["0", "1"])
    return pictures(manifest.without_training_images(split))


def path_of(split, index):
    return split.store.path(split.rows[index])


@pytest.mark.usefixtures("_any_size")
def test_only_images_that_were_not_trained_on_are_scored(tmp_path):
    run, manifest = start(write_noise(tmp_path / "a", range(50)))
    assert scored(manifest, tmp_path / "a") == pictures(run.validation)
    expected = {noise(seed).tobytes() for seed in range(10, 60)} - set(pictures(run.train))
    shutil.rmtree(tmp_path / "a")
    # Moved, renamed and split again, with some images added and some removed.
    write_noise(tmp_path / "b/train", range(10))
    write_noise(tmp_path / "b/test", range(10, 60), "{label}/new/x{seed}.png")
    assert sorted(scored(manifest, tmp_path / "b")) == sorted(expected)


def test_training_images_are_recognized_in_another_form(tmp_path):
    seeds = [*range(0, 20, 2), *range(1, 20, 2)]
    arrays = np.stack([noise(seed) for seed in seeds]), np.array(seeds) % 2
    forms = [arrays, *(write_noise(tmp_path / kind, seeds, kind=kind) for kind in ("PNG", "BMP"))]
    for trained_on in forms:
        run, manifest = start(trained_on)
        assert [scored(manifest, form) for form in forms] == [pictures(run.validation)] * 3


@pytest.mark.usefixtures("_any_size")
def test_the_score_has_the_same_images_as_the_runs_own(tmp_path):
    write_noise(tmp_path / "train", range(10), kind="JPEG", side=64)
    write_noise(tmp_path / "test", range(7, 12), kind="JPEG", side=64, comment="edited")
    run, manifest = start(tmp_path, [])
    assert scored(manifest, tmp_path) == pictures(run.test)


def test_an_official_test_split_stays_whole():
    images, labels = np.stack([noise(seed) for seed in range(12)]), np.arange(12) % 2
    loaded = load_dataset({"train": (images[:10], labels[:10]), "test": (images[8:], labels[8:])})
    manifest = Manifest.of(hold_out(replace(loaded, official=True), []))
    assert len(manifest.without_training_images(loaded.test)) == 4
    assert len(manifest.without_training_images(loaded.train)) == 0


def test_a_photo_is_identified_by_a_small_part_of_its_file():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            content = super().read(size)
            self.count += len(content)
            return content

    photos = [Counting(encode(noise(seed, 300, 300), "JPEG")) for seed in range(3)]
    assert len(set(map(hash_file, photos))) == 3
    assert [photo.count for photo in photos] == [2048] * 3


def test_stored_hashes_never_change():
    """The values are from `b2sum -l 64`."""
    assert hash_file(io.BytesIO(b"abc")) == 0xD8BB14D833D59559
    assert hash_pixels(np.uint8([[list(b"abc")]])) == 0x31B8C86ED1FD8036
    photo = bytes(range(256)) * 100 + b"\xff\xd9"
    assert hash_file(io.BytesIO(photo)) == 0x505CC8946850041A


@pytest.mark.usefixtures("_any_size")
def test_a_run_continues_after_files_are_lost(tmp_path):
    run, manifest = start(write_noise(tmp_path, range(50)))
    train, validation = pictures(run.train), pictures(run.validation)
    (tmp_path / path_of(run.train, 3)).unlink()
    (tmp_path / path_of(run.train, 30)).write_bytes(b"damaged")
    (tmp_path / path_of(run.validation, 0)).unlink()
    with pytest.raises(InputError, match="run again with `skip_unreadable=True`"):
        next(train_batches(run.train, 40, seed=0, image_size=8, crop="none"))

    restored = manifest.restore(load_dataset(tmp_path, skip_unreadable=True))
    now = pictures(restored.train)
    assert [index for index in range(40) if now[index] != train[index]] == [3, 30]
    assert restored.train.labels.tolist() == run.train.labels.tolist()
    assert [run.train.labels[train.index(now[index])] for index in (3, 30)] == [0, 1]
    assert pictures(restored.validation) == validation[1:]
    assert restored.notes[1:] == (
        "Replaced 2 missing training images with others of the same class.",
        "Left 1 missing validation image out of the scores.",
    )


def test_unchanged_data_is_restored_exactly_even_with_copies_and_new_names(tmp_path):
    write_noise(tmp_path / "train", range(30))
    write_noise(tmp_path / "train", range(5), "{label}/copy {seed}.png")
    write_noise(tmp_path / "test", range(28, 34), kind="BMP")
    run, manifest = start(tmp_path)
    before = fingerprint(run)
    (tmp_path / "train/0/010.png").rename(tmp_path / "train/0/z.png")
    restored = manifest.restore(load_dataset(tmp_path))
    assert (fingerprint(restored), restored.notes) == (before, ())


def test_a_run_that_trains_on_validation_too_is_restored(tmp_path):
    for split, first in (("train", 0), ("val", 10), ("test", 20)):
        write_noise(tmp_path / split, range(first, first + 10))
    write(tmp_path, "val/1/odd size.png")
    run = hold_out(load_dataset(tmp_path), [])
    run = replace(run, train=run.train + run.validation, validation=None)
    manifest, before = Manifest.of(run), pictures(run.train)
    (tmp_path / "val/1/odd size.png").unlink()
    restored = manifest.restore(load_dataset(tmp_path))
    assert (len(restored.train), restored.validation, restored.image_shape) == (21, None, None)
    assert pictures(restored.train)[:20] == before[:20]


CHANGES = {
    "added": lambda root: write_noise(root / "train", [99]),
    "copied": lambda root: write_noise(root / "train", [4], "0/copy.png"),
    "edited": lambda root: write_noise(root / "train", [99], "0/004.png"),
    "relabeled": lambda root: (root / "train/0/004.png").rename(root / "train/1/004.png"),
    "in another split": lambda root: (root / "train/0/004.png").rename(root / "test/0/004.png"),
    "class renamed": lambda root: [
        (root / s / "1").rename(root / s / "2") for s in ("train", "test")
    ],
    "much is gone": lambda root: [path.unlink() for path in root.glob("train/0/01*")],
    "split is gone": lambda root: shutil.rmtree(root / "test"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_data_that_changed_in_another_way_is_not_restored(tmp_path, change):
    write_noise(tmp_path / "train", range(30))
    write_noise(tmp_path / "test", range(30, 33))
    _, manifest = start(tmp_path, [])
    (tmp_path / "train/0/002.png").unlink()
    assert manifest.restore(load_dataset(tmp_path))
    if change == "split is gone":
        write_noise(tmp_path / "train", [2])
    CHANGES[change](tmp_path)
    assert manifest.restore(load_dataset(tmp_path)) is None


def test_arrays_with_fewer_images_are_other_data():
    images, labels = np.stack([noise(seed) for seed in range(30)]), np.arange(30) % 2
    run, manifest = start((images, labels))
    assert fingerprint(manifest.restore(load_dataset((images, labels)))) == fingerprint(run)
    assert manifest.restore(load_dataset((images[1:], labels[1:]))) is None


def test_a_damaged_or_newer_manifest_is_refused():
    content = start("demo")[1].to_bytes()
    for damaged in (b"", content[:-8], content + bytes(8), content[:500] + b"?" + content[501:]):
        with pytest.raises(InputError, match="damaged"):
            Manifest.from_bytes(damaged)
    with pytest.raises(InputError, match="Upgrade aajax"):
        Manifest.from_bytes(content.replace(b"manifest 2", b"manifest 3"))
