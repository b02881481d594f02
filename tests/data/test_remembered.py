"""A table is read with the options of an earlier run, where they fit it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aajax.data.load import load_dataset
from aajax.data.options import TableOptions
from tests.data.tables import ROWS, label_names, outcome, write_images, write_table

REMEMBERED = TableOptions(
    file_column="photo", label_column="corrected", group_column="donor", split_column="fold"
)
CELLS = [
    (f"{at}.png", "ab"[at % 2], "xy"[at % 2], at // 2, "test" if at > 3 else "train")
    for at in range(6)
]


@pytest.fixture
def load(tmp_path):
    write_images(tmp_path, [file for file, *_ in CELLS])

    def load(header, rows=CELLS, remembered=REMEMBERED, **options):
        path = write_table(tmp_path, [("A title",), header.split(","), *rows])
        return load_dataset(path, remembered=remembered, **options)

    return load


def test_remembered_columns_win_over_the_usual_headers(load):
    dataset = load("Photo,label,Corrected,donor,fold")
    assert (dataset.class_names, len(dataset.test)) == (("x", "y"), 2)
    assert len(set(dataset.train.groups)) == 2


def test_the_headers_decide_where_a_remembered_column_is_missing(load):
    dataset = load("file,label,note,group,split")
    assert (dataset.class_names, len(dataset.test)) == (("a", "b"), 2)
    assert len(set(dataset.train.groups)) == 2


def test_the_users_options_win(load):
    header = "photo,label,corrected,donor,fold"
    dataset = load(header, label_column="label", group_column="none", split_column="none")
    assert (dataset.class_names, dataset.train.groups, dataset.test) == (("a", "b"), None, None)
    dataset = load(header, label_column="donor", split_column="none")
    assert (dataset.class_names, dataset.train.groups) == (("0", "1", "2"), None)


def test_options_that_name_no_column_always_count(load):
    rows = [("0.png", "a b", "train"), ("1.png", "b", "test")]
    remembered = TableOptions(label_separator=" ", split_column="none")
    assert label_names(load("file,label,split", rows, remembered)) == [["a", "b"], ["b"]]
    remembered = TableOptions(multi_label=False, split_column="none")
    assert load("file,label,split", rows, remembered).class_names == ("a b", "b")
    assert load("file,label,split", rows, remembered, label_separator=" ").multi_label


def test_several_label_columns_count_only_together(load):
    rows, remembered = (
        [("0.png", "x", 1, 0), ("1.png", "y", 0, 1)],
        TableOptions(label_column="a,b"),
    )
    assert load("file,label,a,b", rows, remembered).class_names == ("a", "b")
    assert load("file,label,a,c", rows, remembered).class_names == ("x", "y")


def test_a_remembered_column_of_lists_is_read_from_parquet(tmp_path):
    files = ["0.png", "1.png"]
    columns = {"photo": files, "label": ["a", "b"], "corrected": [["x", "y"], ["y"]]}
    pq.write_table(pa.table(columns), write_images(tmp_path, files) / "a.parquet")
    dataset = load_dataset(tmp_path / "a.parquet", remembered=REMEMBERED)
    assert label_names(dataset) == columns["corrected"]


def test_class_folders_ignore_it_unless_their_metadata_has_the_column(tmp_path):
    before = outcome(write_images(tmp_path, [file for file, _ in ROWS]))
    assert outcome(tmp_path, remembered=REMEMBERED) == before
    assert outcome(tmp_path, remembered=TableOptions(multi_label=True)) == before
    rows = [(*row, "xy"[at % 2]) for at, row in enumerate(ROWS)]
    write_table(tmp_path, [("file_name", "label", "note"), *rows], "metadata.csv")
    assert "is not used" in load_dataset(tmp_path, remembered=REMEMBERED).notes[0]
    write_table(tmp_path, [("file_name", "label", "corrected"), *rows], "metadata.csv")
    assert load_dataset(tmp_path, remembered=REMEMBERED).class_names == ("x", "y")
