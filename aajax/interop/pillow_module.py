"""Writes the source of a module that applies one policy with Pillow alone."""

import ast
import textwrap
from functools import cache
from importlib.resources import files
from json import dumps

from aajax.interop.formulas import formula
from aajax.policy.display import in_units
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Slide, Warp
from aajax.policy.table import Policy

_DOCSTRING = '''"""An image augmentation policy that needs only Pillow.

`transform(image)` takes a Pillow image and returns an augmented one. It has two halves, which you
can also call yourself: `apply(image, draw())`.
"""'''
_PUBLIC = ("transform", "from_choices")
_MODULES = ("math", "random", "struct")
_FROM = {
    "typing": ("Any", "NamedTuple"),
    "PIL": ("Image", "ImageEnhance", "ImageFilter", "ImageMath", "ImageOps"),
}


def pillow_module(
    policy: Policy, source: str | None, fill: tuple[int, ...], interpolation: str
) -> str:
    """Returns the module's text. `source`, which a user chose, appears only as a string literal."""
    used = {name for row in policy.sub_policies for name, _, _ in row}
    names = [name for name in policy.operations if name in used]
    constants = _constants(policy, names, fill, interpolation)
    functions = _functions(policy, interpolation) | {"operate": _operate(policy, names)}
    needed = _reachable(functions)
    order = [name for name in functions if name != "operate"]
    order.insert(order.index("run_steps") + 1, "operate")
    settings = [text for name, text in constants.items() if name in needed]
    if source is not None:
        settings.insert(0, f"SOURCE = {source!r}\n")
    head = "\n\n".join([_DOCSTRING, _imports(needed), "\n".join(settings)])
    return "\n\n\n".join([head, *(functions[name] for name in order if name in needed)]) + "\n"


def _constants(
    policy: Policy, names: list[str], fill: tuple[int, ...], interpolation: str
) -> dict[str, str]:
    """Returns the source of each setting that a function may need."""
    sampling, last = policy.sampling, policy.bins - 1
    depth = policy.draws // (sampling.chains or 1)
    top = last if sampling.magnitude_max is None else sampling.magnitude_max
    moving = [name for name in names if isinstance(definition_of(name), Warp | Slide)]
    settings = {
        "DRAWS": (policy.draws, "how many sub-policies an image gets"),
        "WEIGHTS": (dumps(sampling.weights), "one for each sub-policy"),
        "MAGNITUDE_STD": (sampling.magnitude_std, "of Gaussian noise on every bin"),
        "UNIFORM": (dumps(sampling.uniform), "their bins are then drawn uniformly from 0"),
        "LAST_BIN": (last, "of the scale"),
        "MAGNITUDE_MAX": (top, "drawn bins are clipped here"),
        "CHAINS": (sampling.chains, "AugMix divides the draws among these"),
        "DEPTHS": ((1 if sampling.random_depth else depth, depth), "the least and most in a chain"),
        "ALPHA": (sampling.alpha, "the concentration of AugMix's weights"),
        "FILL": (fill, "red, green, blue and alpha of uncovered pixels and of Cutout"),
        "INTERPOLATION": (f"Image.Resampling.{interpolation.upper()}", "of warps"),
        "MOVES_ALPHA": (dumps(moving), "other operations leave alpha as it is"),
    }
    lines = {name: _assignment(name, str(value), note) for name, (value, note) in settings.items()}
    return {"SUB_POLICIES": _table(policy), **lines}


def _assignment(name: str, value: str, note: str) -> str:
    if len(line := f"{name} = {value}  # {note}") <= 100:
        return line
    items = textwrap.fill(value[1:-1], 100, initial_indent="    ", subsequent_indent="    ")
    return f"{name} = [  # {note}\n{items}\n]"  # only a list can be this long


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


def _operate(policy: Policy, names: list[str]) -> str:
    lines = [
        "def operate(image: Image.Image, name: str, m: int, sign: int, place: Any) -> Image.Image:",
        '    """Applies one operation at the magnitude bin `m`."""',
    ]
    for name in names:
        lines.append(f'    if name == "{name}":')
        lines.append(f"        return {formula(name, policy.scale, policy.bins)}")
    return "\n".join([*lines, '    raise ValueError(f"this module has no operation {name!r}")'])


def _functions(policy: Policy, interpolation: str) -> dict[str, str]:
    """Returns the source of each part, in the version that this policy needs."""
    cases = {
        "": True,
        "augmix": policy.sampling.chains,
        "weighted": policy.sampling.weights,
        "varied": policy.sampling.varies_magnitudes,
        "interpolated": interpolation != "nearest",
    }
    chosen = {}
    for full_name, text in _parts().items():
        name, _, case = full_name.partition("__")
        if cases[case]:
            chosen[name] = text.replace(full_name, name, 1)
    return chosen


@cache
def _parts() -> dict[str, str]:
    text = files("aajax.interop").joinpath("standalone.py").read_text(encoding="utf-8")
    lines = text.splitlines()
    return {
        node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno])
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def _reachable(functions: dict[str, str]) -> set[str]:
    """Returns every name that the public functions use, directly or through others."""
    found, waiting = set(_PUBLIC), list(_PUBLIC)
    while waiting:
        nodes = ast.walk(ast.parse(functions.get(waiting.pop(), "")))
        new = {node.id for node in nodes if isinstance(node, ast.Name)} - found
        found |= new
        waiting += new
    return found


def _imports(needed: set[str]) -> str:
    typing, pillow = (
        f"from {module} import {', '.join(name for name in names if name in needed)}"
        for module, names in _FROM.items()
    )
    return "\n".join(
        [*(f"import {name}" for name in _MODULES if name in needed), typing, "", pillow]
    )
