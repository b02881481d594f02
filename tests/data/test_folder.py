import io
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from aajax.data.load import load_dataset
from aajax.data.reduced import search_data
from aajax.data.sources import folder
from aajax.data.stream import evaluation_batches, fingerprint
from aajax.errors import InputError
from tests.cli.commands import refusal

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


def encode(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


PNG, JPEG = encode(NOISE), encode(NOISE, "JPEG")


def write(root, *names, content=PNG):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return str(root)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="x.png"):
        write(tmp_path, f"test/only/{name}", content=content)
        pixels = load_dataset(str(tmp_path)).test.image(0)
        (tmp_path / "test/only" / name).unlink()
        return pixels

    return write_and_read


def test_hidden_and_stray_files_are_ignored(tmp_path):
    write(tmp_path, "cat/a.png", "dog/b.png", ".ipynb_checkpoints/c.png", "preview.png")
    strays = ".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "dog/Thumbs.db", "notes/todo.txt"
    dataset = load_dataset(write(tmp_path, *strays, content=b"stray"))
    assert (dataset.class_names, dataset.train.labels.tolist()) == (("cat", "dog"), [0, 1])
    assert (dataset.image_shape, dataset.validation, dataset.test) == ((48, 64), None, None)


@pytest.mark.parametrize("spelling", ["val", "valid", "Validation"])
def test_split_folders_accents_spaces_and_letter_case(tmp_path, spelling):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    write(tmp_path, "Train/crème brûlée/é 1.PNG", "Train/tart/a.Png", "Train/tart/2020/b.png")
    write(tmp_path, f"{spelling}/{decomposed}/a.png", f"{spelling}/tart/a.png")
    dataset = load_dataset(write(tmp_path, "test/tart/a.png", "test/crème brûlée/a.png"))
    assert dataset.class_names == ("crème brûlée", "tart")
    labels = {name: split.labels.tolist() for name, split in dataset.splits.items()}
    assert labels == {"train": [0, 1, 1], "validation": [0, 1], "test": [0, 1]}


@pytest.mark.parametrize("names", [("training_set", "test_set"), ("Train", "Test Data 2")])
def test_longer_names_of_splits(tmp_path, names):
    dataset = load_dataset(write(tmp_path, *(f"{n}/{c}/a.png" for n in names for c in "xy")))
    assert (dataset.class_names, list(dataset.splits)) == (("x", "y"), ["train", "test"])


@pytest.mark.parametrize(
    "classes", [("car", "train"), ("freight train", "test tube"), ("car/2020", "toy train/2020")]
)
def test_a_class_may_be_called_train(tmp_path, classes):
    dataset = load_dataset(write(tmp_path, *(f"{name}/a.png" for name in classes)))
    assert dataset.class_names == tuple(name.removesuffix("/2020") for name in classes)


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "data/cat/a.png", "elsewhere/b.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/up").symlink_to(tmp_path / "data")
    assert load_dataset(str(tmp_path / "data")).train.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png"], "no class folders"),
        (["train/a.png", "test/b.png"], "no class folders"),
        (["train/x/a.png", "train/y/a.png", "test/b.png"], "test has no class folders"),
        (["pets/cat/a.png", "pets/dog/a.png"], "single class, pets"),
        (["train/x/a.png", "train/y/a.png", "val/x/a.png", "val/z/a.png"], r"z \(only in valid"),
        (["train/x/a.png", "val/x/a.png", "valid/x/a.png"], "could be the validation split"),
        (["train/x/a.png", "train/y/a.png", "dev/x/a.png"], "images in dev, outside"),
    ],
)
def test_unusable_layouts(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, *names))


def test_cmyk_is_converted(read):
    red = read(encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), "x.jpg")
    np.testing.assert_array_equal(red, np.tile([255, 0, 0], (8, 8, 1)))


def test_files_are_decoded_by_content(read):
    np.testing.assert_array_equal(read(PNG, "x.JPEG"), NOISE)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(read, kind):
    image, exif = Image.new("L", (16, 8)), Image.Exif()
    image.paste(255, (0, 0, 8, 8))
    exif[0x0112] = 6
    pixels = read(encode(image, kind, exif=exif, lossless=True))
    assert pixels.shape == (16, 8, 3)
    assert (pixels[:8] == 255).all()
    assert (pixels[8:] == 0).all()


@pytest.mark.parametrize(
    ("scale", "dtype", "kind"),
    [(257, "<u2", "PNG"), (257, ">u2", "TIFF"), (257, "<u2", "PPM"), (1 / 255, "f4", "TIFF")],
)
def test_deep_grey_equals_its_eight_bit_copy(read, scale, dtype, kind):
    ramp = np.arange(256).reshape(16, 16)
    pixels = read(encode(Image.fromarray((ramp * scale).astype(dtype)), kind))
    np.testing.assert_array_equal(pixels, np.dstack([ramp] * 3))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_a_transparent_ground_stays_visible(read, mode):
    image = Image.new("RGBA", (2, 1))
    image.putpixel((0, 0), (0, 0, 0, 255))
    assert read(encode(image.convert(mode))).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_real_formats(real_data, read):
    images = {p.name: read(p.read_bytes(), p.name) for p in (real_data / "formats").iterdir()}
    assert {(str(image.dtype), image.shape[2]) for image in images.values()} == {("uint8", 3)}
    for name in ("hopper.bmp", "hopper.gif", "hopper.jpg", "hopper.webp", "hopper_lzw.tif"):
        assert np.abs(images[name] - images["hopper.png"].astype(int)).mean() < 8
    assert 64 < images["basn0g16.png"].mean() < 192
    with Image.open(real_data / "formats/exif6_can_opener.JPEG") as stored:
        np.testing.assert_array_equal(images["exif6_can_opener.JPEG"], np.rot90(stored, -1))


@pytest.fixture
def with_a_cut_file(tmp_path):
    write(tmp_path, "cat/1.jpg", "cat/3.jpg", "dog/1.jpg", "dog/2.jpg", content=JPEG)
    return write(tmp_path, "cat/2.jpg", content=JPEG[: len(JPEG) // 2])


def test_an_unreadable_file_is_named(with_a_cut_file):
    with pytest.raises(InputError, match=r"cat/2\.jpg \(.*truncated.*--skip-unreadable"):
        load_dataset(with_a_cut_file)


@pytest.fixture
def _too_large_to_inspect(monkeypatch):
    monkeypatch.setattr(folder, "MAX_INSPECTED_FILES", 2)
    monkeypatch.setattr(folder, "SAMPLED_FILES", 2)


@pytest.mark.usefixtures("_too_large_to_inspect")
def test_a_large_folder_takes_its_image_size_from_a_sample(tmp_path):
    write(tmp_path, "cat/1.png", "dog/1.png", "dog/2.png")
    dataset = load_dataset(write(tmp_path, "cat/2.png", content=encode(NOISE.resize((9, 9)))))
    assert dataset.image_shape == (48, 64)
    assert dataset.train.read().images.shape == (4, 48, 64, 3)


@pytest.mark.usefixtures("_too_large_to_inspect")
def test_a_large_folder_is_refused_for_a_held_out_file_before_training(tmp_path, capsys):
    write(tmp_path / "data", *(f"{s}/{c}/1.jpg" for s in ("train", "test") for c in "xy"))
    data = write(tmp_path / "data", "test/y/2.jpg", content=JPEG[:-900])
    arguments = ["train", f"--dataset={data}", "--arch=small", f"--workdir={tmp_path / 'run'}"]
    assert "test/y/2.jpg" in refusal(arguments, capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("_too_large_to_inspect")
def test_a_large_folder_names_a_training_file_on_reaching_it(with_a_cut_file):
    dataset = load_dataset(with_a_cut_file)
    with pytest.raises(InputError, match=r"cat/2\.jpg \(.*truncated.*--skip-unreadable"):
        list(evaluation_batches(dataset.train, 2, image_size=8))


def test_skipping_is_counted(with_a_cut_file, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MAX_INSPECTED_FILES", 4)
    (tmp_path / "dog/gone.jpg").symlink_to(tmp_path / "nowhere")
    write(tmp_path, "dog/phone.HEIC", content=b"")
    dataset = load_dataset(with_a_cut_file, skip_unreadable=True)
    assert [path.name for path in dataset.skipped] == ["2.jpg", "gone.jpg", "phone.HEIC"]
    assert dataset.train.read().labels.tolist() == [0, 0, 1, 1]
    write(tmp_path, "fox/1.jpg", content=b"")
    with pytest.raises(InputError, match=r"No image in .*fox"):
        load_dataset(with_a_cut_file, skip_unreadable=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_440, 10_000, 60_000])
def test_an_image_over_the_pixel_limit_is_refused_from_its_header(read, side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    with pytest.raises(InputError, match=r"x\.png \(over the limit of 89,000,000 pixels"):
        read(PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:])


def test_mixed_sizes_are_searched_small(tmp_path):
    write(tmp_path, *(f"cat/{index}.png" for index in range(5)))
    big = encode(NOISE.resize((300, 700)), "JPEG")
    dataset = load_dataset(write(tmp_path, *(f"dog/{i}.jpg" for i in range(5)), content=big))
    assert dataset.image_shape is None
    assert search_data(dataset, 100, None).train.images.shape == (6, 32, 32, 3)


def test_the_fingerprint_follows_content_not_place(tmp_path):
    write(tmp_path / "a", "train/x/1.png", "train/y/1.png", "val/x/1.png", "val/y/1.png")
    before = fingerprint(load_dataset(str(tmp_path / "a")))
    moved = shutil.copytree(tmp_path / "a", tmp_path / "somewhere else")
    assert fingerprint(load_dataset(str(moved))) == before
    after = fingerprint(load_dataset(write(moved, "val/y/1.png", content=JPEG)))
    assert [name for name in before if before[name] != after[name]] == ["validation"]
