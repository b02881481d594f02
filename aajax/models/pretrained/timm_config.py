"""Reads and writes timm's config.json."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from aajax.errors import InputError, short_repr
from aajax.models.pretrained import layouts, timm_resnets, timm_vits
from aajax.models.pretrained.inputs import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Deviation,
    ImageInputs,
    Interpolation,
    Mean,
)
from aajax.models.pretrained.settings import Fraction, Pixels, Settings, square, typed
from aajax.models.pretrained.vit import ViTSpec

# Arguments that change only how timm initializes or trains a model, or the size of its head.
_TRAINING_ARGUMENTS = {
    "attn_drop_rate",
    "drop_block_rate",
    "drop_path_rate",
    "drop_rate",
    "fix_init",
    "num_classes",
    "patch_drop_rate",
    "pos_drop_rate",
    "proj_drop_rate",
    "weight_init",
    "zero_init_last",
}


class _Preprocessing(msgspec.Struct):
    input_size: tuple[Literal[3], Pixels, Pixels] = (3, 224, 224)
    fixed_input_size: bool = False
    interpolation: Interpolation = "bicubic"
    crop_pct: Fraction = 0.875
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[Mean, Mean, Mean] = IMAGENET_MEAN
    std: tuple[Deviation, Deviation, Deviation] = IMAGENET_STD


class _Config(msgspec.Struct):
    architecture: str
    pretrained_cfg: dict[str, Any] | None = None  # older files have these at the top level
    model_args: dict[str, Any] | None = None
    global_pool: str | None = None


def read(settings: Settings) -> tuple[layouts.Layout, ImageInputs]:
    config = typed(settings, _Config)
    images = typed(config.pretrained_cfg or settings, _Preprocessing)
    size = square(images.input_size[1:], "the image size")
    name = config.architecture
    arguments = {k: v for k, v in (config.model_args or {}).items() if k not in _TRAINING_ARGUMENTS}

    pooling: str
    if resnet := timm_resnets.find(name, arguments):
        layout, pooling = layouts.timm_resnet(resnet), "avg"
    elif vit := timm_vits.find(name, arguments, size if images.fixed_input_size else 224):
        layout, pooling = layouts.timm_vit(vit), vit.pooling
        if images.fixed_input_size and "img_size" in arguments:
            size = vit.grid * vit.patch
    else:
        raise InputError(
            f"timm's architecture {short_repr(name)} is not supported. aajax has timm's ResNets, "
            "wide ResNets and ResNeXts, and its plain, DeiT, CLIP and DINOv2 ViTs"
        )
    if config.global_pool not in (None, pooling):
        raise InputError(
            f"config.json has the global_pool {short_repr(config.global_pool)}, "
            f"but {name} with its model_args pools by {pooling!r}"
        )
    squash = images.crop_mode == "squash"
    return layout, ImageInputs(
        size, images.mean, images.std, images.crop_pct, images.interpolation, squash
    )


def write(
    settings: Settings, layout: layouts.Layout, class_names: Sequence[str], inputs: ImageInputs
) -> Settings:
    """The config of a fine-tuned model. A ViT's position embeddings must fit `inputs.size`."""
    config = typed(settings, _Config)
    arguments = {k: v for k, v in (config.model_args or {}).items() if k != "num_classes"}
    spec = layout.spec
    is_vit = isinstance(spec, ViTSpec)
    if is_vit:
        arguments["img_size"] = inputs.size
    return {
        "architecture": config.architecture,
        "num_classes": len(class_names),
        "num_features": spec.features,
        "label_names": list(class_names),
        **({"model_args": arguments} if arguments else {}),
        "pretrained_cfg": {
            "input_size": [3, inputs.size, inputs.size],
            "fixed_input_size": is_vit,
            "interpolation": inputs.interpolation,
            "crop_pct": inputs.crop_fraction,
            "crop_mode": "squash" if inputs.squash else "center",
            "mean": inputs.mean,
            "std": inputs.std,
            "num_classes": len(class_names),
            "first_conv": layout.body[0].names[0].removesuffix(".weight"),
            "classifier": layout.head,
        },
    }
