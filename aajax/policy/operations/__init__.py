"""The registry of built-in operations, and how a name finds its operation.

To add an operation, define it as one of the kinds in `kinds.py`, add a line to `REGISTRY`, and add
its Pillow form to `FORMS` in `aajax.interop.pillow_forms`. A released file may have a
user's own operation of that name, so a new name also needs a new format: see `NEW_IN_FORMAT_3`.
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Literal

from aajax.errors import InputError, short_repr
from aajax.policy.operations import (
    blending,
    blur,
    gamma,
    hue,
    jpeg,
    motion_blur,
    noise,
    random_convolution,
    spatial,
    stain,
    tone,
    white_balance,
)
from aajax.policy.operations.custom import Operation, as_filter, custom_among, custom_by_name
from aajax.policy.operations.kinds import Definition, NoOp, Recolor
from aajax.policy.scales import SCALES


def index_by_name(*entries: Definition) -> dict[str, Definition]:
    """Builds the registry. Names must differ by more than their letter case."""
    by_name: dict[str, Definition] = {}
    for entry in entries:
        if not isinstance(entry, Definition):
            raise TypeError(f"a registry entry must be one of the kinds in kinds.py, got {entry!r}")
        if not entry.name.isidentifier() or entry.name.lower() in map(str.lower, by_name):
            raise ValueError(f"the name {entry.name!r} is already taken, or is not one word")
        by_name[entry.name] = entry
    return by_name


# Add new entries at the end: a search numbers its operations in this order.
REGISTRY = index_by_name(
    spatial.SHEAR_X,
    spatial.SHEAR_Y,
    spatial.TRANSLATE_X,
    spatial.TRANSLATE_Y,
    spatial.ROTATE,
    tone.AUTOCONTRAST,
    tone.INVERT,
    tone.EQUALIZE,
    tone.SOLARIZE,
    tone.POSTERIZE,
    blending.CONTRAST,
    blending.COLOR,
    blending.BRIGHTNESS,
    blending.SHARPNESS,
    spatial.CUTOUT,
    blending.SAMPLE_PAIRING,
    NoOp(name="Identity", magnitude=None),
    white_balance.TEMPERATURE,
    white_balance.TINT,
    spatial.FLIP_X,
    spatial.FLIP_Y,
    spatial.TRANSPOSE,
    spatial.SHIFT,
    tone.SOLARIZE_ADD,
    blending.DESATURATE,
    blur.GAUSSIAN_BLUR,
    hue.HUE,
    stain.STAIN,
    gamma.GAMMA,
    noise.NOISE,
    jpeg.JPEG,
    random_convolution.RANDOM_CONVOLUTION,
    motion_blur.MOTION_BLUR,
    blending.GRAYSCALE,
    spatial.ZOOM,
    spatial.ROTATE_90,
    spatial.ZOOM_IN,
    spatial.ZOOM_OUT,
)

# In a policy file of format 1 or 2, these names are a user's own operations.
NEW_IN_FORMAT_3 = (
    "Hue",
    "Stain",
    "Gamma",
    "Noise",
    "Jpeg",
    "RandomConvolution",
    "MotionBlur",
    "Grayscale",
    "Zoom",
    "Rotate90",
    "ZoomIn",
    "ZoomOut",
)

# The paper's search space. It does not grow with the registry.
PAPER_OPERATIONS = (
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "AutoContrast",
    "Invert",
    "Equalize",
    "Solarize",
    "Posterize",
    "Contrast",
    "Color",
    "Brightness",
    "Sharpness",
    "Cutout",
    "SamplePairing",
)


def definition_of(name: str) -> Definition:
    """Returns the entry for one of a policy's `operations`, built-in or custom."""
    return as_filter(name) if isinstance(name, Operation) else REGISTRY[name]


def missing_form(
    name: str, dtype: str, has_bands: bool
) -> Literal["bands", "continuous", "on_floats"] | None:
    """Returns what an operation lacks for such images, or None if it takes them."""
    if isinstance(name, Operation):
        return "on_floats" if name.on_floats is None and dtype == "uint16" else None
    if not isinstance(operation := REGISTRY[name], Recolor):
        return None
    if operation.needs_color and has_bands:
        return "bands"
    return "continuous" if operation.continuous is None and dtype != "uint8" else None


def uses_magnitude(name: str) -> bool:
    """Whether the magnitude changes what the operation does. True for all custom operations."""
    is_built_in = name in REGISTRY and not isinstance(name, Operation)
    return not is_built_in or REGISTRY[name].magnitude is not None


def physical_value(
    operation: Definition,
    magnitude: int,
    sign: int,
    *,
    scale: str,
    bins: int,
    height: int,
    width: int,
) -> float:
    """Returns the operation's argument for an image of this size, or 0 if it takes none."""
    if operation.magnitude is None:
        return 0
    values, steps = operation.magnitude.on(SCALES[scale], bins)
    return values.value(magnitude, steps, sign, height, width)


def known_operations(custom: Iterable[Operation] = ()) -> dict[str, str]:
    """Returns all operations by lowercase name. A custom one replaces a built-in of its name."""
    return {**{name.lower(): name for name in REGISTRY}, **custom_by_name(custom)}


def operation_named(name: object, known: Mapping[str, str]) -> str:
    """Looks up a name, in any letter case, in the result of `known_operations`."""
    if not isinstance(name, str):
        raise TypeError(f"an operation is a name such as 'Rotate', got {short_repr(name)}")
    key = name.strip().lower()
    if key in known:
        return known[key]
    if nearest := get_close_matches(key[:100], known, n=1):
        raise InputError(f"unknown operation {short_repr(name)}; did you mean {known[nearest[0]]}?")
    some = ", ".join(dict.fromkeys((*custom_among(known.values()), *PAPER_OPERATIONS)))
    raise InputError(
        f"unknown operation {short_repr(name)}; use one of {some}, "
        "another that docs/reference/policies.md lists, "
        "or pass your own to aajax.load_policy(..., custom=[operation])"
    )


def operation_set(names: Iterable[str], custom: Iterable[Operation] = ()) -> tuple[str, ...]:
    """Returns `names` without repeats, in the registry's order and then custom ones by name.

    With a fixed order, policies that allow the same operations can share a compilation.
    """
    if isinstance(names, str):
        raise TypeError(f"`operations` is a list of names, got the string {short_repr(names)}")
    names = list(names)
    known = known_operations((*custom, *custom_among(names)))
    found = {operation_named(name, known) for name in names}
    own = sorted(custom_among(found))
    return *(name for name in REGISTRY if name in found and name not in own), *own
