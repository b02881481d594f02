"""Which folders become splits and classes, and which files count as images."""

import os
import unicodedata

import pytest

from aajax.data.classes import evaluation_split
from aajax.data.load import load_dataset
from aajax.data.sources.listing import MAX_DEPTH
from aajax.errors import InputError
from tests.data.images import JPEG, PNG, write
from tests.data.tables import write_table


def labels(dataset):
    return {name: split.labels.tolist() for name, split in dataset.splits.items()}


def nested(outer, inner):
    return [f"{first}/{second}/a.png" for first in outer for second in inner]


def test_hidden_and_stray_files_are_ignored(tmp_path):
    write(tmp_path, "cat/a.png", "dog/b.png", ".ipynb_checkpoints/c.png", "preview.png")
    strays = ".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "dog/Thumbs.db", "notes/todo.txt"
    dataset = load_dataset(write(tmp_path, *strays, content=b"stray"))
    assert (dataset.class_names, dataset.train.labels.tolist()) == (("cat", "dog"), [0, 1])
    assert (dataset.image_shape, dataset.validation, dataset.test) == ((48, 64), None, None)
    assert dataset.notes == (f"Left out 1 image in {tmp_path}, outside of any class folder.",)


def test_an_image_counts_whatever_its_extension_unless_it_belongs_to_another(tmp_path):
    write(tmp_path, "cat/1", "cat/2.jpg_large", "cat/3.jpg?w=640", "dog/1.jpg", content=JPEG)
    write(tmp_path, "dog/1.CR2", "dog/1.jpg.bak", "dog/2.jpg.part", "dog/1.thumb", content=JPEG)
    dataset = load_dataset(write(tmp_path, "cat/notes", "dog/1.txt", content=b"Python, BMI, P1"))
    assert (labels(dataset), dataset.notes) == ({"train": [0, 0, 0, 1]}, ())


def test_pipes_and_devices_are_ignored(tmp_path):
    write(tmp_path, "cat/a.png", "dog/a.png")
    for name in ("cat/x.png", "cat/x", "data.npz"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "dog/x.png").symlink_to(tmp_path / "cat/x.png")
    (tmp_path / "dog/null.png").symlink_to(os.devnull)
    dataset = load_dataset(tmp_path)
    assert labels(dataset) == {"train": [0, 1]}
    with pytest.raises(InputError, match="not a folder or a regular file"):
        load_dataset(tmp_path / "data.npz")
    (tmp_path / "cat/x.png").replace(tmp_path / "cat/a.png")
    with pytest.raises(InputError, match=r"a\.png \(not a regular file"):
        dataset.train.image(0)


@pytest.mark.parametrize("spelling", ["val", "valid", "Validation"])
def test_split_folders_accents_spaces_and_letter_case(tmp_path, spelling):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    write(tmp_path, "Train/crème brûlée/é 1.PNG", "Train/tart/a.Png", "Train/tart/2020/b.png")
    write(tmp_path, f"{spelling}/{decomposed}/a.png", f"{spelling}/tart/a.png")
    dataset = load_dataset(write(tmp_path, "test/tart/a.png", "test/crème brûlée/a.png"))
    assert dataset.class_names == ("crème brûlée", "tart")
    assert labels(dataset) == {"train": [0, 1, 1], "validation": [0, 1], "test": [0, 1]}


@pytest.mark.parametrize(
    "names",
    [
        ("training_set", "test_set"),
        ("Train", "Test Data 2"),
        ("trainset", "testset"),
        ("TrainImages", "TESTIMAGES"),
        ("mydogs_trainset", "mydogs_testset"),
        ("train2017", "test2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set/training_set", "test_set/test_set"),
        ("pets/pets/train", "pets/pets/test/Test"),
    ],
)
def test_other_spellings_of_splits(tmp_path, names):
    write(tmp_path, *nested(names, "xy"), f"{names[0]}/x/b.png")
    dataset = load_dataset(tmp_path / "pets" if "pets" in names[0] else tmp_path)
    assert dataset.class_names == ("x", "y")
    assert labels(dataset) == {"train": [0, 0, 1], "test": [0, 1]}


def test_splits_may_be_inside_the_classes(tmp_path):
    dataset = load_dataset(write(tmp_path, *nested("xy", ["train", "test"]), "y/train/b.png"))
    assert dataset.class_names == ("x", "y")
    assert labels(dataset) == {"train": [0, 1, 1], "test": [0, 1]}


@pytest.mark.parametrize(
    ("train", "test"),
    [("train_images", "test_images"), ("train", "test"), ("myTrainPics", "final_test")],
)
def test_a_test_folder_without_classes_is_left_out(tmp_path, train, test):
    dataset = load_dataset(
        write(tmp_path, *nested([train], "xy"), *(f"{test}/{i}.png" for i in "123"))
    )
    assert (dataset.class_names, labels(dataset)) == (("x", "y"), {"train": [0, 1]})
    assert dataset.notes == (
        f"Left out 3 images in {tmp_path / test}, outside of any class folder.",
    )


def test_a_held_out_split_may_lack_classes(tmp_path):
    write(tmp_path, *nested(["train"], ["ant", "bee", "cow"]), "test/bee/a.png")
    dataset = load_dataset(write(tmp_path, *nested(["val"], ["ant", "cow"])))
    assert labels(dataset) == {"train": [0, 1, 2], "validation": [0, 2], "test": [1]}


@pytest.mark.parametrize(
    "classes",
    [
        ("car", "train"),
        ("car", "freight train", "test tube"),
        ("car/2020", "toy train/2020"),
        ("invalid", "valid"),
        ("01_car", "02_train"),
        ("car", "test tube", "train"),
        ("contest", "oval", "strain"),
    ],
)
def test_a_class_may_be_called_train(tmp_path, classes):
    dataset = load_dataset(write(tmp_path, *(f"{name}/a.png" for name in classes)))
    assert dataset.class_names == tuple(name.removesuffix("/2020") for name in classes)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (nested("xy", ["2020", "2021-05"]), "xy"),
        (nested("xy", ["images"]), "xy"),
        (nested("vwxyz", ["day", "night"]), "vwxyz"),
        (nested(["train/x", "train/y"], ["day", "night"]), "xy"),
    ],
)
def test_classes_may_have_subfolders(tmp_path, names, classes):
    dataset = load_dataset(write(tmp_path, *names))
    assert (dataset.class_names, len(dataset.train)) == (tuple(classes), len(names))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png"], "no class folders"),
        (["train/a.png", "test/b.png"], "no class folders"),
        (["train_images/a.png", "test_images/b.png"], "train_images has no class folders"),
        (["dogs_train/a.png", "dogs_test/b.png"], "dogs_train has no class folders"),
        (["train/a.png", "test/x/b.png", "test/y/b.png"], "train has no class folders"),
        (["freight train/a.png", "test tube/b.png"], "are classes, move them into .*train"),
        (nested(["mydogstrain", "mydogstest"], "xy"), "name them train, val and test"),
        (["test/b.png"], "test has no class folders"),
        (["pets/cat/a.png", "pets/dog/a.png"], "single class, pets"),
        (["train/x/a.png", "train/y/a.png", "val/x/a.png", "val/z/a.png"], r"z \(only in valid"),
        (["train/x/a.png", "val/x/a.png", "valid/x/a.png"], "could be the validation split"),
        (["train/x/a.png", "train/y/a.png", "holdout/x/a.png"], "images in holdout, outside"),
        (nested(["train", "eval", "test"], "xy"), "could be the test split"),
        (["train/a.png", "final_test/a.png"], "train has no class folders"),
        (["train/a.png", "eval/a.png"], "train has no class folders"),
        (["cat/a.png", "dog/a.png", "test/a.png"], "images in cat, dog, outside"),
        ([f"{c}_{s}/a.png" for c in "xy" for s in ("train", "test")], "could be the test split"),
        (nested(["trn", "tst"], "xy"), "Name the splits train, val and test"),
        (nested(["lernen", "prüfen"], "xy"), "could be lernen, prüfen, or they could be x, y"),
        (nested([f"fold{i}" for i in range(5)], "xy"), "or they could be x, y"),
        (nested(["training/train", "training/val"], "xy"), "more splits inside it"),
        ([*nested("xy", ["train", "test"]), "z/a.png"], "z has images outside of any split"),
        (["x/a.png", "y/a.png", "1.png", "2.png"], "2 images beside its class folders"),
        (["x/a.png", "y/" * (MAX_DEPTH + 2) + "a.png"], f"more than {MAX_DEPTH} levels deep"),
    ],
)
def test_unusable_layouts(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, *names))


def test_dev_is_validation_and_eval_is_test(tmp_path):
    write(tmp_path, "train/x/a.png", "train/y/a.png", "dev/y/a.png", "eval/x/a.png")
    assert labels(load_dataset(tmp_path)) == {"train": [0, 1], "validation": [1], "test": [0]}


def test_classes_whose_names_would_be_stored_alike_are_refused(tmp_path):
    names = ["a\nb", "a\\nb"]
    write(tmp_path, *(f"{name}/a.png" for name in names))
    table = write_table(tmp_path, [("file", "label"), *(("a\nb/a.png", name) for name in names)])
    for data, several in (tmp_path, None), (table, True), (([[[1]], [[2]]], names), None):
        with pytest.raises(InputError, match=r"different classes .* shown as a\\nb"):
            load_dataset(data, multi_label=several)


def test_a_folder_of_archives_says_to_unzip_them(tmp_path):
    with pytest.raises(InputError, match=r"Unzip test\.tar\.gz, train\.zip first"):
        load_dataset(write(tmp_path, "train.zip", "test.tar.gz", content=b"PK"))


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "data/cat/a.png", "elsewhere/b.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    for link, target in [("cat/up", "data"), ("same", "data"), ("up", "."), ("loop", "data/loop")]:
        (tmp_path / "data" / link).symlink_to(tmp_path / target)
    assert load_dataset(str(tmp_path / "data")).train.labels.tolist() == [0, 1]


def test_a_folder_that_many_links_lead_to_is_read_once(tmp_path):
    write(tmp_path, "data/cat/a.png", "data/dog/a.png", "30/a.png")
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / f"{level}/{name}").symlink_to(tmp_path / str(level + 1))
    (tmp_path / "data/dog/more").symlink_to(tmp_path / "0")
    assert labels(load_dataset(tmp_path / "data")) == {"train": [0, 1, 1]}


def test_class_names_and_paths_become_printable(tmp_path):
    raw = ["a\x1b[31m", "b\nc", os.fsdecode(b"caf\xe9"), "猫\u3000\u200d"]
    try:
        write(tmp_path, *(f"{name}/a.png" for name in raw))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == (r"a\x1b[31m", r"b\nc", r"caf\xe9", "猫\u3000\u200d")
    assert evaluation_split(dataset, raw[::-1]).labels.tolist() == [3, 2, 1, 0]

    write(tmp_path, *(f"{name}/\a.png" for name in raw[:3]), content=PNG[:50])
    with pytest.raises(InputError, match=r"caf\\xe9/\\x07\.png") as refusal:
        load_dataset(tmp_path)
    assert str(refusal.value).isprintable()
    assert load_dataset(tmp_path, skip_unreadable=True).notes[0].isprintable()
