"""A run's settings as dataclasses: reading them from JSON, and telling if two runs are the same.

To add a setting, add a field whose default is what runs did before the field existed. A stored
config that lacks the field gets that default. Presets and recipes may set any other value, and may
be retuned: a stored run keeps its own value of every setting that the user did not choose.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, Self, TypeVar

import msgspec

from aajax.errors import InputError, first_line

CONFIG_FILE = "config.json"

Config = TypeVar("Config", bound=Any)

# Types of fields. Stored values outside their ranges are refused.
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Pixels = Annotated[int, msgspec.Meta(ge=0, le=4096)]
Side = Annotated[int, msgspec.Meta(ge=1, le=2**14)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
Alpha = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]


def parse_json(content: bytes, source: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {first_line(error)}") from None


def convert(content: Any, kind: type[Config], source: object) -> Config:
    """Parsed JSON as the dataclass `kind`, with every type and range checked."""
    try:
        return msgspec.convert(content, kind)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {first_line(error)}") from None


def json_bytes(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, indent=2).encode() + b"\n"


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting by its name. Nested ones have dotted names, such as "child.epochs"."""
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value, name = getattr(config, field.name), prefix + field.name
        settings |= flatten(value, f"{name}.") if dataclasses.is_dataclass(value) else {name: value}
    return settings


def override(config: Config, settings: Mapping[str, Any]) -> Config:
    """`config` with these values, which are named as `flatten` names them."""
    for name, value in settings.items():
        outer, _, inner = name.partition(".")
        new = override(getattr(config, outer), {inner: value}) if inner else value
        config = replace(config, **{outer: new})
    return config


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that differs."""
    before, after = flatten(old), flatten(new)
    return {name: (value, after[name]) for name, value in before.items() if value != after[name]}


@dataclass(frozen=True)
class Request(Generic[Config]):
    """The run that a call asks for.

    Attributes:
        config: the defaults, with the user's arguments applied.
        chosen: the settings that come from those arguments, or from naming one of the paper's
            datasets. They identify the run.
        free: the settings that may change when a run resumes, such as its length.
        implied: values that the data can have forced. A stored run with all of them chose none.
    """

    config: Config
    chosen: frozenset[str]
    free: frozenset[str] = frozenset()
    implied: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def conflicts(self, stored: Config, chosen: Collection[str]) -> dict[str, tuple[Any, Any]]:
        """Why this is not the stored run, in which the user chose the settings `chosen`."""
        if self.implied.items() <= flatten(stored).items():
            chosen = set(chosen).difference(self.implied)
        fixed = self.chosen.union(chosen) - self.free
        changed = differences(stored, self.config)
        return {name: values for name, values in changed.items() if name in fixed}

    def resuming(self, stored: Config, chosen: Collection[str]) -> Self:
        """This request with the stored run's values in place of today's defaults."""
        ours = self.chosen | self.free.intersection(chosen)
        changed = differences(stored, self.config)
        kept = {name: old for name, (old, _) in changed.items() if name not in ours}
        chosen = (frozenset(chosen) - self.free) | (self.chosen & self.free)
        return replace(self, config=override(self.config, kept), chosen=chosen)
