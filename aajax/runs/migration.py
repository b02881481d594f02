"""Bringing the config.json of an older format up to date, as plain JSON.

Format 2 spells its keys in American English, names the search's reward, and lists the settings
that the user chose. The tables here are format 1's defaults for a user's own data, and must never
change. Format 3 names a search's method, and has that method's own results under `state`.
"""

from typing import Any

from aajax.errors import InputError, first_line

FORMAT = 3
# Format 1 stored no conclusion. This key says that a finished search's is made from its trials.
CONCLUDED_BY_TRIALS = "concluded_by_trials"

Json = dict[str, Any]

_RENAMED = {
    "average_decay": "ema_decay",
    "colour_jitter": "color_jitter",
    "optimisation": "optimizer",
    "optimiser": "name",
    "standardise": "standardize",
}
_BASELINE = {"image_size": None, "flip": False, "pad": 0, "cutout": 0, "seed": 0}
_QUICK_CHILD = _BASELINE | {"child_arch": "small", "child.epochs": 80, "train_size": 4000}
_SEARCH = {"strategy": "ppo", "budget": None, "scale": "paper", "verdict_seeds": 4}
_QUICK = _QUICK_CHILD | _SEARCH | {"samples": 640, "samples_per_update": 8}
_PAPER = _QUICK | {"samples": 15_000, "samples_per_update": 20}
_PAPER |= {"child_arch": "wrn-40-2", "child.epochs": 120}
_SMALL_IMAGES = _BASELINE | {
    "arch": "wrn-16-4",
    "optimizer.epochs": 100,
    "optimizer.batch_size": 64,
    "optimizer.learning_rate": 0.1,
    "optimizer.weight_decay": 2e-3,
    "optimizer.schedule": "cosine",
    "group_size": 16,
    "crop": "none",
    "color_jitter": False,
    "statistics": None,
    "with_validation": False,
}
_LARGE_IMAGES = _SMALL_IMAGES | {
    "arch": "resnet50",
    "optimizer.epochs": 90,
    "optimizer.batch_size": 128,
    "optimizer.learning_rate": 0.05,
    "optimizer.weight_decay": 1e-4,
    "optimizer.schedule": "steps",
    "group_size": 32,
    "image_size": 224,
    "crop": "inception",
}


def migrated(content: Json, source: object) -> Json:
    """Returns the content in the present format. `source` names its file in a message."""
    try:
        content = from_format_1(content) if content.get("format") == 1 else content
        content = _from_format_2(content) if content.get("format") == 2 else content
    except (AttributeError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {first_line(error)}") from None
    if content.get("format") != FORMAT:
        raise InputError(
            f"{source} has format {str(content.get('format'))[:20]}, and this version of aajax "
            f"reads formats 1 to {FORMAT}"
        )
    return content


def _from_format_2(content: Json) -> Json:
    content = content | {"format": 3}
    if "scale" in content:
        content["pixel_scale"] = content.pop("scale")
    if content["command"] != "search":
        return content
    settings = {"strategy": "ppo", "reward": "accuracy", "scale": "paper"} | content["settings"]
    if settings["strategy"] == "bayesian":
        method, state = "bayesian", content.get("affinity")
        state = state and state | {"probes": list(map(_with_strangeness, state["probes"]))}
    elif settings["reward"] == "features":
        method, rows = "features", content.get("feature_rows")
        state = {"rows": rows} if rows else None
    else:
        method, state = "ppo", content.get("capacity")
    if conclusion := content.get("conclusion"):
        # The findings of the Bayesian search already have the magnitude that its policy holds.
        rows = [] if method == "bayesian" else conclusion["sub_policies"]
        findings = [_with_magnitudes(each, rows) for each in conclusion.get("findings", [])]
        scale = conclusion.get("scale") or settings["scale"]
        content["conclusion"] = conclusion | {"findings": findings, "scale": scale}
    content[CONCLUDED_BY_TRIALS] = method == "ppo" and not conclusion
    chosen = [name for name in content["chosen"] if name != "fine_tune.learning_rate"]
    return content | {"settings": settings | {"method": method}, "chosen": chosen, "state": state}


def _with_strangeness(item: Json) -> Json:
    return item | {"strangeness": item.get("loss")}


def _with_magnitudes(finding: Json, rows: list[Any]) -> Json:
    held = {entry[2] for row in rows for entry in row if entry[0] == finding["operation"]}
    magnitudes = sorted(held or {finding["magnitude"]} - {None})
    return _with_strangeness(finding) | {"magnitudes": magnitudes}


def from_format_1(content: Json) -> Json:
    settings = _renamed(content["settings"])
    content = content | {"format": 2, "settings": settings}
    if content["command"] == "train":
        return content | {"chosen": _chosen_for_training(settings)}
    if content["command"] != "search":
        return content | {"chosen": _changed(settings, _QUICK_CHILD)}
    if settings.get("fine_tune"):
        settings |= {"reward": "fine_tune", "padded_size": 200}
    else:
        settings.pop("fine_tune", None)
    return content | {"chosen": _chosen_for_search(settings), "capacity": content.get("probe")}


def _chosen_for_search(settings: Json) -> list[str]:
    is_paper = settings["preset"] == "paper"
    defaults = dict(_PAPER if is_paper else _QUICK)
    if is_paper and settings["samples_per_update"] > 20:  # a TPU rounded it up
        del defaults["samples_per_update"]
    if settings.get("budget"):  # it decided the samples, and may have made the child larger
        del defaults["samples"]
        if settings["child_arch"] in ("small-2", "small-4"):
            del defaults["child_arch"], defaults["child.epochs"]
    has_excluded = len(settings["operations"]) < (16 if is_paper else 15)
    return ["preset", *_changed(settings, defaults), *["operations"] * has_excluded]


def _chosen_for_training(settings: Json) -> list[str]:
    optimizer = settings["optimizer"]
    defaults = dict(_SMALL_IMAGES if optimizer.get("decay_everything", True) else _LARGE_IMAGES)
    rate, batch_size = (defaults[f"optimizer.{name}"] for name in ("learning_rate", "batch_size"))
    defaults["optimizer.learning_rate"] = rate * optimizer["batch_size"] / batch_size
    return ["policy", *_changed(settings, defaults)]


def _changed(settings: Json, defaults: Json) -> list[str]:
    def stored(name: str) -> Any:
        outer, _, inner = name.rpartition(".")
        return (settings[outer] if outer else settings).get(inner, defaults[name])

    return [name for name, default in defaults.items() if stored(name) != default]


def _renamed(settings: Json) -> Json:
    return {
        _RENAMED.get(key, key): _renamed(value) if isinstance(value, dict) else value
        for key, value in settings.items()
    }
