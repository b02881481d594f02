"""Hugging Face datasets on disk. The integration tests read what `datasets` itself wrote."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aajax.data.load import load_dataset
from aajax.data.tables.arrow import unpack
from aajax.errors import InputError
from tests.data.images import encode, noise, write
from tests.data.tables import CLASSES, ROWS, label_names, outcome, write_images, write_table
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


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["small/train-0.parquet", "large/train-0.parquet"], "different datasets"),
        (["train.parquet", "extra.parquet"], "extra.parquet does not name a split"),
        (["train.parquet", "dev.parquet"], "dev.parquet is of a split other than"),
    ],
)
def test_files_that_are_not_one_dataset_are_refused(tmp_path, names, message):
    for name in names:
        parquet(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)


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
