"""The policies that timm names by strings, such as "rand-m9-mstd0.5-inc1"."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from aajax.errors import InputError, short_repr
from aajax.policy.published import EFFICIENTNET, PUBLISHED
from aajax.policy.sampling import Sampling
from aajax.policy.scales import TIMM_BINS_A_STEP as _STEP
from aajax.policy.table import MAX_BINS, MAX_STEPS, Entry, Policy

_BINS = 10 * _STEP + 1
_MOST = (MAX_BINS - 1) // _STEP  # the highest magnitude that a policy has bins for

_THREE_AUGMENT: list[list[Entry]] = [
    [("Solarize", 1.0, 5)],
    [("Desaturate", 1.0, 10)],
    [("GaussianBlur", 1.0, 10)],
]
_TABLES = {
    "original": (PUBLISHED["imagenet"][0], "timm_original"),
    "originalr": (PUBLISHED["imagenet"][0], "timm_r"),
    "v0": (EFFICIENTNET, "timm"),
    "v0r": (EFFICIENTNET, "timm_r"),
    "3a": (_THREE_AUGMENT, "timm"),
}

_ENHANCERS = ("Color", "Contrast", "Brightness", "Sharpness")
_WARPS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")
_AUGMIX = ("AutoContrast", "Equalize", "Posterize", "Solarize", *_ENHANCERS, *_WARPS)
_RAND = (*_AUGMIX, "Invert", "SolarizeAdd")
# What follows "t" in a RandAugment string. These sets always use the scale "timm_inc".
_THREE = ("Solarize", "Desaturate", "GaussianBlur")
_WEIGHTED: dict[str, dict[str, float]] = {
    "weights": dict.fromkeys(_RAND, 0.05)
    | dict(zip(_WARPS, (3, 2, 2, 1, 1), strict=True))
    | dict.fromkeys(("Color", "Sharpness", "AutoContrast"), 0.25),
    "3aw": dict.fromkeys(("Posterize", "AutoContrast", "Equalize", "Invert", *_ENHANCERS), 1)
    | {"Rotate": 3, "ShearX": 2, "ShearY": 2}
    | dict.fromkeys(_THREE, 6),
}

# Each part of a string, with the type and the range of its number.
Parts = Mapping[str, tuple[Callable[[str], Any], float, float]]
_NOISE: Parts = {"mstd": (float, 0, 1e4)}
_RAND_PARTS: Parts = {
    "m": (int, 0, _MOST),
    "n": (int, 1, MAX_STEPS),
    "p": (float, 0, 1),
    "mmax": (int, 1, _MOST),
    "inc": (int, 0, 1),
    **_NOISE,
}
_AUGMIX_PARTS: Parts = {
    "m": (int, 0, _MOST),
    "w": (int, 1, MAX_STEPS),
    "d": (int, 0, MAX_STEPS),
    "a": (float, 1e-3, 1e6),
    "b": (int, 0, 1),
    **_NOISE,
}


def is_timm_string(text: str) -> bool:
    return text.partition("-")[0] in (*_TABLES, "rand", "augmix")


def timm_policy(text: str) -> Policy:
    """Returns the policy that timm's `create_transform(auto_augment=text)` applies."""
    name, *parts = text.split("-")
    try:
        if name == "rand":
            return _rand_augment(parts)
        if name == "augmix":
            return augmix_policy(**_numbers(parts, _AUGMIX_PARTS))
        return _auto_augment(name, **_numbers(parts, _NOISE))
    except InputError as error:
        raise InputError(f"timm's policy {short_repr(text)}: {error}") from None


def _auto_augment(name: str, mstd: float = 0) -> Policy:
    table, scale = _TABLES[name]
    rows = [[(operation, p, m * _STEP) for operation, p, m in row] for row in table]
    sampling = Sampling(mstd * _STEP, uniform=("GaussianBlur",) if name == "3a" else ())
    return Policy.from_sub_policies(rows, scale, bins=_BINS, sampling=sampling)


def _rand_augment(parts: list[str]) -> Policy:
    sets = {f"t{name}": name for name in ("3a", *_WEIGHTED)}
    chosen = [sets[part] for part in parts if part in sets]
    if len(chosen) > 1:
        raise InputError("it names two sets of operations; keep one")
    given = _numbers([part for part in parts if part not in sets], _RAND_PARTS, *sets)
    if given.get("inc") == 0 and not chosen:
        raise InputError(
            "some versions of timm read 'inc0' as 'inc1', and others as no 'inc'; "
            "write 'inc1' for rising magnitudes, or leave the part out for the plain ones"
        )
    weights = _WEIGHTED.get(chosen[0], {}) if chosen else {}
    names = tuple(weights) or (_THREE if chosen else _RAND)
    m, std, top = given.get("m", 10), given.get("mstd", 0), given.get("mmax", 10)
    # With an mstd above 100, timm draws the magnitude uniformly from 0 to m, and then clips it.
    noise = _noise(m, None if std > 100 else std, top, names)
    return _of_single_operations(
        [(name, given.get("p", 0.5), m if std else min(m, top)) for name in names],
        "timm_inc" if given.get("inc") or chosen else "timm",
        draws=given.get("n", 2),
        sampling=noise._replace(weights=tuple(weights.values())),
    )


def augmix_policy(
    m: int = 3, w: int = 3, d: int = 0, a: float = 1, b: int = 0, mstd: float | None = None
) -> Policy:
    """timm's `b` asks for the same mixture with other rounding, so it changes nothing here."""
    if w * (d or 3) > MAX_STEPS:
        raise InputError(f"{w} chains of {d or 3} operations are over the limit of {MAX_STEPS}")
    return _of_single_operations(
        [(name, 1.0, m) for name in _AUGMIX],
        "timm_augmix",
        draws=w * (d or 3),
        sampling=_noise(m, mstd, 10, _AUGMIX)._replace(chains=w, random_depth=not d, alpha=a),
    )


def _noise(m: int, std: float | None, top: int, names: tuple[str, ...]) -> Sampling:
    """With a `std` of None, magnitudes are uniform from 0 to `m`. They are clipped at `top`."""
    needs_clip = m > top or (bool(std) and top != 10)
    return Sampling(
        magnitude_std=(std or 0) * _STEP,
        magnitude_max=top * _STEP if needs_clip else None,
        uniform=names if std is None else (),
    )


def _of_single_operations(
    entries: list[Entry], scale: str, draws: int, sampling: Sampling
) -> Policy:
    rows = [[(name, p, m * _STEP)] for name, p, m in entries]
    bins = max(_BINS, max(m for _, _, m in entries) * _STEP + 1, (sampling.magnitude_max or 0) + 1)
    return Policy.from_sub_policies(rows, scale, bins=bins, draws=draws, sampling=sampling)


def _numbers(parts: list[str], known: Parts, *others: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for part in parts:
        match = re.fullmatch(r"([a-z]+)([0-9][0-9.e]{0,20})", part)
        if not match or match[1] not in known:
            expected = ", ".join([*(f"{key}N" for key in known), *others])
            raise InputError(f"unknown part {short_repr(part)}; the parts are {expected}")
        (kind, low, high), key = known[match[1]], match[1]
        if key in found:
            raise InputError(f"the part {key!r} appears twice; keep one")
        try:
            found[key] = kind(match[2])
        except ValueError:
            found[key] = low - 1
        if not low <= found[key] <= high:
            number = "a whole number" if kind is int else "a number"
            raise InputError(f"the part {part!r} needs {number} from {low:g} to {high:g}")
    return found
