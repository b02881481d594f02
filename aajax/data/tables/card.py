"""A dataset's card: the YAML at the top of its README.md, which `datasets` follows."""

import json
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
import yaml

from aajax.data.names import some
from aajax.data.tables.class_numbers import ClassNames, declared_names
from aajax.errors import InputError, first_line
from aajax.files import read_limited

MAX_BYTES = 16 * 2**20
DEPTH = 3  # of the files below the card, as in data/CONFIG/train/0000.parquet

_HEADER = re.compile(r"\s*---[ \t]*[\r\n](.*?)[\r\n]---", re.DOTALL)
_ABOUT_THE_DATA = re.compile(r"\b(configs|dataset_info)\b")


@dataclass(frozen=True)
class Card:
    """What a card says about one configuration. With the defaults, it says nothing.

    Attributes:
        folder: the one that holds the card.
        patterns: of the files, each with the name of its split, if the card gives one.
        class_names: of each `ClassLabel` column.
        sizes: the number of rows in each split.
    """

    folder: Path | None = None
    patterns: dict[str, str | None] = field(default_factory=dict)
    class_names: ClassNames = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def splits_with(self, file: Path) -> list[str | None]:
        """Returns the split of each pattern that matches the file."""
        path = file.relative_to(self.folder or file.anchor).as_posix()
        return [split for pattern, split in self.patterns.items() if _matches(path, pattern)]


class _Files(msgspec.Struct):
    split: str
    path: str | list[str]


class _Size(msgspec.Struct):
    name: str
    num_examples: int = 0


class _Config(msgspec.Struct):
    """An entry of `configs` or of `dataset_info`."""

    config_name: str | int | float = "default"
    default: bool = False
    data_dir: str | int = ""
    data_files: str | list[str | _Files] = []
    features: list[dict[str, Any]] = []
    splits: list[_Size] = []


def find_card(data: Path, files: Sequence[Path]) -> Card:
    """Returns the card for these files, from the folder `data` or from one a little above it."""
    card = _of_readme(data, files)
    return card if card.class_names else replace(card, class_names=_old_class_names(data))


def _old_class_names(folder: Path) -> ClassNames:
    """Early versions of `datasets` wrote them to dataset_infos.json."""
    if not os.path.isfile(path := folder / "dataset_infos.json"):  # noqa: PTH113
        return {}
    try:
        infos = list(json.loads(read_limited(path, MAX_BYTES)).values())
        return declared_names(infos[0]) if len(infos) == 1 else {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _unreadable(str(path), error) from None


def _of_readme(data: Path, files: Sequence[Path]) -> Card:
    for folder in [data, *data.parents[: DEPTH + 1]]:
        if os.path.isfile(readme := folder / "README.md") and (cards := _read(readme)):  # noqa: PTH113
            break
    else:
        return Card()
    if folder != data:
        is_above = ".." not in data.relative_to(folder).parts
        return next((card for card in cards.values() if is_above and _covers(card, files)), Card())
    present = {
        name: card
        for name, card in cards.items()
        if not card.patterns or any(map(card.splits_with, files)) or len(cards) == 1
    }
    if len(present) > 1 and "default" not in present:
        raise InputError(
            f"README.md lists the configurations {some(present)}. Pass the subfolder of one as "
            '`data`, or give one the line "default: true" there.'
        )
    return present.get("default") or next(iter(present.values()), Card())


def _covers(card: Card, files: Sequence[Path]) -> bool:
    if card.patterns:
        return all(map(card.splits_with, files))
    return all(card.folder in file.parents[:2] for file in files)


def _matches(path: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)


def _read(readme: Path) -> dict[str, Card]:
    """Returns the configurations by name. The one that is marked as the default gets that name."""
    try:
        header = _HEADER.match(read_limited(readme, MAX_BYTES).decode("utf-8-sig", "replace"))
        if not (header and _ABOUT_THE_DATA.search(header[1])):
            return {}
        content = msgspec.convert(yaml.safe_load(header[1]), dict[str, Any])
        configs, infos = (_entries(content.get(key)) for key in ("configs", "dataset_info"))
        info_of = {info.config_name: info for info in infos}
        only = infos[0] if len(infos) == 1 >= len(configs) else _Config()
        return {
            "default" if each.default else str(each.config_name): _card(
                readme.parent, each, info_of.get(each.config_name, only)
            )
            for each in configs or [_Config()]
        }
    except (OSError, ValueError, RecursionError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise _unreadable(f"the YAML at the top of {readme}", error) from None


def _unreadable(what: str, error: Exception) -> InputError:
    return InputError(f"cannot read {what} ({first_line(error)}). Correct it, or move it away.")


def _entries(value: Any) -> list[_Config]:
    # Under `configs`, old cards list only names.
    entries = value if isinstance(value, list) else [value]
    return msgspec.convert([each for each in entries if isinstance(each, dict)], list[_Config])


def _card(folder: Path, config: _Config, info: _Config) -> Card:
    files = config.data_files or ("**" if config.data_dir else [])
    patterns: dict[str, str | None] = {}
    for entry in [files] if isinstance(files, str) else files:
        split, paths = (None, entry) if isinstance(entry, str) else (entry.split, entry.path)
        for path in [paths] if isinstance(paths, str) else paths:
            patterns[posixpath.normpath(posixpath.join(str(config.data_dir), path))] = split
    features = {str(each.get("name")): each for each in config.features or info.features}
    names = {column: found for column, each in features.items() if (found := _class_names(each))}
    return Card(folder, patterns, names, {each.name: each.num_examples for each in info.splits})


def _class_names(feature: Any) -> list[str]:
    """Returns the names of a `ClassLabel` or of a list of them, and none for another feature."""
    if not isinstance(feature, dict):
        return []
    if not isinstance(label := feature.get("class_label"), dict):
        inner = (feature.get(key) for key in ("dtype", "sequence", "list", "large_list"))
        return _class_names(next(filter(None, inner), None))
    names = msgspec.convert(label.get("names", []), list[Any] | dict[Any, Any])
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    by_number = {str(number): str(name) for number, name in numbered.items()}
    if by_number.keys() != set(map(str, range(len(numbered)))):
        raise ValueError("the classes are not numbered 0, 1, 2 and so on")
    return [by_number[str(number)] for number in range(len(numbered))]
