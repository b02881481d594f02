"""Bringing the config.json of an older format up to date, as plain JSON.

Format 2 spells its keys in American English, names the search's reward, and lists the settings
that the user chose. The tables here are format 1's defaults for a user's own data, and must never
change.
"""

from typing import Any

FORMAT = 2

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
