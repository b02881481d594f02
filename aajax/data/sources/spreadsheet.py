"""A CSV, TSV or JSON Lines file with a row for each image file."""

from pathlib import Path

from aajax.data.dataset import Dataset
from aajax.data.names import safe_name
from aajax.data.options import LoadOptions
from aajax.data.tables import text
from aajax.data.tables.rows import dataset_from_table
from aajax.data.tables.table import errors_in
from aajax.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def accepts(data: object) -> bool:
    suffixes = text.SUFFIXES + _WORKBOOKS
    return isinstance(data, Path) and data.suffix.lower() in suffixes and data.is_file()


def load(data: Path, options: LoadOptions) -> Dataset:
    with errors_in(data):
        if data.suffix.lower() in _WORKBOOKS:
            raise InputError("it is a workbook. Save its sheet as CSV UTF-8, and pass that file.")
        table = text.read_table(data.absolute(), None, options)
        return dataset_from_table(safe_name(data.stem), table, options)
