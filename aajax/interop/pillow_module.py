"""`standalone.py` with one policy's settings: loaded as a module, or as the text of one."""

import ast
import math
import textwrap
from collections.abc import Iterator
from functools import cache, partial
from importlib.resources import files
from importlib.util import find_spec, module_from_spec
from json import dumps
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from aajax.interop.pillow_forms import FORMS, How
from aajax.ops.pixel_format import Fill, fill_color
from aajax.ops.warps import checked_interpolation
from aajax.policy.display import in_units
from aajax.policy.operations import Operation, definition_of
from aajax.policy.operations.kinds import Slide, Warp
from aajax.policy.ranges import Range
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy

Color = tuple[int, ...]

_DOCSTRING = '''"""An image augmentation policy that needs only Pillow.

`transform(image)` takes a Pillow image and returns an augmented one. It has two halves, which you
can also call yourself: `apply(image, draw())`.
"""'''
_SOURCES = (
    "interop/standalone.py",
    "interop/pillow_forms.py",
    "interop/pillow_camera.py",
    "policy/ranges.py",
)
_PUBLIC = ("transform", "from_choices")
_MODULES = ("io", "math", "random", "struct")
_FROM = {
    "collections.abc": ("Callable",),
    "fractions": ("Fraction",),
    "typing": ("Any", "NamedTuple"),
    "PIL": ("Image", "ImageEnhance", "ImageFilter", "ImageMath", "ImageOps", "ImageStat"),
}


def checked_options(fill: Fill, interpolation: str) -> tuple[Color, str]:
    """Returns the fill as red, green, blue and alpha, and the interpolation."""
    color = np.broadcast_to(fill_color(np.asarray(fill).tolist(), 4), 4)
    return tuple(color.tolist()), checked_interpolation(interpolation)


def loaded_module(policy: Policy, fill: Color, interpolation: str) -> ModuleType:
    """Returns a new copy of `standalone.py` that applies this policy."""
    spec: Any = find_spec("aajax.interop.standalone")
    spec.loader.exec_module(module := module_from_spec(spec))
    names = vars(module)
    names |= {name: names[variant] for name, variant in _variants(policy, list(names)).items()}
    names |= {name: value for name, (value, _) in _settings(policy, fill, interpolation).items()}
    own_forms = {name: partial(_run_own_form, name) for name in policy.custom}
    names.update(SUB_POLICIES=policy.sub_policies, RANGES=_ranges(policy), FORMS=FORMS | own_forms)
    return module


def module_text(policy: Policy, source: str | None, fill: Color, interpolation: str) -> str:
    """Returns a module with only what this policy needs. `source` appears as a string literal."""
    definitions, forms = _source_code()
    parts = {
        name: definitions[variant].replace(variant, name, 1)
        for name, variant in _variants(policy, list(definitions)).items()
    }
    ranges = (f'"{name}": ({_range_text(r)}, {end})' for name, (r, end) in _ranges(policy).items())
    parts["RANGES"] = _dict_text("RANGES", ranges, "each range, and the bin at which it ends")
    parts["FORMS"] = _dict_text("FORMS", map(forms.get, policy.used_operations), "the operations")
    needed = _reachable(parts)
    settings = [
        _assignment(name, value, note)
        for name, (value, note) in _settings(policy, fill, interpolation).items()
        if name in needed
    ]
    origin = [] if source is None else [f"SOURCE = {source!r}\n"]
    head = [_DOCSTRING, _imports(needed), "\n".join([*origin, _table(policy), *settings])]
    body = (text for name, text in parts.items() if name in needed)
    return "\n\n\n".join(["\n\n".join(head), *body]) + "\n"


def _settings(policy: Policy, fill: Color, interpolation: str) -> dict[str, tuple[Any, str]]:
    """Returns the value of each simple setting, and its comment."""
    sampling, last = policy.sampling, policy.bins - 1
    top = last if sampling.magnitude_max is None else sampling.magnitude_max
    moving = [n for n in policy.used_operations if isinstance(definition_of(n), Warp | Slide)]
    return {
        "DRAWS": (policy.draws, "how many sub-policies an image gets"),
        "WEIGHTS": (list(sampling.weights), "one for each sub-policy"),
        "MAGNITUDE_STD": (sampling.magnitude_std, "of Gaussian noise on every bin"),
        "UNIFORM": (list(sampling.uniform), "their bins are then drawn uniformly from 0"),
        "LAST_BIN": (last, "of the scale"),
        "MAGNITUDE_MAX": (top, "drawn bins are clipped here"),
        "CHAINS": (sampling.chains, "AugMix divides the draws among these"),
        "RANDOM_DEPTH": (sampling.random_depth, "whether a chain stops after a random draw"),
        "ALPHA": (sampling.alpha, "the concentration of AugMix's weights"),
        "FILL": (fill, "red, green, blue and alpha of uncovered pixels and of Cutout"),
        "INTERPOLATION": (Image.Resampling[interpolation.upper()], "of warps"),
        "MOVES_ALPHA": (moving, "other operations leave alpha as it is"),
    }


def _ranges(policy: Policy) -> dict[str, tuple[Range, int]]:
    magnitudes = {name: definition_of(name).magnitude for name in policy.used_operations}
    scale = SCALES[policy.scale]
    return {name: each.on(scale, policy.bins) for name, each in magnitudes.items() if each}


def _variants(policy: Policy, names: list[str]) -> dict[str, str]:
    """Returns, for each function, the name of its variant for this policy."""
    sampling = policy.sampling
    cases = {"augmix": sampling.chains, "weighted": sampling.weights}
    cases |= {"varied": sampling.varies_magnitudes, "": True}
    split = {name: name.partition("__") for name in names}
    return {base: name for name, (base, _, case) in split.items() if cases.get(case)}


def _run_own_form(operation: Operation, image: Image.Image, value: float, _: How) -> Image.Image:
    assert operation.pillow is not None
    if not isinstance(result := operation.pillow(image, value), Image.Image):
        raise TypeError(
            f"the Pillow form of {operation} must return a Pillow image, "
            f"got {type(result).__name__}"
        )
    return result


@cache
def _source_code() -> tuple[dict[str, str], dict[str, str]]:
    """Returns the text of each function and class in `_SOURCES`, and of each entry of `FORMS`."""
    definitions, forms = {}, {}
    for path in _SOURCES:
        text = files("aajax").joinpath(path).read_text(encoding="utf-8")
        for node in ast.parse(text).body:
            match node:
                case ast.FunctionDef() | ast.ClassDef():
                    lines = text.splitlines()[node.lineno - 1 : node.end_lineno]
                    definitions[node.name] = "\n".join(lines)
                case ast.AnnAssign(target=ast.Name("FORMS"), value=ast.Dict(values=functions)):
                    for name, function in zip(FORMS, functions, strict=False):
                        forms[name] = f'"{name}": {ast.get_source_segment(text, function)}'
    return definitions, forms


def _reachable(parts: dict[str, str]) -> set[str]:
    """Returns every name that the public functions use, directly or through others."""
    found, waiting = set(_PUBLIC), list(_PUBLIC)
    while waiting:
        nodes = ast.walk(ast.parse(parts.get(waiting.pop(), "")))
        new = {node.id for node in nodes if isinstance(node, ast.Name)} - found
        found |= new
        waiting += new
    return found


def _imports(needed: set[str]) -> str:
    *standard, pillow = (
        f"from {module} import {', '.join(name for name in names if name in needed)}"
        for module, names in _FROM.items()
    )
    modules = [f"import {name}" for name in _MODULES if name in needed]
    return "\n".join([*modules, *standard, "", pillow])


def _assignment(name: str, value: Any, note: str) -> str:
    text = dumps(value) if isinstance(value, list) else str(value)
    if isinstance(value, Image.Resampling):
        text = f"Image.Resampling.{value.name}"
    if len(line := f"{name} = {text}  # {note}") <= 100:
        return line
    items = textwrap.fill(text[1:-1], 100, initial_indent="    ", subsequent_indent="    ")
    return f"{name} = [  # {note}\n{items}\n]"  # only a list can be this long


def _dict_text(name: str, entries: Iterator[Any], note: str) -> str:
    return "\n".join([f"{name} = {{  # {note}", *(f"    {entry}," for entry in entries), "}"])


def _range_text(values: Range) -> str:
    def text(value: Any) -> str:
        if callable(value):
            return "math.ceil" if value is math.ceil else value.__name__
        return repr(value).replace("inf", "math.inf").replace("'", '"')

    given = ((n, v) for n, v in values._asdict().items() if v != Range._field_defaults.get(n))
    return f"Range({', '.join(f'{name}={text(value)}' for name, value in given)})"


def _table(policy: Policy) -> str:
    rows = policy.sub_policies
    code = [", ".join(f'("{name}", {p!r}, {m})' for name, p, m in row) for row in rows]
    width = min(max(map(len, code)), 66) + len("[],")
    lines = []
    for row, text in zip(rows, code, strict=True):
        values = filter(None, (in_units(name, m, policy.scale, policy.bins) for name, _, m in row))
        line = f"    {f'[{text}],':{width}}  # {'; '.join(values)}"
        lines.append(line.removesuffix("# ").rstrip())
    return "\n".join(
        [
            "# Each row is a sub-policy: (operation, probability, magnitude bin), in order.",
            f"# The bins go from 0 to {policy.bins - 1} on the {policy.scale} scale. "
            "A sign, ±, is drawn at random.",
            "SUB_POLICIES = [",
            *lines,
            "]",
        ]
    )
