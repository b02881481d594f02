"""timm's ResNets. A name stands for arguments, and the config's "model_args" replace them."""

import re
from typing import Annotated, Literal

import msgspec

from aajax.errors import InputError
from aajax.models.pretrained.resnet import BlockSpec, ConvSpec, ResNetSpec
from aajax.models.pretrained.settings import Depth, Settings, Width, typed

_NAME = re.compile(
    r"(?P<wide>wide_)?resne(?P<grouped>x)?t(?P<depth>[0-9]{2,3})(?P<variant>[cdst]?)"
    r"(?(wide)_2)(?(grouped)_(?P<groups>[0-9]{1,3})x(?P<width>[0-9]{1,3})d)"
)
# For each depth in a name: the blocks in each stage, and whether they are bottlenecks.
_DEPTHS = {
    "10": ((1, 1, 1, 1), False),
    "14": ((1, 1, 1, 1), True),
    "18": ((2, 2, 2, 2), False),
    "26": ((2, 2, 2, 2), True),
    "34": ((3, 4, 6, 3), False),
    "50": ((3, 4, 6, 3), True),
    "101": ((3, 4, 23, 3), True),
    "152": ((3, 8, 36, 3), True),
    "200": ((3, 24, 36, 3), True),
}
_VARIANTS: dict[str, Settings] = {
    "": {},
    "c": {"stem_type": "deep", "stem_width": 32},
    "d": {"stem_type": "deep", "stem_width": 32, "avg_down": True},
    "s": {"stem_type": "deep", "stem_width": 64},
    "t": {"stem_type": "deep_tiered", "stem_width": 32, "avg_down": True},
}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    layers: tuple[Depth, Depth, Depth, Depth]
    channels: tuple[Width, Width, Width, Width] = (64, 128, 256, 512)
    cardinality: Width = 1
    base_width: Width = 64
    stem_type: Literal["", "deep", "deep_tiered"] = ""
    stem_width: Annotated[int, msgspec.Meta(ge=4, le=4_096)] = 64
    avg_down: bool = False
    act_layer: str = "relu"
    global_pool: Literal["avg"] = "avg"
    output_stride: Literal[32] = 32
    in_chans: Literal[3] = 3


def find(name: str, model_args: Settings) -> ResNetSpec | None:
    """The ResNet of this name, or None if the name is not that of a plain ResNet."""
    match = _NAME.fullmatch(name)
    if not match or match["depth"] not in _DEPTHS:
        return None
    layers, bottleneck = _DEPTHS[match["depth"]]
    named = {"layers": layers, **_VARIANTS[match["variant"]]}
    if match["wide"]:
        named |= {"base_width": 128}
    if match["grouped"]:
        named |= {"cardinality": int(match["groups"]), "base_width": int(match["width"])}
    arguments = typed(named | model_args, _Arguments)

    stem = _stem(arguments)
    blocks, inputs = [], stem[-1].outputs
    for stage, count in enumerate(arguments.layers):
        for index in range(count):
            stride = 2 if stage and not index else 1
            convs = _convs(arguments, bottleneck, inputs, arguments.channels[stage], stride)
            blocks.append(BlockSpec(stage, index, convs))
            inputs = convs[-1].outputs
    activation = arguments.act_layer
    return ResNetSpec(name, stem, tuple(blocks), activation, activation, arguments.avg_down)


def _stem(arguments: _Arguments) -> tuple[ConvSpec, ...]:
    if not arguments.stem_type:
        return (ConvSpec(3, 64, 7, 2),)
    width = arguments.stem_width
    first = width // 4 * 3 if arguments.stem_type == "deep_tiered" else width
    return ConvSpec(3, first, 3, 2), ConvSpec(first, width, 3), ConvSpec(width, 2 * width, 3)


def _convs(
    arguments: _Arguments, bottleneck: bool, inputs: int, channels: int, stride: int
) -> tuple[ConvSpec, ...]:
    if not bottleneck:
        return ConvSpec(inputs, channels, 3, stride), ConvSpec(channels, channels, 3)
    width = channels * arguments.base_width // 64 * arguments.cardinality
    if not width:
        raise InputError("config.json describes a bottleneck without channels")
    return (
        ConvSpec(inputs, width, 1),
        ConvSpec(width, width, 3, stride, arguments.cardinality),
        ConvSpec(width, 4 * channels, 1),
    )
