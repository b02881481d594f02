"""Loads a checkpoint of timm or transformers as Flax variables."""

import json
import math
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError, safe_open

from aajax.errors import InputError, first_line, short_repr
from aajax.files import PathLike, read_limited
from aajax.models.layers import MAX_PARAMETERS
from aajax.models.pretrained import transformers_processor
from aajax.models.pretrained.card import ModelCard, library_of
from aajax.models.pretrained.layouts import Layout
from aajax.models.pretrained.settings import Settings, parse_settings, typed
from aajax.models.pretrained.sources import NO_PICKLES, Source, find_source
from aajax.models.pretrained.tensors import Link

_MAX_JSON_BYTES = 16 * 2**20  # a config with 21,843 label names has 2 MiB
_MAX_CARD_LENGTH = 2**15  # a card is stored in each run's config
_LABEL_SETTINGS = ("id2label", "label2id", "labels", "label_names", "label_descriptions")
_FLOATS = ("F64", "F32", "F16", "BF16")
# What a classifier never reads: a count of steps, and parts that served pretraining.
_UNUSED = (
    ".num_batches_tracked",
    "embeddings.mask_token",
    "pooler.dense.weight",
    "pooler.dense.bias",
)


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint.

    Attributes:
        card: what builds the model.
        variables: "params" and "batch_stats", as float32 NumPy arrays. The checkpoint's own head,
            if it has one, is `variables["params"]["Dense_0"]`.
        classes: the number of outputs of that head, or 0.
    """

    card: ModelCard
    variables: dict[str, Any]
    classes: int


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def load_pretrained(source: PathLike) -> Pretrained:
    """Loads a ResNet, a ViT or DINOv2 that timm or transformers saved as safetensors.

    Args:
        source: a Hugging Face name such as "timm/resnet18.a1_in1k", a local folder, or a
            safetensors file with its config.json beside it.

    Raises:
        InputError: if the checkpoint cannot be found or read, or has anything that aajax would
            not compute as its library does.
    """
    try:
        files = find_source(source)
        card = _read_card(files)
        layout = card.layout  # an unknown architecture is refused before the large download
        _require_size(layout.links(classes=0))
        variables, classes = _read_variables(_weight_files(files), layout)
    except (InputError, OSError) as error:
        raise InputError(f"cannot load `weights` from {os.fspath(source)!r}: {error}") from error
    return Pretrained(card, variables, classes)


def _read_json(path: Path) -> Settings:
    return parse_settings(read_limited(path, _MAX_JSON_BYTES), path.name)


def _read_card(files: Source) -> ModelCard:
    path = files.find("config.json")
    if path is None:
        raise InputError(
            "config.json is missing. The tensors alone do not give a model's activations, strides "
            "or image preprocessing, and aajax does not guess them. Put the config.json of the "
            "model that they came from beside them; for a model of transformers, also its "
            f"{transformers_processor.FILE}"
        )
    config = _without_labels(_read_json(path))
    if isinstance(nested := config.get("pretrained_cfg"), dict):
        config["pretrained_cfg"] = _without_labels(nested)
    path = files.find(transformers_processor.FILE) if library_of(config) != "timm" else None
    card = ModelCard(json.dumps(config), json.dumps(_read_json(path)) if path else "")
    if len(card.config) + len(card.preprocessor) > _MAX_CARD_LENGTH:
        raise InputError(f"its settings are longer than {_MAX_CARD_LENGTH:,} characters")
    return card


def _without_labels(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in _LABEL_SETTINGS}


def _require_size(links: list[Link]) -> None:
    count = sum(math.prod(link.shape) for link in links)
    if count > MAX_PARAMETERS:
        raise InputError(f"the model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}")


def _weight_files(files: Source) -> list[Path]:
    if whole := files.find(files.weights):
        return [whole]
    index = files.find(f"{files.weights}.index.json")
    if index is None:
        raise InputError(f"{files.weights} is missing. {NO_PICKLES}")
    shards = []
    for name in sorted(set(typed(_read_json(index), _Index, index.name).weight_map.values())):
        if Path(name).name != name or not name.endswith(".safetensors"):
            raise InputError(
                f"{index.name} lists {short_repr(name)}, not a safetensors file beside it"
            )
        if (shard := files.find(name)) is None:
            raise InputError(f"{index.name} lists {short_repr(name)}, which is missing")
        shards.append(shard)
    return shards


def _read_variables(paths: list[Path], layout: Layout) -> tuple[dict[str, Any], int]:
    with ExitStack() as stack:
        owners: dict[str, Any] = {}  # the open file that has each tensor
        for path in paths:
            file = stack.enter_context(_open(path))
            names = file.keys()
            if repeated := owners.keys() & set(names):
                raise InputError(f"two files have the tensor {short_repr(min(repeated))}")
            owners |= dict.fromkeys(names, file)
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name, file in owners.items()}
        head = shapes.get(f"{layout.head}.weight") or shapes.get(f"{layout.head}.bias") or (0,)
        links = layout.links(head[0], any(name.startswith(layout.prefix) for name in shapes))
        _require_tensors(links, shapes, layout.spec.name)
        _require_size(links)
        flat = {link.path: _read_variable(link, owners) for link in links}
    return {"batch_stats": {}} | unflatten_dict(flat, sep="/"), head[0]


def _open(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path.name} is not an ordinary file")
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        raise InputError(
            f"{path.name} is damaged or is not a safetensors file: {first_line(error)}"
        ) from None


def _require_tensors(links: list[Link], shapes: dict[str, tuple[int, ...]], model: str) -> None:
    expected = {name: link.tensor_shape for link in links for name in link.names}
    if missing := [name for name in expected if name not in shapes]:
        raise InputError(f"{model} needs {_some(missing)}, which the checkpoint does not have")
    if extra := [name for name in shapes if name not in expected and not name.endswith(_UNUSED)]:
        raise InputError(
            f"the checkpoint has {_some(extra)}, which {model} does not use, "
            "so it is a variant that aajax does not support"
        )
    for name, shape in expected.items():
        if shapes[name] != shape:
            raise InputError(
                f"the tensor {name!r} has the shape {short_repr(shapes[name])}, "
                f"but {model} needs {shape}"
            )


def _some(names: list[str]) -> str:
    others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"the tensor {names[0][:120]!r}{others}"


def _read_variable(link: Link, owners: dict[str, Any]) -> np.ndarray:
    for name in link.names:
        if (dtype := owners[name].get_slice(name).get_dtype()) not in _FLOATS:
            raise InputError(f"the tensor {name!r} is {dtype}; aajax reads {', '.join(_FLOATS)}")
    # NumPy knows bfloat16 because JAX has been imported.
    variable = link.to_variable([owners[name].get_tensor(name) for name in link.names])
    if not np.isfinite(variable).all():
        raise InputError(f"the tensor {' or '.join(map(repr, link.names))} has NaN or infinity")
    if link.path.endswith("/var") and variable.min() < 0:
        raise InputError(f"the tensor {link.names[0]!r} has a negative variance")
    return variable
