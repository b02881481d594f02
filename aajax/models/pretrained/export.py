"""Turns a fine-tuned model into the files that its source library loads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from aajax.errors import InputError
from aajax.models.pretrained import timm_config, transformers_config, transformers_processor
from aajax.models.pretrained.card import ModelCard
from aajax.models.pretrained.inputs import ImageInputs
from aajax.models.pretrained.positions import resize_positions
from aajax.models.pretrained.settings import Settings, parse_settings
from aajax.models.pretrained.sources import WEIGHTS
from aajax.models.pretrained.vit import ViTSpec

_POSITIONS = "params/stem/positions"


def export_files(
    card: ModelCard,
    variables: Mapping[str, Any],
    class_names: Sequence[str],
    inputs: ImageInputs,
    multi_label: bool = False,
) -> dict[str, bytes]:
    """Returns the content of each file of a checkpoint, by the file's name.

    Args:
        card: that of the pretrained model.
        variables: the "params" and "batch_stats" of `card.build(len(class_names))`.
        class_names: one for each output of the head.
        inputs: how images were prepared. A ViT's position embeddings are resized to their size.
        multi_label: each output is a label of its own. Only transformers can record this.
    """
    settings = parse_settings(card.config, "config.json")
    tensors = _tensors(card, variables, len(class_names), inputs.size)
    if card.library == "timm":
        configs = {"config.json": timm_config.write(settings, card.layout, class_names, inputs)}
    else:
        configs = {
            "config.json": transformers_config.write(
                settings, class_names, inputs.size, multi_label
            ),
            transformers_processor.FILE: transformers_processor.write(inputs),
        }
    tensors |= _placeholders(card, settings, tensors)
    files = {name: f"{json.dumps(each, indent=2)}\n".encode() for name, each in configs.items()}
    return {WEIGHTS: safetensors.numpy.save(tensors, metadata={"format": "pt"}), **files}


def _tensors(
    card: ModelCard, variables: Mapping[str, Any], classes: int, size: int
) -> dict[str, np.ndarray]:
    flat = flatten_dict(dict(variables), sep="/")
    links, spec = card.layout.links(classes), card.layout.spec
    for link in links:
        if link.path not in flat or flat[link.path].shape != link.shape:
            raise InputError(
                f"{card.name} with {classes} classes needs {link.path} of the shape {link.shape} "
                "in `variables`"
            )
    if isinstance(spec, ViTSpec):
        side = spec.patches_along(size)
        flat[_POSITIONS] = resize_positions(flat[_POSITIONS], spec.grid, side, side, spec.antialias)
    tensors: dict[str, np.ndarray] = {}
    for link in links:
        tensors |= link.to_tensors(np.asarray(flat[link.path]))
    return tensors


def _placeholders(
    card: ModelCard, settings: Settings, tensors: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Zeros for the tensors that the library expects, and that a classifier never reads."""
    zeros: dict[str, np.ndarray] = {
        name.replace(".running_var", ".num_batches_tracked"): np.zeros((), np.int64)
        for name in tensors
        if name.endswith(".running_var")
    }
    spec, prefix = card.layout.spec, card.layout.prefix
    masked = prefix.startswith("dinov2") and settings.get("use_mask_token", True)
    if masked and isinstance(spec, ViTSpec):
        zeros[f"{prefix}embeddings.mask_token"] = np.zeros((1, spec.width), np.float32)
    return zeros
