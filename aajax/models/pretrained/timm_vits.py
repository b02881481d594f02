"""timm's ViTs. A name stands for arguments, and the config's "model_args" replace them."""

import re
from typing import Literal

import msgspec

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

_NAME = re.compile(
    r"(?P<family>vit|deit|deit3)_(?P<size>[a-z]+)_patch(?P<patch>[0-9]{1,2})"
    r"(_reg(?P<registers>[0-9]))?(?P<variant>[a-z_]*|_dinov2)(_[0-9]{3})?(?P<miil>_miil)?"
)
# For each size in a name: the width, depth and heads.
_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "betwixt": (640, 12, 10),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_LAYER_SCALE = {"init_values": 1.0}
_VARIANTS: dict[tuple[str, str], Settings] = {
    ("vit", ""): {},
    ("vit", "_clip"): {"pre_norm": True},
    ("vit", "_clip_quickgelu"): {"pre_norm": True, "act_layer": "quick_gelu"},
    ("vit", "_dinov2"): _LAYER_SCALE,
    ("deit", ""): {},
    ("deit3", ""): _LAYER_SCALE | {"no_embed_class": True},
}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    embed_dim: Width
    depth: Depth
    num_heads: Width
    patch_size: Sides
    img_size: Sides
    mlp_ratio: Ratio = 4.0
    qkv_bias: bool = True
    init_values: float | None = None
    class_token: bool = True
    no_embed_class: bool = False
    reg_tokens: Registers = 0
    pre_norm: bool = False
    fc_norm: bool | None = None
    global_pool: Literal["token", "avg"] = "token"
    act_layer: str = "gelu"
    in_chans: Literal[3] = 3
    dynamic_img_size: bool = False  # aajax's models take any size


def find(name: str, model_args: Settings, image_size: int) -> ViTSpec | None:
    """The ViT of this name, or None if the name is not that of a plain ViT."""
    match = _NAME.fullmatch(name)
    if not match or match["size"] not in _SIZES:
        return None
    variant = _VARIANTS.get((match["family"], match["variant"]))
    if variant is None:
        return None
    sizes = zip(("embed_dim", "depth", "num_heads"), _SIZES[match["size"]], strict=True)
    named = {**dict(sizes), **variant, "patch_size": int(match["patch"]), "img_size": image_size}
    if match["registers"]:
        named |= {"reg_tokens": int(match["registers"]), "no_embed_class": True}
    if match["miil"]:
        named |= {"qkv_bias": False}
    arguments = typed(named | model_args, _Arguments)

    patch = square(arguments.patch_size, "the patch size")
    prefix = arguments.class_token + arguments.reg_tokens
    averaged = arguments.global_pool == "avg"
    return ViTSpec(
        name=name,
        width=arguments.embed_dim,
        depth=arguments.depth,
        heads=arguments.num_heads,
        hidden=int(arguments.embed_dim * arguments.mlp_ratio),
        patch=patch,
        grid=square(arguments.img_size, "the image size") // patch,
        epsilon=1e-5 if "clip" in match["variant"] else 1e-6,
        activation=arguments.act_layer,
        qkv_bias=arguments.qkv_bias,
        layer_scale=bool(arguments.init_values),
        class_token=arguments.class_token,
        registers=arguments.reg_tokens,
        positioned_prefix=0 if arguments.no_embed_class else prefix,
        antialias=True,
        pooling=arguments.global_pool,
        pre_norm=arguments.pre_norm,
        norm_after_pooling=averaged if arguments.fc_norm is None else arguments.fc_norm,
    )
