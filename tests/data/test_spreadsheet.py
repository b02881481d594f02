"""CSV and TSV files, as people and spreadsheets write them."""

import json
import pickle
import subprocess
import sys
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aajax.data import options as data_options
from aajax.data import waiting
from aajax.data.load import load_dataset
from aajax.data.names import SPLIT_WORDS
from aajax.data.splits.cuts import hold_out
from aajax.data.tables import table, text
from aajax.errors import InputError
from tests.data.images import write
from tests.data.tables import ROWS, as_text, label_names, outcome, write_images, write_table
from tests.isolation import isolated

HEADER = ("file", "label")
CLEAN = as_text([HEADER, *ROWS])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("photos"), [file for file, _ in ROWS])


@pytest.fixture(scope="module")
def expected(photos):
    return outcome(photos)


@pytest.fixture
def load(tmp_path):
    """Loads rows of a table. Its images are 0.png to 5.png."""
    write_images(tmp_path, [f"{index}.png" for index in range(6)])

    def load(header, *rows, **options):
        return load_dataset(write_table(tmp_path, [header.split(","), *rows]), **options)

    return load


def numbered(*labels):
    return [(f"{index}.png", label) for index, label in enumerate(labels)]


def with_files(change):
    return as_text([HEADER, *((change(file), label) for file, label in ROWS)])


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": as_text([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "semicolons": as_text([HEADER, *ROWS], delimiter=";"),
    "sep line": "sep=;\r\n" + as_text([HEADER, *ROWS], delimiter=";"),
    "all quoted": as_text([HEADER, *ROWS], quoting=1),
    "old Mac lines": CLEAN.replace("\r\n", "\r"),
    "blank rows": "\n,\n" + CLEAN.replace("\r\n", "\n,\n\n"),
    "title": 'Image,\n"Labels; by Ann, 2024",\n\n' + CLEAN,
    "empty columns": as_text([("", *row, "", "") for row in [HEADER, *ROWS]]),
    "stray spaces": CLEAN.replace(",", " ,  ").replace("\r\n", "\xa0\n "),
    "headers": CLEAN.replace("file,label", "File Name,CLASS"),
    "other order": as_text([row[::-1] for row in [HEADER, *ROWS[::-1]]]),
    "index of pandas": as_text([("", *HEADER), *((at, *row) for at, row in enumerate(ROWS))]),
    "notes": as_text([(*HEADER, "note"), *((*row, 'a "b",\nc;d') for row in ROWS)]),
    "notes in Latin-1": as_text([(*HEADER, "note"), *((*row, "\udce9") for row in ROWS)]),
    "two files joined": CLEAN + CLEAN,
    "backslashes": with_files(lambda file: ".\\" + file.replace("/", "\\")),
    "drive letter": with_files(lambda file: "C:\\Users\\Ann\\photos\\" + file.replace("/", "\\")),
    "letter case": with_files(str.upper),
    "macOS accents": unicodedata.normalize("NFD", CLEAN),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_what_the_class_folders_give(photos, expected, name):
    content = SPELLINGS[name]
    path = photos / "labels.csv"
    path.write_bytes(
        content.encode(errors="surrogateescape") if isinstance(content, str) else content
    )
    assert outcome(path) == expected


@given(st.permutations(ROWS), st.sampled_from(",;\t"), st.sampled_from([0, 1]), st.text(max_size=9))
def test_any_order_dialect_and_remark_give_the_same(
    photos, expected, rows, delimiter, quoting, note
):
    cells = [(*HEADER, "note"), *((*row, note) for row in rows)]
    (photos / "any.tsv").write_bytes(as_text(cells, delimiter=delimiter, quoting=quoting).encode())
    assert outcome(photos / "any.tsv") == expected


@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.binary(max_size=9), st.booleans())
def test_a_damaged_table_loads_or_is_refused(photos, at, length, junk, is_json):
    lines = "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS)
    content, path = (
        (lines if is_json else CLEAN).encode(),
        photos / f"a.{'jsonl' if is_json else 'csv'}",
    )
    path.write_bytes(content[:at] + junk + content[at + length :])
    with suppress(InputError):
        assert len(ROWS) - 3 <= len(load_dataset(path).train) <= len(ROWS)


def test_files_with_macos_accents_are_found_and_ordered_as_in_their_folders(tmp_path):
    write_images(tmp_path, [unicodedata.normalize("NFD", file) for file, _ in ROWS])
    assert outcome(write_table(tmp_path, [HEADER, *ROWS])) == outcome(tmp_path)


def test_a_split_column_gives_what_split_folders_give(tmp_path):
    splits = ["Training"] * 12 + ["valid_set"] * 3 + ["seg_test"] * 3
    rows = [
        (f"{split}/{file}", label, split) for (file, label), split in zip(ROWS, splits, strict=True)
    ]
    write_images(tmp_path, [file for file, *_ in rows])
    path = write_table(tmp_path, [(*HEADER, "Split"), *rows[::-1]])
    assert outcome(path) == outcome(tmp_path)
    assert list(load_dataset(path, split_column="none").splits) == ["train"]


@pytest.mark.parametrize("form", ["{0}/{1}/{2}.png", "{1}/{0}/{2}.png"])
@pytest.mark.parametrize("spell", [str, lambda path: "./" + path.replace("/", "\\")])
def test_paths_in_split_folders_give_what_those_folders_give(form, spell, tmp_path):
    splits = ["train"] * 12 + ["val"] * 3 + ["test"] * 3
    rows = [(form.format(splits[at], label, at), label) for at, (_, label) in enumerate(ROWS)]
    write_images(tmp_path, [file for file, _ in rows])
    path = write_table(tmp_path, [HEADER, *((spell(file), label) for file, label in rows)])
    assert outcome(path) == outcome(tmp_path)
    assert list(load_dataset(path, split_column="none").splits) == ["train"]
    with pytest.raises(InputError, match=r"split is unclear in row 20 \(a/b/c\.png"):
        load_dataset(write_table(tmp_path, [HEADER, *rows, ("a/b/c.png", "NA")]))


def test_classes_named_like_splits_are_classes(tmp_path):
    rows = [(f"{name}/1.png", name) for name in ("train", "test", "car", "bus")]
    write_images(tmp_path, [file for file, _ in rows])
    assert len(load_dataset(write_table(tmp_path, [HEADER, *rows])).train) == 4


@pytest.mark.parametrize(
    "folders", [("pre-test", "training", "post-test"), ("train", "test", "a", "b")]
)
def test_paths_that_name_splits_unclearly_are_refused(tmp_path, folders):
    rows = [(f"{folder}/{label}.png", label) for folder in folders for label in "xy"]
    path = write_table(write_images(tmp_path, [file for file, _ in rows]), [HEADER, *rows])
    with pytest.raises(InputError, match=r'split is unclear in row .*`split_column="none"`'):
        load_dataset(path)
    assert len(load_dataset(path, split_column="none").train) == len(rows)


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def with_column(*cells):
    return [(f"{at}.png", at % 2, cell) for at, cell in enumerate(cells)]


@pytest.mark.parametrize(("no", "yes"), [("False", "True"), ("FALSE", "TRUE"), (0, 1)])
def test_is_valid_is_the_split(load, no, yes):
    rows = with_column(no, no, no, no, yes, yes)
    dataset = load("file,label,is_valid", *rows)
    assert sizes(dataset) == {"train": 4, "validation": 2}
    assert {dataset.train.store.path(row)[-5:] for row in dataset.validation.rows} == {
        "4.png",
        "5.png",
    }
    assert sizes(load("file,label,is_valid", *rows, split_column="none")) == {"train": 6}


@pytest.mark.parametrize(("option", "train"), [(None, 4), ("none", 6)])
def test_is_valid_is_no_class_among_columns_of_0_and_1(load, option, train):
    rows = [(f"{at}.png", at % 2, 1 - at % 2, at > 3) for at in range(6)]
    dataset = load("file,dark,bright,is_valid", *rows, split_column=option)
    assert (dataset.class_names, len(dataset.train)) == (("bright", "dark"), train)


def test_a_table_without_training_rows_names_the_way_out(load):
    with pytest.raises(InputError, match=r'only validation images.*`split_column="none"`'):
        hold_out(load("file,label,is_valid", *with_column(1, 1)))


@pytest.mark.parametrize(
    "cells",
    [
        ("pre-test", "training", "post-test") * 2,
        ("valid", "not valid") * 3,
        ("seg_train", "seg_test") * 3,
        ("test",) * 6,
    ],
)
def test_an_unrelated_column_is_not_the_split(load, cells):
    assert sizes(load("file,label,phase", *with_column(*cells))) == {"train": 6}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("set", ("train", "train", "train", "Train", "test", "test_set")),
        ("is_test", (0, 0, 0, 0, 1, 1)),
        ("is_train", (1, 1, 1, 1, 0, 0)),
    ],
)
def test_a_column_that_may_be_the_split_is_refused_until_the_user_says(load, header, cells):
    rows, message = with_column(*cells), f'`split_column="{header}"`.*`split_column="none"`'
    with pytest.raises(InputError, match=message):
        load(f"file,label,{header}", *rows)
    with pytest.raises(InputError, match=message):
        load(f"file,a,b,{header}", *((file, a, 1 - a, cell) for file, a, cell in rows))
    assert sizes(load(f"file,label,{header}", *rows, split_column=header)) == {
        "train": 4,
        "test": 2,
    }
    assert sizes(load(f"file,label,{header}", *rows, split_column="none")) == {"train": 6}


@given(
    st.lists(
        st.sampled_from([*SPLIT_WORDS, "", "pre-test", "not valid", "x"]), min_size=4, max_size=4
    )
)
def test_a_column_under_another_header_never_splits_the_data_unasked(photos, cells):
    rows = [(*row, cell) for row, cell in zip(ROWS[:4], cells, strict=True)]
    path = write_table(photos, [(*HEADER, "phase"), *rows], "phases.csv")
    if len(set(cells)) > 1 and set(cells) <= {*SPLIT_WORDS, ""}:
        with pytest.raises(InputError, match='`split_column="phase"`'):
            load_dataset(path)
    else:
        assert sizes(load_dataset(path)) == {"train": 4}


@pytest.mark.parametrize("blank", [0, 3])
def test_a_blank_cell_does_not_hide_a_column_of_splits(load, blank):
    rows = with_column(*("" if at == blank else "test" if at > 3 else "train" for at in range(6)))
    with pytest.raises(InputError, match='`split_column="set"`'):
        load("file,label,set", *rows)
    with pytest.raises(InputError, match=rf"row {blank + 2} \(empty\)"):
        load("file,label,set", *rows, split_column="set")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("1", "1.0", "2.00", "10"), ("1", "10", "2")),
        (("01", "02"), ("01", "02")),
        (("1.0", "1.5"), ("1.0", "1.5")),
        (("-1", "1"), ("-1", "1")),
        (("None", "crack", "NA"), ("NA", "None", "crack")),
        (("tench, Tinca tinca", "goldfish"), ("goldfish", "tench, Tinca tinca")),
        (("hot dog", "dog", "not hot dog"), ("dog", "hot dog", "not hot dog")),
        (("cat;", "dog"), ("cat", "dog")),
        (("['cat']", "[dog]"), ("cat", "dog")),
        (("a\x1bb", "<b>"), ("<b>", "a\\x1bb")),
    ],
)
def test_class_names(load, labels, classes):
    dataset = load("file,label", *numbered(*labels))
    assert (dataset.class_names, dataset.multi_label) == (classes, False)


LISTS = [["cat"], ["cat", "sea lion"], ["dog", "sea lion"], [], ["dog"]]
FLAGS = [
    (f"{at}.png", *(int(x in names) for x in ("dog", "cat", "sea lion")))
    for at, names in enumerate(LISTS)
]


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        ("file,label", numbered(*map(";".join, LISTS)), {}),
        ("file,Labels", numbered(*map(" | ".join, LISTS)), {}),
        ("file,tags", numbered(*map(", ".join, LISTS)), {"label_separator": ","}),
        ("file,label", numbered(*map(str, LISTS)), {}),
        ("file,label", numbered(*(str(np.array(names)) for names in LISTS)), {}),
        ("file,dog,cat,sea lion", FLAGS, {}),
        (
            "file,dog,cat,sea lion,age",
            [(*row, 7) for row in FLAGS],
            {"label_column": "cat,Dog,sea lion"},
        ),
        (
            "file,label",
            [(f"{at}.png", name) for at, names in enumerate(LISTS) for name in names or [""]][::-1],
            {"multi_label": True},
        ),
    ],
)
def test_spellings_of_several_labels(load, header, rows, options):
    dataset = load(header, *rows, **options)
    assert (dataset.multi_label, dataset.train.labels.dtype) == (True, np.int32)
    assert label_names(dataset) == LISTS


def test_minus_one_is_a_class_if_the_user_says_so(load):
    dataset = load("file,label", *numbered(0, 1, -1), multi_label=False)
    assert dataset.class_names == ("-1", "0", "1")


@pytest.mark.parametrize("header", ["image_file_name", "photo_file_name"])
def test_the_headers_that_datasets_takes_for_files(load, header):
    assert len(load(f"{header},label", *numbered("a", "b")).train) == 2


def test_a_slow_table_shows_its_progress(load, monkeypatch, capsys):
    monkeypatch.setattr(waiting, "FIRST_SECONDS", 0)
    load("file,label", *numbered("a", "b"))
    assert {"finding images: 1/2", "checking images: 1/2"} <= {*capsys.readouterr().err.split("\n")}


def test_one_hot_columns_are_one_label_an_image(load):
    dataset = load("image,b,a", ("0.png", "1.0", "0.0"), ("1.png", "FALSE", "TRUE"))
    assert (dataset.class_names, dataset.train.rows.tolist()) == (("a", "b"), [0, 1])
    assert dataset.train.store.path(0).endswith("1.png")


def test_a_class_of_one_image_is_pointed_out(load):
    (note,) = load("file,label", *numbered(*["cat"] * 5, "cta")).notes
    assert "row 7 (cta)" in note


def test_a_list_without_quotes_is_a_list(load):
    dataset = load("file,label", *numbered("[cat, sea lion]", "[dog]"))
    assert label_names(dataset) == [["cat", "sea lion"], ["dog"]]


def test_splitting_can_be_switched_off(load):
    rows = numbered("red", "orange", "orange red", "a;b")
    assert len(load("file,labels", *rows, multi_label=False).class_names) == 4


def test_several_labels_that_were_asked_for_but_not_found_need_a_separator(load):
    rows = numbered("haze primary", "clear primary")
    assert len(load("file,label", *rows).class_names) == 2
    with pytest.raises(InputError, match='`label_separator=" "`'):
        load("file,label", *rows, multi_label=True)
    assert len(load("file,label", *rows, label_separator=" ").class_names) == 3


def test_columns_can_be_named(load):
    rows = [(f"{at}.png", "x", at % 2, at // 2, "test" if at > 3 else "train") for at in range(6)]
    names = {
        "file_column": "ID",
        "label_column": "dx",
        "group_column": "Class",
        "split_column": "fold",
    }
    dataset = load("id,label,dx,class,fold", *rows, **names)
    assert (dataset.class_names, len(dataset.test), len(set(dataset.train.groups))) == (
        ("0", "1"),
        2,
        2,
    )


def test_an_unused_column_of_patients_is_pointed_out(load):
    rows = [(f"{at}.png", at % 2, at // 2) for at in range(6)]
    (note,) = load("file,label,Patient ID", *rows).notes
    assert "Patient ID is not used" in note
    assert load("file,label,Patient ID", *rows, group_column="none").notes == ()


@pytest.mark.parametrize("withheld", ["", "-1"])
def test_a_test_split_without_labels_is_left_out(load, withheld):
    dataset = load(
        "file,label,split",
        ("0.png", 0, "train"),
        ("1.png", 1, "train"),
        ("2.png", withheld, "test"),
    )
    assert (list(dataset.splits), dataset.notes) == (
        ["train"],
        ("Left out 1 image without a label.",),
    )


TWO = numbered("cat", "dog")


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("file,label", [*TWO, (), ("9.png", "cat")], r"no file for row 5 \(9.png\)"),
        ("file,label", [*TWO, ("2.png", " ")], "no label in row 4"),
        ("file,label", [*TWO, ("", "cat")], "file is empty in row 4"),
        (
            "file,label",
            [*TWO, ("./0.png", "dog")],
            "row 2 and row 4 list .*0.png with different labels",
        ),
        ("file,label", [*TWO, ("2.png", "Cat")], "row 2 has the label cat, and row 4 has Cat"),
        ("file,label", numbered("7", "07"), "row 2 has the label 7, and row 3 has 07"),
        ("file,label", numbered("1", "2", "NaN"), "row 4 has the label NaN, which means"),
        ("file,label", [*TWO, ("2.png", "#N/A")], "row 4 has the label #N/A"),
        ("file,label", [*TWO, ("2.png", "cat dog")], 'row 4 .* `label_separator=" "`'),
        ("file,label", [*TWO, ("2.png", "cat, fox")], 'row 4 .* `label_separator=","`'),
        ("file,tags", numbered("haze primary", "clear primary"), "one class or several"),
        ("file,labels", numbered("sea lion", "cat"), "`multi_label=False`"),
        ("file,label,is_valid", with_column(0, "maybe"), r"True or False.*row 3 \(maybe\)"),
        ("file,label", numbered("[0, 1, 1]", "[1, 0, 0]"), "lists of 0 and 1"),
        ("file,label", numbered("[0. 1. 1.]", "[1. 0. 0.]"), "lists of 0 and 1"),
        ("file,label", [*TWO, ("2.png", "cat", "dog")], "row 4 has more cells than the header"),
        ("file,label", numbered("cat", "cat"), "At least two"),
        ("file,label", [], "no rows"),
        ("file,label,Class", TWO, "label, Class could each be the label column.*`label_column`"),
        ("file,path,label", TWO, "file, path could each be the file column"),
        ("file,label,label", TWO, "two columns have the header label"),
        ("file,dx", TWO, "The columns are file, dx. Choose one with `label_column`"),
        ("0.png,cat", TWO, "Add a header row.*begins with: 0.png,cat"),
        ("file,a,b", [("0.png", 1, 1), ("1.png", 0, "")], "row 3 has nothing in the column b"),
        ("file,label,split", [(*TWO[0], "train"), (*TWO[1], "trn")], r"row 3 \(trn\)"),
        ("file,label", numbered("0", "1", "-1.0"), "the label is -1 in row 4"),
        ("file,label", numbered("a", "b" * 10_001), "row 3 has over 10,000 characters"),
        ("file,é,e\u0301", [("0.png", 1, 0), ("1.png", 0, 1)], "two columns have the header é"),
        ("a_file_name,b_file_name,label", TWO, "could each be the file column"),
        ("file,label,split", [(*TWO[0], "train"), TWO[1]], r"row 3 \(empty\)"),
        ("file,label,split", [(*TWO[0], "train"), (*TWO[0], "test")], "in different splits"),
        (
            "file,label,split",
            [(*TWO[0], "train"), (*TWO[1], "train"), ("2.png", "fox", "val")],
            r"no training image has the class in row 4 \(fox\)",
        ),
        ("file,label,group", [(*TWO[0], "a"), TWO[1]], "group is empty in row 3"),
        (
            "file,label,group,split",
            [(*TWO[0], "007", "train"), (*TWO[1], "7.0", "test")],
            r"group 7.0 is in the train split \(row 2\) and in the test split \(row 3\)",
        ),
    ],
)
def test_a_fault_is_named_with_its_row(load, header, rows, message):
    with pytest.raises(InputError, match=f"labels.csv: .*{message}"):
        load(header, *rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'file,label,note\n0.png,a,"big\n1.png,b,\n', "row 2 .* quotation marks"),
        ("a.csv", b"file,label\n0.png,caf\xe9\n1.png,b\n", r"row 2 .*caf\\xe9, which is not UTF-8"),
        ("a.csv", b"PK\x03\x04", "a zip archive"),
        ("a.csv", b"", "an empty file"),
        ("a.xlsx", b"PK\x03\x04", "Save its sheet as CSV"),
        ("a.jsonl", b'{"file": "0.png"}\n[1]', "row 2 is not an object"),
        ("a.jsonl", b"[" * 100_000, "row 1 is not JSON"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_sound_table_is_refused(tmp_path, name, content, message):
    write(tmp_path, name, content=content)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (text, "MAX_BYTES"),
        (table, "MAX_ROWS"),
        (table, "MAX_COLUMNS"),
        (data_options, "MAX_LABEL_CELLS"),
    ],
)
def test_limits(load, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="limit"):
        load("file,label", *numbered("a;b", "b"))


def test_unreadable_and_missing_files_can_be_skipped(load, tmp_path):
    write(tmp_path, "2.png", content=b"junk")
    rows = numbered("a", "b", "a")
    with pytest.raises(InputError, match=r"2\.png in row 4 of"):
        load("file,label", *rows)
    dataset = load("file,label", *rows, ("gone.png", "b"), skip_unreadable=True)
    assert (len(dataset.train), [path.name for path in dataset.skipped]) == (
        2,
        ["2.png", "gone.png"],
    )


def test_worker_processes_get_the_images_without_the_table(load):
    split = load("file,label,note", *((*row, "remark") for row in TWO)).train
    content = pickle.dumps(split)
    assert b"remark" not in content
    np.testing.assert_array_equal(pickle.loads(content).image(1), split.image(1))


@pytest.mark.integration
def test_worker_processes_check_and_hash_files_as_threads_do(photos):
    script = """if True:
        import sys
        from aajax.data.decoding import files, parallel
        from aajax.data.load import load_dataset
        from aajax.data.splits.manifest import Manifest
        parallel.CORES, parallel._ITEMS_PER_MESSAGE, files.SAMPLED_FILES = 2, 4, 2
        for files.MAX_INSPECTED_FILES in 100, 2:
            found = set()
            for files.MIN_FILES_FOR_PROCESSES in 100, 10:
                found.add(Manifest.of(load_dataset(sys.argv[1])).to_bytes())
            print(len(found))
    """
    command = [sys.executable, "-c", script, write_table(photos, [HEADER, *ROWS])]
    assert subprocess.check_output(isolated(command), text=True).split() == ["1", "1"]


def test_a_flat_folder_points_to_its_table(load, tmp_path):
    load("file,label", *TWO)
    with pytest.raises(InputError, match=r"labels\.csv, pass that file"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("option", [{"group_column": "patient"}, {"multi_label": True}])
def test_options_for_tables_are_not_ignored_for_a_folder(photos, option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}"):
        hold_out(load_dataset(photos, **option))
