"""Making any transform by its name, and comparing recipes without running them."""

from dataclasses import fields
from inspect import Parameter

from aajax import transforms as T
from aajax.transforms.calls import MAKERS, PARTS, defaults_of

_REQUIRED = {"size": 8, "num_classes": 5, "mean": 0.5, "std": (0.1, 0.2, 0.3), "policy": "3a"}


def made_with_defaults(name, **arguments):
    defaults = defaults_of(name)
    required = {key: _REQUIRED[key] for key in defaults if defaults[key] is Parameter.empty}
    return MAKERS[name](*[T.flip()] * (PARTS in defaults), **required, **arguments)


def comparable(value):
    """All that decides a transform's pixels. `==` would compare a policy's by identity."""
    if isinstance(value, T.Transform):
        compared = (each.name for each in fields(value) if each.compare)
        return type(value), {name: comparable(getattr(value, name)) for name in compared}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(comparable, value)) if isinstance(value, list | tuple) else value
