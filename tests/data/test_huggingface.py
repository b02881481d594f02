"""Hugging Face datasets on disk. The integration tests read what `datasets` itself wrote."""

import json
import os
import subprocess
import sys
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from aajax.data.load import load_dataset
from aajax.data.tables import arrow
from aajax.data.tables.arrow import unpack
from aajax.data.tables.card import Card, find_card
from aajax.data.tables.shards import choose_shards
from aajax.errors import InputError
from tests.data.images import encode, noise, write
from tests.data.tables import CLASSES, ROWS, label_names, outcome, write_images, write_table
from tests.data.test_properties import damaged, scratch_folder
from tests.isolation import isolated


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    pytest.importorskip("datasets")
    root = tmp_path_factory.mktemp("written")
    write_images(root / "folder", [file for file, _ in ROWS])
    write_images(
        root / "splits",
        [f"{'test' if at > 14 else 'train'}/{file}" for at, (file, _) in enumerate(ROWS)],
    )
    script = Path(__file__).with_name("write_with_datasets.py")
    subprocess.run(isolated([sys.executable, str(script), str(root)]), check=True)
    return root


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "folder"),
    [
        *(
            (name, "folder")
            for name in ("one.parquet", "paths.parquet", "text.parquet", "saved", "withheld")
        ),
        *((name, "splits") for name in ("repo", "repo/data", "saved_splits", "metadata")),
    ],
)
def test_what_datasets_wrote_gives_what_the_class_folders_give(written, name, folder):
    assert outcome(written / name) == outcome(written / folder)


@pytest.mark.integration
def test_a_list_of_class_labels_is_several_labels(written):
    dataset = load_dataset(written / "lists.parquet")
    assert label_names(dataset) == [["cat", "dog"], [], ["cat"]]
    assert len(set(dataset.train.groups)) == 2


def parquet(path, rows=ROWS, names=None, **columns):
    images = [{"bytes": encode(noise(ROWS.index(row))), "path": Path(row[0]).name} for row in rows]
    labels = [names.index(label) if names else label for _, label in rows]
    table = pa.table({"img": images, "label": labels} | columns)
    if names:
        features = {key: {"_type": "ClassLabel", "names": names} for key in table.column_names[1:]}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=5)
    return path


def test_shards_in_any_order_give_what_the_class_folders_give(tmp_path):
    names = ["unused", *CLASSES[::-1]]
    parquet(tmp_path / "repo/data/train-00000-of-00002-0123456789abcdef.parquet", ROWS[::-2], names)
    parquet(tmp_path / "repo/data/train-00001-of-00002-fedcba9876543210.parquet", ROWS[::2], names)
    parquet(tmp_path / "repo/data/test-00000-of-00001.parquet", ROWS[:2], names, label=[-1, -1])
    parquet(tmp_path / "repo/data/unlabeled-00000-of-00001.parquet", ROWS[:2])
    write(tmp_path, "repo/assets/logo.png")
    folder = write_images(tmp_path / "folder", [file for file, _ in ROWS])
    assert outcome(tmp_path / "repo") == outcome(folder)
    assert load_dataset(tmp_path / "repo").notes == (
        "Left out 2 images without a label.",
        "Left out unlabeled-00000-of-00001.parquet as unlabeled.",
    )


def repository(root, names, card=None):
    """Writes two images into the first file, three into the second, and so on."""
    rows = iter(ROWS)
    for count, name in enumerate(names, 2):
        parquet(root / f"{name}.parquet", list(islice(rows, count)), label=[0, 1, 0, 1, 0][:count])
    if card:
        (root / "README.md").write_text(
            f"---\n{yaml.safe_dump(card, sort_keys=False)}---\n# Pets\n"
        )
    return root


def sharded(*splits):
    return [f"data/{split}-00000-of-00001" for split in splits]


def listing(**paths):
    files = [{"split": split, "path": path} for split, path in paths.items()]
    return {"configs": [{"config_name": "default", "data_files": files}]}


def naming(*names, **more):
    label = {"name": "label", "dtype": {"class_label": {"names": dict(enumerate(names))}}}
    return {"dataset_info": {"features": [{"name": "img", "dtype": "image"}, label], **more}}


CONFIGURATIONS = [{"config_name": name, "data_files": f"{name}/*"} for name in "ab"]
# The files, the card, the size of each split here, and the names of those splits in `datasets`.
LAYOUTS = [
    (["train", "dev", "eval", "extra"], None, (2, 3, 4), "train validation test"),
    (["train", "val", "dev", "test"], None, (2, 7, 5), "train validation test"),
    (["train/0000", "dev/0000", "eval/0000"], None, (2, 3, 4), "train validation test"),
    (sharded("train", "dev", "eval", "extra"), None, (2, 3, 4), "train dev eval"),
    (sharded("train", "dev", "validation", "test"), None, (2, 4, 5), "train validation test"),
    (sharded("train", "train_extra", "eval", "test"), None, (2, 0, 5), "train test"),
    (["train-part0/0000", "train-part0/0001", "train-part1/0000"], None, (9, 0, 0), "train"),
    (["train_1", "train_2", "dev0", "dev1"], None, (5, 9, 0), "train validation"),
    (["a", "b", "c", "d"], listing(train=["a.*", "c.*"], test="b.*"), (6, 0, 3), "train test"),
    (["train_64", "train_224"], listing(train="train_224.parquet"), (3, 0, 0), "train"),
    (
        ["a/train", "b/train"],
        {"configs": [CONFIGURATIONS[0], CONFIGURATIONS[1] | {"default": True}]},
        (3, 0, 0),
        "train",
    ),
]


@pytest.mark.parametrize(("names", "card", "sizes"), [row[:3] for row in LAYOUTS])
def test_the_files_of_each_split(tmp_path, names, card, sizes):
    dataset = load_dataset(repository(tmp_path, names, card))
    assert tuple(len(x or ()) for x in (dataset.train, dataset.validation, dataset.test)) == sizes
    assert bool(dataset.notes) == (sum(sizes) < sum(range(2, 2 + len(names))))


@pytest.mark.integration
def test_datasets_finds_the_same_splits_and_class_names(tmp_path):
    pytest.importorskip("datasets")
    folders = [repository(tmp_path / str(at), *row[:2]) for at, row in enumerate(LAYOUTS)]
    folders.append(repository(tmp_path / "named", ["train"], naming("owl", "bat")))
    parquet(tmp_path / "renamed/train.parquet", ROWS[:2], list(CLASSES))
    folders.append(repository(tmp_path / "renamed", [], naming("owl", "bat", "cat")))
    script = """if True:
        import json, sys, datasets
        for folder in sys.argv[1:]:
            splits = datasets.load_dataset(folder)
            name = getattr(splits["train"].features["label"], "int2str", str)
            print(json.dumps({key: sorted(map(name, x["label"])) for key, x in splits.items()}))
    """
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "home")}
    command = isolated([sys.executable, "-c", script, *folders])
    lines = subprocess.check_output(command, env=os.environ | offline).splitlines()
    splits = [*(row[3] for row in LAYOUTS), "train", "train"]
    for folder, line, theirs in zip(folders, lines, splits, strict=True):
        dataset = load_dataset(folder)
        ours = [sorted(dataset.class_names[at] for at in x.labels) for x in dataset.splits.values()]
        assert ours == [json.loads(line)[name] for name in theirs.split()], folder


@pytest.mark.parametrize(
    ("names", "card", "message"),
    [
        (["small/train-0", "large/train-0"], None, "different datasets"),
        (["train_v1", "train_v2"], None, "train_v1.parquet, train_v2.parquet look like different"),
        (sharded("train_64", "train_224"), None, "different datasets"),
        (["data", "test"], None, "data.parquet does not name one of the splits"),
        (["trn", "tst"], None, "trn.parquet, tst.parquet does not name"),
        (["train-0-of-3", "train-2-of-3"], None, "3 files .* has 2: train-0-of-3.parquet, train-2"),
        (["train", "test-00001-of-00002"], None, "2 files .* has 1: test-00001-of-00002.parquet"),
        (["train-0-of-1", "train-0-of-2", "train-1-of-2"], None, "train-0-of-1.* not numbered"),
        (["train-0-of-2-a", "train-0-of-2-b"], None, "train-0-of-2-a.* not numbered"),
        (["train_64", "train_224"], None, "train_224.parquet, train_64.parquet are not numbered"),
        (["train", "train_2"], None, "train.parquet, train_2.parquet are not numbered"),
        (["train/0000", "train/0002"], None, "train/0002.parquet are not numbered"),
        (["train-part0/0000", "train-part2/0000"], None, "train-part2/0000.parquet are not"),
        (["train"], listing(train="train*", test="test*"), "the split test, which has no file"),
        (
            ["train/0000"],
            naming("a", "b", splits=[{"name": "train", "num_examples": 9}]),
            "train 9 rows, but there are 2 in train/0000.parquet",
        ),
        (["a/train", "b/test"], {"configs": CONFIGURATIONS}, "lists the configurations a, b"),
        (["train"], naming("a"), "row 2 of train.parquet has the class number 1"),
        (["train"], naming("a", "a"), "classes 0 and 1 the same name, a"),
        (["train"], {"dataset_info": {"features": 5}}, "cannot read the YAML at the top of"),
    ],
)
def test_files_that_are_not_one_whole_dataset_are_refused(tmp_path, names, card, message):
    with pytest.raises(InputError, match=message):
        load_dataset(repository(tmp_path, names, card))


@given(st.sets(st.sampled_from([(at, of) for of in (1, 2, 3) for at in range(of)])), st.booleans())
def test_only_a_whole_series_of_shards_is_taken(found, from_one):
    files = [Path(f"/train-{at + from_one:05}-of-{of:05}.parquet") for at, of in found]
    if found in [{(at, of) for at in range(of)} for of in (1, 2, 3)]:
        assert [shard.path for shard in choose_shards(Path("/"), files, Card())[0]] == files
    else:
        with pytest.raises(InputError):
            choose_shards(Path("/"), files, Card())


@pytest.mark.parametrize("inside", ["", "data", "data/train-00000-of-00001.parquet"])
def test_a_card_names_the_classes_and_keeps_their_order(tmp_path, inside):
    _, *before = outcome(parquet(tmp_path / "data/train-00000-of-00001.parquet", label=[0, 1] * 9))
    repository(tmp_path, [], naming("owl", "bat"))
    assert outcome(tmp_path / inside) == (("owl", "bat"), *before)


@pytest.mark.parametrize("labels", [(0, 1, -1), ("owl", "bat")])
def test_class_names_from_a_card_for_a_metadata_file(tmp_path, labels):
    repository(write_images(tmp_path, ["0.png", "1.png", "2.png"]), [], naming("owl", "bat"))
    rows = [(f"{at}.png", label) for at, label in enumerate(labels)]
    write_table(tmp_path, [("image_file_name", "label"), *rows], "metadata.csv")
    train, names = (dataset := load_dataset(tmp_path)).train, dataset.class_names
    found = {train.store.path(row)[-5:]: names[train.labels[row]] for row in train.rows}
    assert found == {"0.png": "owl", "1.png": "bat"}


def test_class_names_from_an_early_version_of_datasets(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["owl", "bat"]}}
    (tmp_path / "dataset_infos.json").write_text(json.dumps({"a--b": {"features": features}}))
    assert load_dataset(repository(tmp_path, ["train"])).class_names == ("owl", "bat")


@given(st.data())
def test_a_damaged_card_is_read_or_refused(data):
    card = listing(train="train*") | naming("a", "b", splits=[{"name": "train", "num_examples": 2}])
    with scratch_folder() as folder:
        content = data.draw(damaged(f"---\n{yaml.safe_dump(card)}---\n".encode()))
        (folder / "README.md").write_bytes(content)
        found = find_card(folder, [folder / "train.parquet"])
        assert all(isinstance(name, str) for each in found.class_names.values() for name in each)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["bat", "owl", "bat"], "classes 0 and 2 the same name, bat"),
        (["é", "e\u0301 "], "classes 0 and 1 the same name, é"),
        (["bat", " "], "class 1 an empty name"),
    ],
)
def test_declared_classes_are_never_merged(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_dataset(parquet(tmp_path / "a.parquet", ROWS[:2], [*names, *CLASSES]))


def test_minus_one_among_plain_numbers_is_refused(tmp_path):
    with pytest.raises(InputError, match="the label is -1 in row 3"):
        load_dataset(parquet(tmp_path / "a.parquet", ROWS[:3], label=[0, 1, -1]))


@pytest.mark.parametrize(
    ("column", "length", "in_a_list", "limit"),
    [
        ("label", 100_000, 0, "10,000 characters in row 1"),
        ("group", 100_000, 0, "10,000 characters in row 1"),
        ("label", 9_000, 2, "10,000 characters in row 1"),
        ("label", 9_000, 0, "1 MiB of text"),
    ],
)
def test_huge_cells_are_refused_before_all_are_read(
    tmp_path, monkeypatch, column, length, in_a_list, limit
):
    monkeypatch.setattr(arrow, "MAX_BYTES", 2**20)
    cells = pa.DictionaryArray.from_arrays(np.zeros(2_000, np.int32), ["x" * length])
    if in_a_list:
        cells = pa.ListArray.from_arrays(range(0, len(cells) + 1, in_a_list), cells)
    plain = {"image": [b"?"] * len(cells), "label": range(len(cells))}
    pq.write_table(pa.table(plain | {column: cells}), tmp_path / "a.parquet", store_schema=False)
    tracemalloc.start()
    with pytest.raises(InputError, match=f"column {column} of a.parquet is over .* {limit}"):
        load_dataset(tmp_path / "a.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000 * length / 2


def test_the_length_of_lists_is_checked_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "MAX_CELLS", 3)
    with pytest.raises(InputError, match=r"label of a\.parquet is over the limit of 3 cells"):
        load_dataset(parquet(tmp_path / "a.parquet", ROWS[:2], label=[[2, 3], [3, 4]]))


def test_a_long_text_in_an_unused_column_does_no_harm(tmp_path):
    assert len(load_dataset(parquet(tmp_path / "a.parquet", note=["x" * 20_000] * 18)).train) == 18


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [0, 3]}, "row 2 of a.parquet has the class number 3"),
        ({"label": [-1, -1]}, "no row has a label"),
        ({"img": [{"bytes": b"junk"}] * 2}, r"the image in row 1 of .*a\.parquet"),
        ({"img": [b"junk", None]}, "img is empty in row 2"),
    ],
)
def test_a_fault_is_named_with_its_row(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        load_dataset(parquet(tmp_path / "a.parquet", ROWS[:2], list(CLASSES), **columns))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "cannot read"),
        (lambda _: b"version https://git-lfs", "Git LFS"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    path = parquet(tmp_path / "a.parquet")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_dataset(path)


def test_the_cache_is_written_again_only_if_it_or_the_file_changed(tmp_path, capsys):
    path = parquet(tmp_path / "a.parquet")
    before = outcome(path)
    assert (outcome(path), capsys.readouterr().err.count("Reading")) == (before, 1)
    unpack(path, "img").path.write_bytes(b"cut")
    assert outcome(path) == before
    assert len(load_dataset(parquet(path, ROWS[:5])).train) == 5


@pytest.mark.parametrize("place", [0, 0.5, 0.97, 0.999])
def test_a_damaged_copy_is_made_again(tmp_path, place):
    before = outcome(path := parquet(tmp_path / "a.parquet"))
    copy = unpack(path, "img").path
    content, status = bytearray(copy.read_bytes()), copy.stat()
    content[int(place * len(content))] ^= 1
    copy.write_bytes(content)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert outcome(path) == before
    assert copy.read_bytes() != content


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path = parquet(tmp_path / "a.parquet")
    pq.write_table(pq.read_table(path), path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"golden", b"wooden"))
    with pytest.raises(InputError, match=r"cannot read a\.parquet .*checksum"):
        load_dataset(path)


def test_the_next_run_removes_a_partial_copy(tmp_path):
    copy = unpack(path := parquet(tmp_path / "a.parquet"), "img").path
    copy.with_name(f"partial-{'0' * 32}").write_bytes(b"half")
    load_dataset(path)
    assert list(copy.parent.iterdir()) == [copy]


def test_images_are_streamed(tmp_path):
    images = [noise(seed, 128, 128).tobytes() for seed in range(400)]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", write_batch_size=8)
    tracemalloc.start()
    sizes = unpack(tmp_path / "a.parquet", "image").sizes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(sizes) / 4


def test_metadata_files_of_splits(tmp_path):
    for split, rows in ("train", ROWS[:15]), ("test", ROWS[15:]):
        for file, _ in rows:
            content = encode(noise([name for name, _ in ROWS].index(file)))
            write(
                tmp_path,
                f"folder/{split}/{file}",
                f"hub/{split}/{Path(file).name}",
                content=content,
            )
        lines = (json.dumps({"file_name": Path(file).name, "label": label}) for file, label in rows)
        (tmp_path / f"hub/{split}/metadata.jsonl").write_text("\n".join(lines))
    assert outcome(tmp_path / "hub") == outcome(tmp_path / "folder")
    (tmp_path / "hub/test/é 16.png").unlink()
    with pytest.raises(InputError, match=r"row 2 of test/metadata\.jsonl"):
        load_dataset(tmp_path / "hub")


@pytest.mark.parametrize(
    "add",
    [
        lambda root: write_table(root, [("file_name", "caption"), *ROWS], "metadata.csv"),
        lambda root: write_table(
            root,
            [("file_name", "label"), *((file, len(name)) for file, name in ROWS[3:])],
            "metadata.csv",
        ),
        lambda root: write(root, "metadata.jsonl", content=b"junk"),
        lambda root: parquet(root / "export.parquet", ROWS[:4]),
    ],
)
def test_class_folders_stay_class_folders_beside_a_file_that_adds_nothing(tmp_path, add):
    before = outcome(write_images(tmp_path, [file for file, _ in ROWS]))
    add(tmp_path)
    assert outcome(tmp_path) == before
    assert "is not used" in load_dataset(tmp_path).notes[0]


def test_a_split_without_a_metadata_file_does_not_vanish(tmp_path):
    write_images(tmp_path, [*(f"train/{file}" for file, _ in ROWS), "test/1.png"])
    rows = [(*row, at) for at, row in enumerate(ROWS)]
    write_table(tmp_path / "train", [("file_name", "label", "group"), *rows], "metadata.csv")
    assert "Left out test as unlabeled." in load_dataset(tmp_path).notes
    write_images(tmp_path, [f"val/{file}" for file, _ in ROWS])
    with pytest.raises(InputError, match="train has a metadata file, and val has none"):
        load_dataset(tmp_path)


def test_metadata_wins_where_it_says_more_than_the_folders(tmp_path):
    write_images(tmp_path, [file for file, _ in ROWS])
    rows = [(file, "ab"[at % 2]) for at, (file, _) in enumerate(ROWS)]
    write_table(tmp_path, [("file_name", "label"), *rows], "metadata.csv")
    assert load_dataset(tmp_path).class_names == ("a", "b")
    rows = [(*row, at // 2) for at, row in enumerate(ROWS)]
    write_table(tmp_path, [("file_name", "label", "group"), *rows], "metadata.csv")
    assert len(set(load_dataset(tmp_path).train.groups)) == 9


def test_metadata_that_may_hold_splits_is_not_passed_over(tmp_path):
    write_images(tmp_path, [file for file, _ in ROWS])
    rows = [(*row, "test" if at > 14 else "train") for at, row in enumerate(ROWS)]
    write_table(tmp_path, [("file_name", "label", "set"), *rows], "metadata.csv")
    with pytest.raises(InputError, match='`split_column="set"`'):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, split_column="set").test) == 3
