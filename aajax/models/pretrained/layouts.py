"""What timm and transformers call each tensor of each architecture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from aajax.models.pretrained.resnet import ResNetSpec
from aajax.models.pretrained.tensors import Link, conv_links, dense_links, norm_links
from aajax.models.pretrained.vit import ViTSpec


@dataclass(frozen=True)
class Layout:
    """An architecture and the names of its tensors.

    Attributes:
        body: every variable but the head's.
        head: the name of the last dense layer.
        prefix: what a classifier's checkpoint has before each name in `body`.
    """

    spec: ResNetSpec | ViTSpec
    body: tuple[Link, ...]
    head: str
    prefix: str = ""

    def links(self, classes: int, prefixed: bool = True) -> list[Link]:
        prefix = self.prefix if prefixed else ""
        links = [link._replace(names=tuple(prefix + n for n in link.names)) for link in self.body]
        if classes:
            links += dense_links("Dense_0", (self.spec.features, classes), self.head)
        return links


def timm_resnet(spec: ResNetSpec) -> Layout:
    links: list[Link] = []
    deep = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
    for i, names in enumerate(deep if len(spec.stem) > 1 else [("conv1", "bn1")]):
        links += conv_links(f"stem/conv_{i}", spec.stem[i], *names)
    for number, block in enumerate(spec.residual_blocks):
        path, name = f"block_{number}", f"layer{block.stage + 1}.{block.index}"
        for i, conv in enumerate(block.convs):
            names = f"{name}.conv{i + 1}", f"{name}.bn{i + 1}"
            links += conv_links(f"{path}/conv_{i}", conv, *names)
        if block.shortcut:
            first = int(spec.pooled_shortcut)  # the pooling is layer 0
            names = f"{name}.downsample.{first}", f"{name}.downsample.{first + 1}"
            links += conv_links(f"{path}/shortcut", block.shortcut, *names)
    return Layout(spec, tuple(links), "fc")


def transformers_resnet(spec: ResNetSpec) -> Layout:
    layers = [("stem/conv_0", spec.stem[0], "embedder.embedder")]
    for number, block in enumerate(spec.residual_blocks):
        path, name = f"block_{number}", f"encoder.stages.{block.stage}.layers.{block.index}"
        for i, conv in enumerate(block.convs):
            layers.append((f"{path}/conv_{i}", conv, f"{name}.layer.{i}"))
        if block.shortcut:
            layers.append((f"{path}/shortcut", block.shortcut, f"{name}.shortcut"))
    links = (
        link
        for path, conv, name in layers
        for link in conv_links(path, conv, f"{name}.convolution", f"{name}.normalization")
    )
    return Layout(spec, tuple(links), "classifier.1", "resnet.")


@dataclass(frozen=True)
class _ViTNames:
    patches: str
    token: str
    registers: str
    positions: str
    blocks: str
    # Within a block:
    norms: tuple[str, str]
    qkv: tuple[str, ...]
    projection: str
    mlp: tuple[str, str]
    scales: tuple[str, str]
    last_norm: str


_TIMM = _ViTNames(
    patches="patch_embed.proj",
    token="cls_token",
    registers="reg_token",
    positions="pos_embed",
    blocks="blocks",
    norms=("norm1", "norm2"),
    qkv=("attn.qkv",),
    projection="attn.proj",
    mlp=("mlp.fc1", "mlp.fc2"),
    scales=("ls1.gamma", "ls2.gamma"),
    last_norm="norm",
)
_TRANSFORMERS = _ViTNames(
    patches="embeddings.patch_embeddings.projection",
    token="embeddings.cls_token",
    registers="embeddings.register_tokens",
    positions="embeddings.position_embeddings",
    blocks="encoder.layer",
    norms=("layernorm_before", "layernorm_after"),
    qkv=tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    projection="attention.output.dense",
    mlp=("intermediate.dense", "output.dense"),
    scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
    last_norm="layernorm",
)


def timm_vit(spec: ViTSpec) -> Layout:
    names = replace(_TIMM, last_norm="fc_norm") if spec.norm_after_pooling else _TIMM
    return Layout(spec, tuple(_vit_links(spec, names)), "head")


def transformers_vit(spec: ViTSpec) -> Layout:
    return Layout(spec, tuple(_vit_links(spec, _TRANSFORMERS)), "classifier", "vit.")


def transformers_dinov2(spec: ViTSpec, model_type: str) -> Layout:
    mlp = ("mlp.weights_in", "mlp.weights_out") if spec.gated else _TIMM.mlp
    names = replace(_TRANSFORMERS, norms=_TIMM.norms, mlp=mlp)
    return Layout(spec, tuple(_vit_links(spec, names)), "classifier", f"{model_type}.")


def _vit_links(spec: ViTSpec, names: _ViTNames) -> Iterator[Link]:
    width = spec.width
    kernel = spec.patch, spec.patch, 3, width
    yield from dense_links("stem/patches", kernel, names.patches, bias=not spec.pre_norm)
    for path, count, name in (
        ("token", int(spec.class_token), names.token),
        ("registers", spec.registers, names.registers),
        ("positions", spec.positioned_prefix + spec.grid**2, names.positions),
    ):
        if count:
            yield Link(f"params/stem/{path}", (1, count, width), (name,))
    if spec.pre_norm:
        yield from norm_links("stem/norm", width, "norm_pre")
    for number in range(spec.depth):
        path, block = f"block_{number}", f"{names.blocks}.{number}"
        qkv = (f"{block}.{name}" for name in names.qkv)
        yield from dense_links(f"{path}/qkv", (width, 3 * width), *qkv, bias=spec.qkv_bias)
        yield from dense_links(f"{path}/projection", (width, width), f"{block}.{names.projection}")
        mlp = (width, spec.hidden * (2 if spec.gated else 1)), (spec.hidden, width)
        for i in range(2):
            yield from norm_links(f"{path}/norm_{i}", width, f"{block}.{names.norms[i]}")
            yield from dense_links(f"{path}/mlp_{i}", mlp[i], f"{block}.{names.mlp[i]}")
            if spec.layer_scale:
                yield Link(f"params/{path}/scale_{i}", (width,), (f"{block}.{names.scales[i]}",))
    yield from norm_links("norm", width, names.last_norm)
