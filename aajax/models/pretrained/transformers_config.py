"""Reads and writes transformers' config.json. A setting's default is that of the library."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from aajax.errors import InputError, short_repr
from aajax.models.pretrained import layouts
from aajax.models.pretrained.resnet import BlockSpec, ConvSpec, ResNetSpec
from aajax.models.pretrained.settings import (
    Depth,
    Ratio,
    Registers,
    Settings,
    Sides,
    Width,
    square,
    typed,
)
from aajax.models.pretrained.vit import ViTSpec

_CLASSIFIERS = {
    "resnet": "ResNetForImageClassification",
    "vit": "ViTForImageClassification",
    "dinov2": "Dinov2ForImageClassification",
    "dinov2_with_registers": "Dinov2WithRegistersForImageClassification",
}
# Settings that make transformers run other code than the architecture's own.
_REFUSED = ("auto_map", "quantization_config", "pruned_heads")
# Settings that would be untrue of a fine-tuned model.
_STALE = ("_name_or_path", "num_labels", "dtype", "transformers_version")

_Epsilon = Annotated[float, msgspec.Meta(gt=0, le=1)]
_StageWidth = Annotated[int, msgspec.Meta(ge=4, le=65_536)]


class _ResNet(msgspec.Struct):
    num_channels: Literal[3] = 3
    embedding_size: Width = 64
    hidden_sizes: tuple[_StageWidth, ...] = (256, 512, 1024, 2048)
    depths: Annotated[tuple[Depth, ...], msgspec.Meta(min_length=1, max_length=8)] = (3, 4, 6, 3)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: str = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


class _Transformer(msgspec.Struct):
    num_channels: Literal[3] = 3
    hidden_size: Width = 768
    num_hidden_layers: Depth = 12
    num_attention_heads: Width = 12
    hidden_act: str = "gelu"
    image_size: Sides = 224
    patch_size: Sides = 16
    qkv_bias: bool = True


class _ViT(_Transformer):
    intermediate_size: Width = 3072
    layer_norm_eps: _Epsilon = 1e-12


class _Dinov2(_Transformer):
    patch_size: Sides = 14
    mlp_ratio: Ratio = 4.0
    layer_norm_eps: _Epsilon = 1e-6
    use_swiglu_ffn: bool = False


class _Dinov2WithRegisters(_Dinov2):
    patch_size: Sides = 16
    num_register_tokens: Registers = 4


def read(settings: Settings) -> layouts.Layout:
    kind = settings["model_type"]
    if not isinstance(kind, str) or kind not in _CLASSIFIERS:
        raise InputError(
            f"transformers' model type {short_repr(kind)} is not supported. "
            f"aajax has {', '.join(_CLASSIFIERS)}"
        )
    for key in _REFUSED:
        if settings.get(key):
            raise InputError(f"config.json has the setting {key!r}, which aajax does not support")
    if kind == "resnet":
        return layouts.transformers_resnet(_resnet(typed(settings, _ResNet)))
    if kind == "vit":
        return layouts.transformers_vit(_vit(typed(settings, _ViT)))
    config = typed(settings, _Dinov2 if kind == "dinov2" else _Dinov2WithRegisters)
    return layouts.transformers_dinov2(_dinov2(config), kind)


def _resnet(config: _ResNet) -> ResNetSpec:
    if len(config.depths) != len(config.hidden_sizes):
        raise InputError("config.json has different numbers of depths and hidden_sizes")
    blocks, inputs = [], config.embedding_size
    for stage, outputs in enumerate(config.hidden_sizes):
        for index in range(config.depths[stage]):
            stride = 2 if not index and (stage or config.downsample_in_first_stage) else 1
            blocks.append(BlockSpec(stage, index, _convs(config, inputs, outputs, stride)))
            inputs = outputs
    name = f"resnet-{2 + sum(len(block.convs) for block in blocks)}"
    stem = ConvSpec(3, config.embedding_size, 7, 2)
    # transformers keeps ReLU inside a block, whatever hidden_act is.
    return ResNetSpec(name, (stem,), tuple(blocks), config.hidden_act, inner_activation="relu")


def _convs(config: _ResNet, inputs: int, outputs: int, stride: int) -> tuple[ConvSpec, ...]:
    if config.layer_type == "basic":
        return ConvSpec(inputs, outputs, 3, stride), ConvSpec(outputs, outputs, 3)
    width = outputs // 4
    first, second = (stride, 1) if config.downsample_in_bottleneck else (1, stride)
    return (
        ConvSpec(inputs, width, 1, first),
        ConvSpec(width, width, 3, second),
        ConvSpec(width, outputs, 1),
    )


def _shared(config: _ViT | _Dinov2, family: str) -> Settings:
    patch = square(config.patch_size, "the patch size")
    return {
        "name": f"{family}-{config.hidden_size}-{config.num_hidden_layers}",
        "width": config.hidden_size,
        "depth": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "patch": patch,
        "grid": square(config.image_size, "the image size") // patch,
        "epsilon": config.layer_norm_eps,
        "qkv_bias": config.qkv_bias,
    }


def _vit(config: _ViT) -> ViTSpec:
    shared = _shared(config, "vit")
    return ViTSpec(**shared, hidden=config.intermediate_size, activation=config.hidden_act)


def _dinov2(config: _Dinov2) -> ViTSpec:
    hidden, gated = int(config.hidden_size * config.mlp_ratio), config.use_swiglu_ffn
    if gated:  # two thirds as wide, rounded up to a multiple of 8
        hidden = -(-(2 * hidden // 3) // 8) * 8
    return ViTSpec(
        **_shared(config, "dinov2"),
        hidden=hidden,
        activation="silu" if gated else config.hidden_act,
        gated=gated,
        layer_scale=True,
        registers=config.num_register_tokens if isinstance(config, _Dinov2WithRegisters) else 0,
        antialias=isinstance(config, _Dinov2WithRegisters),
        pooling="token_and_avg",
    )


def write(settings: Settings, class_names: Sequence[str], size: int, multi_label: bool) -> Settings:
    """The config of a fine-tuned model. A ViT's position embeddings must fit `size`."""
    kind = settings["model_type"]
    config = {key: value for key, value in settings.items() if key not in _STALE}
    if kind != "resnet":
        config["image_size"] = size
    return config | {
        "architectures": [_CLASSIFIERS[kind]],
        "id2label": dict(enumerate(class_names)),
        "label2id": {name: i for i, name in enumerate(class_names)},
        "problem_type": f"{'multi' if multi_label else 'single'}_label_classification",
        "torch_dtype": "float32",
    }
