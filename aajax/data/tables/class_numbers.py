"""`ClassLabel` columns, which hold numbers and declare a name for each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aajax.data.names import shortened
from aajax.data.tables.table import Table, text_of
from aajax.errors import InputError

ClassNames = Mapping[str, Sequence[str]]  # by column

_NUMBER = re.compile(r"(-?\d{1,18})(\.0*)?")


def declared_names(info: Mapping[str, Any]) -> ClassNames:
    """Returns the names of each `ClassLabel` column, or list of them, in `datasets`' JSON."""
    found = {}
    for name, feature in info.get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[name] = list(map(str, inner["names"]))
    return found


def with_class_names(table: Table, own: ClassNames, of_card: ClassNames) -> Table:
    """Replaces class numbers by their names, in a table of one file.

    The names of a dataset's card win over the file's own. They do not change the order of the
    classes, so editing the card does not change a run.
    """
    columns, faults, sort_keys = dict(table.columns), dict(table.faults), dict(table.sort_keys)
    declared = {name: each for name, each in {**own, **of_card}.items() if name in columns}
    for column, names in list(declared.items()):
        if column not in own and _holds_names(columns[column], names):
            del declared[column]
            continue
        try:
            _require_distinct(column, names)
            cells = enumerate(columns[column])
            columns[column] = [_named(cell, names, table, row) for row, cell in cells]
        except InputError as error:
            faults.setdefault(column, str(error))
        keys = dict(enumerate(own.get(column, ())))
        for number, name in enumerate(names):
            sort_keys[column, text_of(name)] = text_of(keys.get(number, number))
    kinds = frozenset(declared)
    return replace(table, columns=columns, faults=faults, sort_keys=sort_keys, class_columns=kinds)


def _holds_names(cells: Sequence[Any], names: Sequence[str]) -> bool:
    items = (each for cell in cells for each in (cell if isinstance(cell, list) else [cell]))
    texts = {item for item in items if item and isinstance(item, str)}
    return bool(texts) and (texts <= set(names) or not all(map(_NUMBER.fullmatch, texts)))


def _require_distinct(column: str, names: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for number, name in enumerate(map(text_of, names)):
        if not name:
            raise InputError(f"the column {shortened(column)} gives class {number} an empty name.")
        if first.setdefault(name, number) != number:
            raise InputError(
                f"the column {shortened(column)} gives the classes {first[name]} and {number} the "
                f"same name, {shortened(name)}. Rename one of them."
            )


def _named(cell: Any, names: Sequence[str], table: Table, row: int) -> Any:
    """The number -1 means that there is no label."""
    if isinstance(cell, list):
        return None if cell == [-1] else [_named(each, names, table, row) for each in cell]
    if (number := cell if isinstance(cell, int) else _number(text_of(cell))) == -1:
        return None
    if number is None or not 0 <= number < len(names):
        raise InputError(
            f"row {table.numbers[row]} of {table.path(row).name} has the class number "
            f"{shortened(cell)}, but only {len(names):,} classes have names."
        )
    return names[number]


def _number(text: str) -> int | None:
    match = _NUMBER.fullmatch(text or "-1")
    return int(match[1]) if match else None
