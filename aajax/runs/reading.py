"""Reading a command's data: as its options say, and as an earlier run read it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

from aajax.data.dataset import NONE, Dataset
from aajax.data.decoding.scale import PixelScale
from aajax.data.load import Data, load_dataset
from aajax.data.options import DataOptions, TableOptions
from aajax.data.sources import paper
from aajax.data.target import TargetOptions
from aajax.errors import InputError
from aajax.files import PathLike, as_path
from aajax.runs.config import CONFIG_FILE, convert
from aajax.runs.workdir import ChangedDataError, is_workdir, read_json

Source = TypeVar("Source")
T = TypeVar("T")


class DataReader:
    """Loads one dataset. Each way of reading it is loaded only once.

    Args:
        data: what the user gave.
        options: the command's options.
        remembered: how an earlier run read its table, for the options that the user leaves out.
        only_sizes: whether one of the paper's datasets may be replaced by its sizes.
    """

    def __init__(
        self,
        data: Data,
        options: DataOptions,
        remembered: TableOptions,
        only_sizes: bool = False,
    ) -> None:
        self._data, self._given = data, options.given(DataOptions)
        if isinstance(options, TargetOptions) and options.target_labels is not None:
            self._given["shares_columns"] = True
        self._is_dummy = only_sizes and isinstance(data, str) and data in paper.NAMES
        self._remembered = remembered
        self._loaded: dict[tuple[object, object], Dataset] = {}
        self.table = TableOptions(**remembered.given() | options.given(TableOptions))

    @cached_property
    def dataset(self) -> Dataset:
        return paper.dummy_dataset(str(self._data)) if self._is_dummy else self.load()

    def load(self, scale: PixelScale | None = None, bands: int | None = None) -> Dataset:
        """Returns the data on this scale and with these bands. None leaves each to the options."""
        key = repr(scale), bands  # Equal scales may still fill missing pixels differently.
        if key not in self._loaded:
            options = ({"bands": bands} if bands else {}) | self._given
            dataset = load_dataset(self._data, scale=scale, remembered=self._remembered, **options)
            self._loaded[key] = dataset
        return self._loaded[key]

    def as_stored(self, scale: PixelScale, bands: int | None) -> Dataset:
        """Returns the data as it was read by a stored run that has this scale and these bands.

        Raises:
            ChangedDataError: if the run is from a release that read this data as other pixels. A
                fingerprint does not show that, because it hashes the stored bytes.
        """
        new = ", and ".join(sorted({*self.dataset.scale.traits} - {*scale.traits}))
        if new and not scale.fills_markers:
            raise ChangedDataError(
                f"the stored run began on other pixels: {self.dataset.name} has {new}, which "
                "aajax 0.2.0 read differently. The run's results stay usable, but it "
                "cannot continue; choose another `workdir`"
            )
        is_same = (self.dataset.scale, self.dataset.bands) == (scale, bands)
        return self.dataset if is_same else self.load(scale, bands)


def for_defaults(splits: Callable[[Source, bool], T], source: Source) -> T:
    """Returns `splits(source, near_copies)`, from which to choose a run's default settings.

    If near copies leave nothing to score, they are not counted here. A run that began without
    looking for them can then still be found. A new run is refused when it is set up.
    """
    try:
        return splits(source, True)
    except InputError:
        return splits(source, False)


def columns_of(sources: Iterable[PathLike | None]) -> TableOptions:
    """Returns the columns that the user named for the first workdir among these sources.

    A run's other options for a table, and "none" for a column, may be wrong for new data.
    """
    for folder in filter(is_workdir, filter(None, sources)):
        path = as_path(folder) / CONFIG_FILE
        given = convert(read_json(path).get("table", {}), TableOptions, path).given().items()
        return TableOptions(**{k: v for k, v in given if k.endswith("_column") and v != NONE})
    return TableOptions()
