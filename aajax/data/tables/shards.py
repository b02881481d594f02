"""Which files of a Hugging Face dataset make up each split, and whether all of them are there."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aajax.data.names import (
    OTHER,
    SPLITS,
    UNLABELED,
    counted,
    shortened,
    some,
    split_in,
    split_named,
)
from aajax.data.tables.card import Card
from aajax.data.tables.table import Table
from aajax.errors import InputError

_ONE_OF_SEVERAL = re.compile(r"(.*?)[-_.]?(\d+)[-_]of[-_](\d+).*")
# The 2 of train_v2 is a version, and not the number of a file.
_NUMBERED = re.compile(r"(.*?)[-_.]?(?:(?<![vV\d])|(?<=dev))(\d+)(?:-[0-9a-f]{16})?()")
_PART = re.compile(r"(.+)-part(\d+)")  # The hub divides a large split into such folders.
_ONLY_ONE = "Pass one file as `data`, or a folder that has only one of them."


class Shard(NamedTuple):
    """A file such as train-part1/data-00002-of-00003.parquet."""

    path: Path
    shown: str  # the path within the dataset
    series: tuple[str, ...]  # that path without the numbers below: train, data, .parquet
    part: int | None
    number: int | None
    total: int | None
    name: str | None  # of its split, as the card or the path spells it
    is_listed: bool  # whether the card gives that name

    @property
    def split(self) -> str | None:
        return split_in(self.name or "")


def choose_shards(root: Path, files: Sequence[Path], card: Card) -> tuple[list[Shard], list[str]]:
    """Returns the files to read, and notes on the others."""
    listed = {file: names[0] for file in files if (names := card.splits_with(file))}
    shards = [_shard(root, file, listed.get(file)) for file in listed or files]
    by_split: dict[str | None, list[Shard]] = {}
    for shard in shards:
        by_split.setdefault(shard.split, []).append(shard)
    unlabeled = [shard.path for shard in by_split.pop(UNLABELED, [])]
    if not by_split:
        raise InputError("all its files are unlabeled.")
    if "train" in by_split:
        by_split = {split: found for split, found in by_split.items() if split in SPLITS}
    elif unclear := by_split.get(OTHER) or (len(by_split) > 1 and by_split.get(None)):
        raise InputError(
            f"{some(shard.shown for shard in unclear)} does not name one of the splits train, "
            "validation and test. Put that in its name, or move it away."
        )
    used = [shard for found in by_split.values() for shard in _one_split(found)]
    for series in dict.fromkeys(shard.series for shard in used):
        _require_all([shard for shard in used if shard.series == series])
    known = {*unlabeled, *(shard.path for shard in used)}
    others = [file.relative_to(root) for file in files if file not in known]
    notes = [f"Left out {some(file.name for file in unlabeled)} as unlabeled."] * bool(unlabeled)
    if others:
        notes.append(f"Left out {some(others)}, outside the train, validation and test splits.")
    return used, notes


def require_as_listed(shards: Sequence[Shard], tables: Sequence[Table], card: Card) -> None:
    """Refuses a dataset that lacks a split of its card, or has another number of rows in one."""
    advice = "Download the dataset again, or correct README.md."
    present = {shard.split or "train" for shard in shards}
    for name in filter(None, [*card.patterns.values(), *card.sizes]):
        if split_in(name) in set(SPLITS) - present:
            raise InputError(
                f"README.md lists the split {shortened(name)}, which has no file. {advice}"
            )
    rows: Counter[str] = Counter()
    for shard, table in zip(shards, tables, strict=True):
        rows[shard.name or "train"] += len(table)
    for name, count in rows.items():
        if (expected := card.sizes.get(name)) and expected != count:
            files = some(shard.shown for shard in shards if (shard.name or "train") == name)
            raise InputError(
                f"README.md gives the split {shortened(name)} {counted(expected, 'row')}, but "
                f"there are {count:,} in {files}. {advice}"
            )


def _shard(root: Path, file: Path, listed_name: str | None) -> Shard:
    relative = file.relative_to(root)
    parts, part = list(relative.parent.parts), None
    if parts and (match := _PART.fullmatch(parts[-1])):
        parts[-1], part = match[1], int(match[2])
    match = _ONE_OF_SEVERAL.fullmatch(file.stem) or _NUMBERED.fullmatch(file.stem)
    stem, *digits = match.groups() if match else (file.stem, "", "")
    number, total = (int(each) if each else None for each in digits)
    name = listed_name or next(filter(split_in, [stem, *reversed(parts)]), None)
    series = *parts, stem, file.suffix
    return Shard(file, str(relative), series, part, number, total, name, bool(listed_name))


def _one_split(shards: list[Shard]) -> list[Shard]:
    """Returns the files to use, of those whose names all suggest the same split."""
    plain = [shard for shard in shards if split_named(shard.name or "") in SPLITS]
    # For `datasets`, a card or a name such as train_extra-00000-of-00001 defines a split of its
    # own. With simpler names, it joins dev to validation and eval to test.
    if plain and all(shard.is_listed or shard.total for shard in shards):
        shards = plain
    kinds: dict[object, str] = {}
    for shard in shards:
        is_joined = shard in plain or split_named(shard.name or "") == OTHER
        alike = (plain or shards)[0] if is_joined and shard not in plain else shard
        series = tuple(alike.name if each == shard.name else each for each in shard.series)
        kinds.setdefault(shard.name if shard.is_listed else series, shard.shown)
    if len(kinds) > 1:
        raise InputError(
            f"{some(kinds.values())} look like different datasets, or versions of one. {_ONLY_ONE}"
        )
    return shards


def _require_all(shards: Sequence[Shard]) -> None:
    """Refuses files of one series if some are missing, or if some are left from another version."""
    folders: dict[int | None, list[Shard]] = {}
    for shard in shards:
        folders.setdefault(shard.part, []).append(shard)
    if list(folders) != [None] and not _count_up(list(folders)):
        raise _not_one_series([found[0] for found in folders.values()])
    for found in folders.values():
        by_total = {shard.total: shard for shard in found}
        if len(by_total) > 1:
            raise _not_one_series(list(by_total.values()))
        if (total := found[0].total) and len(found) != total:
            raise InputError(
                f"the split should have {counted(total, 'file')} by their names, but it has "
                f"{len(found):,}: {some(shard.shown for shard in found)}. Download it again into "
                "an empty folder."
            )
        if len(found) > 1 and not _count_up([shard.number for shard in found]):
            raise _not_one_series(found)


def _count_up(numbers: Sequence[int | None]) -> bool:
    """Returns whether they are 0, 1, 2 and so on, or 1, 2, 3 and so on, in any order."""
    return any(set(numbers) == set(range(first, first + len(numbers))) for first in (0, 1))


def _not_one_series(shards: Sequence[Shard]) -> InputError:
    return InputError(
        f"{some(shard.shown for shard in shards)} are not numbered as the parts of one split are: "
        "0, 1, 2 and so on. If some are missing, download them. If they are different datasets or "
        "versions of one, keep only one in the folder."
    )
