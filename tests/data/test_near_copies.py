"""Images that were resized or encoded again are copies, and images that are only alike are not."""

import hashlib
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from aajax.data.batches.reduced import search_data
from aajax.data.dataset import ArrayStore, Split
from aajax.data.load import load_dataset
from aajax.data.sources.listing import find_images
from aajax.data.splits.cuts import hold_out
from aajax.data.splits.manifest import Manifest
from aajax.data.splits.near_copies import Pairs
from aajax.data.splits.signatures import SIGNATURE, Thumbnail, signatures_of
from aajax.errors import InputError
from tests.data.images import encode, noise, write
from tests.data.tables import write_table

FIXTURES = Path(__file__).parents[1] / "fixtures"


def photo(seed, side=64):
    """Random patches of several sizes, of which the large ones are strongest, as in a photo."""
    layers = (Image.fromarray(noise([seed, n], n, n)).resize((side, side)) for n in (3, 7, 17))
    return np.average(list(map(np.asarray, layers)), 0, (5, 3, 2)).astype(np.uint8)


def saved(pixels, kind="JPEG", **options):
    return np.asarray(Image.open(io.BytesIO(encode(pixels, kind, **options))))


def resized(pixels, side):
    return np.asarray(Image.fromarray(pixels).resize((side, side)))


def arrays(images):
    return np.stack(images), np.arange(len(images)) % 2


def write_photos(root, seeds, change=encode, suffix="png"):
    for seed in seeds:
        write(root, f"{seed % 2}/{seed}.{suffix}", content=change(photo(seed)))
    return root


def seeds_of(split):
    return {Path(split.store.path(row)).name.partition(".")[0] for row in split.rows}


def signatures(images):
    return signatures_of([Thumbnail.of(Image.fromarray(image)) for image in images])


def manifest_of(data, earlier=None):
    return Manifest.from_bytes(Manifest.of(hold_out(load_dataset(data), []), earlier).to_bytes())


TWICE = {
    "qualities": [lambda image, q=q: encode(image, "JPEG", quality=q) for q in (95, 85)],
    "sizes": [lambda image, side=side: encode(resized(image, side)) for side in (32, 48)],
}


@pytest.mark.parametrize("kind", TWICE)
def test_photos_that_were_saved_twice_stay_on_one_side_of_a_cut(tmp_path, kind):
    for index, change in enumerate(TWICE[kind]):
        write_photos(tmp_path, range(100), change, f"{index}.jpg")
    loaded = load_dataset(tmp_path)
    dataset = hold_out(loaded)
    assert [len(seeds_of(split)) for split in dataset.splits.values()] == [60, 20, 20]
    assert dataset.notes[0] == "100 of the 200 images are copies of other images."
    earlier = hold_out(loaded, near_copies=False)
    assert (len(seeds_of(earlier.train) & seeds_of(earlier.test)) > 10, earlier.notes) == (True, ())


CHANGES = {
    "jpeg": lambda image: encode(image, "JPEG"),
    "webp": lambda image: encode(image, "WEBP", method=0),
    "halved": lambda image: encode(resized(image, 32)),
    "enlarged": lambda image: encode(resized(image, 333), "JPEG"),
    "16 bits": lambda image: (
        b"P6 48 48 65535 " + (resized(image, 48) * np.uint16(257)).astype(">u2").tobytes()
    ),
}


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("change", CHANGES)
def test_a_given_split_loses_its_near_copies(tmp_path, change):
    write_photos(tmp_path / "train", range(6))
    write_photos(tmp_path / "test", range(3, 9), CHANGES[change])
    loaded = load_dataset(tmp_path)
    assert seeds_of(hold_out(loaded, []).test) == set("678")
    assert len(hold_out(loaded, [], near_copies=False).test) == 6


FORMS = {
    "color": lambda image: image,
    "gray": lambda image: image[..., 1],
    "12 bits": lambda image: image[..., 1] * np.uint16(15),
    "floats": lambda image: image * np.float32(0.0013),
    "bands": lambda image: np.dstack([image, image[::-1]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_near_copies_are_found_in_arrays_of_any_kind(form):
    originals = list(map(photo, range(9)))
    train = [FORMS[form](image) for image in originals[:6]]
    test = [FORMS[form](saved(image, quality=90)) for image in originals[3:]]
    loaded = load_dataset({"train": arrays(train), "test": arrays(test)})
    assert hold_out(loaded, []).test.rows.tolist() == loaded.test.rows[3:].tolist()


def test_near_copies_are_found_inside_parquet_files(tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    for name, seeds, change in (
        ("train", range(6), encode),
        ("test", range(3, 9), CHANGES["jpeg"]),
    ):
        images = [{"bytes": change(photo(seed)), "path": f"{seed}.png"} for seed in seeds]
        table = pa.table({"image": images, "label": ["ab"[seed % 2] for seed in seeds]})
        parquet.write_table(table, tmp_path / f"{name}.parquet")
    assert len(hold_out(load_dataset(tmp_path), []).test) == 3


def test_groups_that_share_a_near_copy_count_as_one(tmp_path):
    write_photos(tmp_path, range(30))
    write_photos(tmp_path, range(30), CHANGES["jpeg"], "jpg")
    rows = [
        (f"{n % 2}/{n}.{end}", "ab"[n % 2], f"{end}{n}")
        for n in range(30)
        for end in ("png", "jpg")
    ]
    table = write_table(tmp_path, [("file", "label", "site"), *rows])
    dataset = hold_out(load_dataset(table, group_column="site"))
    assert [len(seeds_of(split)) for split in dataset.splits.values()] == [18, 6, 6]


def test_a_search_scores_no_near_copy_of_a_training_image():
    originals = [photo(seed, 32) for seed in range(30)]
    loaded = load_dataset(arrays([*originals, *map(saved, originals)]))

    def shared(data):
        train, held_out = data.train.images.astype(int), data.validation.images
        return sum(np.abs(train - image).mean(axis=(1, 2, 3)).min() < 20 for image in held_out)

    assert shared(search_data(loaded, 100, None)) == 0
    assert shared(search_data(loaded, 100, None, near_copies=False)) > 3


def marked(image, seed, side=2):
    image, (x, y) = image.copy(), np.random.RandomState(seed).randint(0, len(image) - side, 2)
    image[y : y + side, x : x + side] = 255 * (image[y, x, 1] < 128)
    return image


def with_corner(image, level):
    image[0, 0] = level
    return image


def noisy(image, seed, deviation):
    change = np.random.RandomState(seed).normal(0, deviation, image.shape)
    return (image + change).clip(0, 255).astype(np.uint8)


def square(side, level=220):
    return np.pad(
        np.full((side, side, 3), level, np.uint8),
        [(5, 27 - side)] * 2 + [(0, 0)],
        constant_values=60,
    )


# Each makes image `n` of the training split, or its twin in the test split.
ALIKE = {
    "a mark": lambda n, twin: marked(photo(n), n) if twin else photo(n),
    "a mark on a large photo": lambda n, twin: marked(photo(n, 224), n + twin, 3),
    "a mark, saved again": lambda n, twin: (
        saved(marked(photo(n, 128), n, 6)) if twin else photo(n, 128)
    ),
    "one pixel": lambda n, twin: with_corner(photo(n, 32), 255 * twin),
    "another shade": lambda n, twin: photo(n) // 2 + np.uint8(8 * twin),
    "a fixed camera": lambda n, twin: noisy(photo(0), [n, twin], 2),
    "other noise": lambda n, twin: noisy(square(6 + n), [n, twin], 10),
    "one pixel larger": lambda n, twin: square(4 + 2 * n + twin),
    "a dot": lambda n, twin: np.roll(square(1, 200 + twin), 2 * n, axis=0),
    "flat": lambda n, twin: np.full((32, 32, 3), 2 * n + twin, np.uint8),
    "nearly flat": lambda n, twin: saved(noisy(np.full((32, 32, 3), 99), [n, twin], 2)),
}


@pytest.mark.parametrize("kind", ALIKE)
def test_images_that_are_only_alike_are_not_left_out(kind):
    train, test = (arrays([ALIKE[kind](n, twin) for n in range(10)]) for twin in (0, 1))
    dataset = hold_out(load_dataset({"train": train, "test": test}), [])
    assert (len(dataset.test), dataset.notes) == (10, ())
    assert len(manifest_of(train).without_training_images(dataset.test)) == 10


def test_the_demo_digits_have_no_copies():
    assert hold_out(load_dataset("demo")).notes == ()


def test_look_alikes_stay_together_but_cause_no_refusal():
    images = [marked(photo(n % 20), n) for n in range(60)]
    dataset = hold_out(load_dataset(arrays(images)))
    assert [len(set(split.rows % 20)) for split in dataset.splits.values()] == [12, 4, 4]
    few = hold_out(load_dataset(arrays([marked(photo(n % 2), n) for n in range(10)])))
    assert ([len(split) for split in few.splits.values()], few.notes) == ([6, 2, 2], ())


def test_a_slow_video_does_not_become_one_group():
    scene = Image.fromarray(photo(0, 640))
    frames = [scene.resize((32, 32), box=(n, 0, n + 400, 400)) for n in range(200)]
    dataset = hold_out(load_dataset(arrays(frames)))
    assert all(30 <= len(split) <= 50 for split in (dataset.validation, dataset.test))


def test_each_image_is_opened_once(monkeypatch):
    loaded, opened, open_ = load_dataset(arrays(list(map(photo, range(20))))), [], ArrayStore.open
    monkeypatch.setattr(ArrayStore, "open", lambda *a: opened.append(a[1]) or open_(*a))
    dataset = hold_out(loaded)
    Manifest.of(replace(dataset, train=dataset.train + dataset.validation))
    monkeypatch.delattr(Pairs, "among")
    search_data(loaded, 100, None)
    assert sorted(opened) == list(range(20))


def test_a_run_knows_near_copies_of_its_own_and_of_earlier_training_images(tmp_path):
    first = manifest_of(write_photos(tmp_path / "first", range(4)))
    second = manifest_of(arrays(list(map(photo, range(4, 8)))), first)
    write_photos(tmp_path / "new/train", range(20, 24))
    write_photos(tmp_path / "new/test", range(10), CHANGES["enlarged"])
    new = hold_out(load_dataset(tmp_path / "new"), [])
    assert seeds_of(first.without_training_images(new.test)) == set("456789")
    assert seeds_of(second.for_fine_tuning(new).test) == set("89")
    assert len(second.for_fine_tuning(new, near_copies=False).test) == 10


def test_a_fine_tune_on_another_pixel_scale_leaves_near_copies_out():
    def deep(seeds, side):
        return arrays([resized(photo(seed), side) * np.uint16(3) for seed in seeds])

    bright = deep(range(10, 14), 48)
    new = hold_out(
        load_dataset({"train": (4 * bright[0], bright[1]), "test": deep(range(6), 48)}), []
    )
    assert new.scale.limits != load_dataset(deep(range(4), 64)).scale.limits
    assert len(manifest_of(deep(range(4), 64)).for_fine_tuning(new).test) == 2


def test_a_split_of_only_near_copies_is_refused():
    originals = list(map(photo, range(6)))
    with pytest.raises(InputError, match=r"All test images .* are copies"):
        hold_out(
            load_dataset({"train": arrays(originals), "test": arrays([*map(saved, originals)])})
        )


@pytest.mark.parametrize(
    ("path", "kept"), [("format_2/train/images.manifest", 6), ("images_2.manifest", 2)]
)
def test_stored_manifests_open(path, kept):
    """The one of version 2 is of the first four photos."""
    split = Split.from_arrays(*arrays([saved(photo(seed)) for seed in range(6)]))
    manifest = Manifest.from_bytes((FIXTURES / path).read_bytes())
    assert len(manifest.without_training_images(split)) == kept


def test_stored_signatures_never_change():
    found = signatures([noise(0, 32, 32), noise(1, 8, 8).repeat(4, 0).repeat(4, 1)])
    assert hashlib.sha256(found.tobytes()).hexdigest()[:16] == "4c19902d5ca2239d"


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_the_quick_thumbnail_of_a_jpeg_is_that_of_the_whole_upright_image(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encode(photo(0, 403)[:329], "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).resize((32, 32))
    found = Thumbnail.of_jpeg(io.BytesIO(content)).pixels
    assert np.abs(found.astype(int) - expected).mean() < 1


@given(st.lists(st.integers(0, 300), max_size=30), st.integers(0, 40), st.integers(1, 6))
def test_close_pairs_are_those_of_a_full_comparison_and_groups_stay_small(seeds, spread, limit):
    found = np.zeros(len(seeds), SIGNATURE)
    found["side"], random = 64, np.random.RandomState(spread)
    for index, seed in enumerate(seeds):
        shapes = np.random.RandomState(seed % 12).randint(-300, 300, 59)
        found["shapes"][index] = shapes + random.randint(-spread, spread + 1, 59)
    pairs, kinds = Pairs.among(found), np.array(seeds, int) % 12
    same = np.argwhere(np.triu(kinds[:, None] == kinds, 1))
    assert set(map(tuple, pairs.ends.T)) <= set(map(tuple, same))
    assert len(set(pairs.look_alikes(30))) == len(set(kinds))
    assert np.bincount(pairs.look_alikes(limit)).max(initial=0) <= limit


@given(st.integers(0, 2**20), st.integers(32, 200), st.integers(32, 200), st.integers(75, 100))
def test_a_photo_of_any_size_and_quality_looks_like_its_original_only(seed, width, height, quality):
    copy = saved(np.asarray(Image.fromarray(photo(seed)).resize((width, height))), quality=quality)
    groups = Pairs.among(signatures([photo(seed), copy, photo(seed + 1)])).look_alikes(3)
    assert groups.tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", ["imagenet_photos", "imagenette/val"])
@pytest.mark.parametrize("halved", [False, True])
def test_real_photos_are_found(real_data, tmp_path, name, halved):
    paths = [Path(entry.path) for entry in find_images(real_data / name)]
    for index, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        copy = image.resize((image.width // 2, image.height // 2)) if halved else image
        write(tmp_path, f"train/{index % 2}/{index}.jpg", content=path.read_bytes())
        write(tmp_path, f"test/{index % 2}/{index}.jpg", content=encode(copy, "JPEG"))
    write_photos(tmp_path / "test", [1000])
    assert len(hold_out(load_dataset(tmp_path), []).test) - 1 <= 0.05 * len(paths)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["svhn_reduced.npz", "eurosat.npz", "malaria.npz", "seedlings"])
def test_real_digits_tiles_cells_and_plants_are_not_left_out(real_data, name):
    loaded = load_dataset(real_data / name)
    assert hold_out(loaded).notes == loaded.notes
