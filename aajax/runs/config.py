"""A run's settings as dataclasses: reading them from JSON, naming them, and comparing them.

To add a setting, add a field whose default is what runs did before the field existed. A stored
config that lacks the field gets that default. Presets and recipes may set any other value, and may
be retuned: a stored run keeps its own value of every setting that the user did not choose.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import flax.linen as nn
import msgspec

from aajax.errors import InputError, first_line

CONFIG_FILE = "config.json"
_CUSTOM = "custom "

Config = TypeVar("Config", bound=Any)

# Types of fields. Stored values outside their ranges are refused.
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Pixels = Annotated[int, msgspec.Meta(ge=0, le=4096)]
Side = Annotated[int, msgspec.Meta(ge=1, le=2**14)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
Alpha = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Aspect = Annotated[float, msgspec.Meta(ge=1, le=1e6)]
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


def differences(one: Any, other: Any) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that both have, and that differs."""
    before, after = flatten(one), flatten(other)
    return {name: (old, after[name]) for name, old in before.items() if after.get(name, old) != old}


def name_of(code: object) -> str:
    """Returns the setting that stands for a user's module, function or object. A name stays."""
    if isinstance(code, str):
        return code
    name = getattr(code, "__name__", type(code).__name__)
    if isinstance(code, nn.Module):
        fields = re.sub(r" at 0x\w+", "", repr(code))
        name += f" ({hashlib.sha256(fields.encode()).hexdigest()[:6]})"
    return _CUSTOM + name


def is_custom(setting: object) -> bool:
    """Whether a setting stands for a user's own code."""
    return isinstance(setting, str) and setting.startswith(_CUSTOM)
