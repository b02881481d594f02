"""Which columns of a table hold the files, the labels, the groups and the splits."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from aajax.data.dataset import NONE
from aajax.data.names import SPLITS, shortened, some, split_named
from aajax.data.options import LoadOptions, TableOptions
from aajax.data.tables.table import Table, text_of, zero_or_one
from aajax.errors import InputError

# For each kind of column: its usual headers, and then those to try if the table has none of them.
_FILE = (
    ("file", "filename", "path", "image"),
    ("filepath", "imagepath", "imagename", "imagefile", "filenames", "filepaths"),
    ("imagefilename",),
)
_LABEL = ("label", "class", "labels"), ("classes", "tags", "classname", "category")
_GROUP = ("group",), ("groups", "groupid")
_SPLIT = ("split",), ("splits",), ("isvalid",)  # fastai writes is_valid.
_PLURALS = ("labels", "classes", "tags")
_LIKE_A_GROUP = re.compile(
    "(patient|subject|participant|person|lesion|case|study|slide|specimen|plant|site|video)(id)?"
)


class Columns(NamedTuple):
    """Names of columns. Several `labels` are columns of 0 and 1, one for each class."""

    file: str
    labels: tuple[str, ...]
    group: str | None
    split: str | None
    possible_split: str | None  # a column that may hold the splits. The user must say if it does.


def with_remembered(options: LoadOptions, headers: Sequence[str]) -> LoadOptions:
    """Adds an earlier run's options to the user's, for a table with these headers.

    An option that the user gave wins. One that names a column is added only if the table has that
    column, and the user has not given it another use.
    """

    def keys(name: str, value: Any) -> set[str]:
        if name == "label_column":
            return set(map(_key, _label_names(value, headers)))
        return {_key(value)} if name.endswith("_column") and value != NONE else set()

    given = options.given(TableOptions)
    free = set(map(_key, headers)).difference(*(keys(*item) for item in given.items()))
    usable = {
        name: value
        for name, value in options.remembered.given(TableOptions).items()
        if keys(name, value) <= free
    }
    if options.label_separator and usable.get("multi_label") is False:
        del usable["multi_label"]  # It would switch the user's separator off.
    return replace(options, **usable | given)


def find_columns(table: Table, options: TableOptions) -> Columns:
    """Takes the columns that `options` name, and finds the others by their headers."""
    free = table.headers  # the columns that have no use yet

    def by_name(argument: str, wanted: str) -> str:
        found = [wanted] if wanted in free else _matching(free, [_key(wanted)])
        if not found:
            raise InputError(
                f"`{argument}` is {shortened(wanted)}, but there is no such column, or it has "
                f"another use. {_listed(table)}"
            )
        return claim(argument, found)

    def claim(argument: str, found: Sequence[str]) -> str:
        if found[0] in table.repeated:
            raise InputError(f"two columns have the header {shortened(found[0])}. Rename one.")
        if len(found) > 1:
            raise InputError(
                f"the columns {some(found)} could each be the {argument.replace('_', ' ')}. "
                f"Choose one with `{argument}`."
            )
        if found[0] in table.faults:
            raise InputError(table.faults[found[0]])
        free.remove(found[0])
        return found[0]

    def by_header(argument: str, headers: Sequence[Collection[str]]) -> str | None:
        found = next(filter(None, (_matching(free, keys) for keys in headers)), None)
        return claim(argument, found) if found and getattr(options, argument) is None else None

    # Columns that the user named come first, so that `group_column="class"` frees that header.
    file, group, split = (
        by_name(argument, wanted)
        if (wanted := getattr(options, argument)) not in (None, NONE)
        else None
        for argument in ("file_column", "group_column", "split_column")
    )
    labels = [by_name("label_column", name) for name in _label_names(options.label_column, free)]
    if not file and table.image_columns:
        file = claim("file_column", sorted(table.image_columns))
    like_files = [_key(name) for name in free if _is_file_name(name)]
    file = file or by_header("file_column", (*_FILE, like_files))
    if not file:
        raise no_file_column(_listed(table), options.file_column)
    group = group or by_header("group_column", _GROUP)
    split = split or by_header("split_column", _SPLIT)
    if {*labels, group, split} & table.image_columns:
        raise InputError("a column of images cannot hold labels, groups or splits.")
    free = [name for name in free if name in table.columns]
    if not labels and (label := by_header("label_column", _LABEL)):
        labels = [label]
    if not labels and (declared := [name for name in free if name in table.class_columns]):
        labels = [claim("label_column", declared)]
    possible_split = None
    if not split and options.split_column is None:
        possible_split = next((name for name in free if _may_hold_splits(table, name)), None)
    rest = [name for name in free if name != possible_split and (_key(name),) not in _SPLIT]
    if not labels and len(rest) > 1 and all(_holds_0_and_1(table, name) for name in rest):
        labels = [claim("label_column", [name]) for name in rest]
    if not labels:
        raise InputError(
            f"no column is named label or class. {_listed(table)} Choose one with `label_column`. "
            'Write `label_column="a,b,c"` if each class has a column of 0 and 1.'
        )
    return Columns(file, tuple(labels), group, split, possible_split)


def header_score(cells: Sequence[str], options: LoadOptions) -> int:
    """Returns 0 if no cell names the column of files, and otherwise a score from 1 to 3.

    A title such as "Image" scores less than a header row, which has other cells too.
    """
    keys = {_key(cell) for cell in cells if cell}
    file_column = with_remembered(options, cells).file_column
    usual = chain(*_FILE, map(_key, filter(_is_file_name, cells)))
    if keys.isdisjoint([_key(file_column)] if file_column else usual):
        return 0
    return 1 + (len(keys) > 1) + (not keys.isdisjoint(_LABEL[0] + _LABEL[1]))


def no_file_column(details: str, file_column: str | None) -> InputError:
    if file_column:
        wanted = f'`file_column="{shortened(file_column)}"`'
        return InputError(f"no column has the header in {wanted}. {details}")
    return InputError(
        "no column has the header file, filename, file_name, path or image. Add a header row, or "
        f"choose the column of files with `file_column`. {details}"
    )


def may_hold_labels(name: str, options: TableOptions) -> bool:
    wanted = _label_names(options.label_column, [name])
    return _key(name) in (*_LABEL[0], *_LABEL[1], *map(_key, wanted))


def is_plural(name: str) -> bool:
    return _key(name) in _PLURALS


def possible_groups(table: Table, columns: Columns) -> list[str]:
    """Returns unused columns such as patient_id, in which some rows share a value."""
    return [
        name
        for name, cells in table.columns.items()
        if name not in columns.labels
        and _LIKE_A_GROUP.fullmatch(_key(name))
        and 1 < len(set(map(str, cells))) < len(cells)
    ]


def split_marked_by(header: str) -> str | None:
    """Returns the split of the rows that say True under a header such as is_valid or is_test."""
    key = _key(header)
    split = split_named(key.removeprefix("is")) if key.startswith("is") else None
    return split if split in SPLITS else None


def _is_file_name(header: str) -> bool:
    """`datasets` takes any header such as photo_file_name for a column of files."""
    return header.lower().endswith("_file_name")


def _holds_0_and_1(table: Table, column: str) -> bool:
    values = set(map(str, table.columns[column])) - {"", "None"}
    return bool(values) and all(zero_or_one(value) is not None for value in values)


def _may_hold_splits(table: Table, column: str) -> bool:
    """Returns whether a column holds only plain names of splits, or is one such as is_test."""
    cells = table.columns[column]
    if split_marked_by(column):
        return _holds_0_and_1(table, column) and len(set(map(zero_or_one, cells))) > 1
    names_only = all(map(cache(split_named), filter(None, map(text_of, cells))))
    return names_only and len(set(map(text_of, cells))) > 1


def _key(header: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", unicodedata.normalize("NFC", header).casefold())


def _matching(names: Sequence[str], keys: Collection[str]) -> list[str]:
    return [name for name in names if _key(name) in keys]


def _label_names(wanted: str | Sequence[str] | None, names: Sequence[str]) -> Sequence[str]:
    if not isinstance(wanted, str):
        return wanted or ()
    return [wanted] if _matching(names, [_key(wanted)]) else wanted.split(",")


def _listed(table: Table) -> str:
    return f"The columns are {some(table.headers, 20)}."
