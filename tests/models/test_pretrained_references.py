"""Pretrained models against timm and transformers themselves: outputs, inputs and exports."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image

from aajax.errors import InputError
from aajax.models.pretrained import ModelCard, export_files, load_pretrained
from tests.models.references import import_reference
from tests.models.tiny_pretrained import write_files, write_tiny_resnet, write_tiny_vit

pytestmark = pytest.mark.integration

NAMES = ["cat", "=dog", "émeu"]
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)).resize(
    (420, 280), Image.Resampling.BICUBIC
)

_RESNET = {"channels": [8, 16, 16, 24], "layers": [2, 1, 1, 1]}
_VIT = {"embed_dim": 24, "depth": 2, "img_size": 32, "patch_size": 8}
TIMM = {
    "resnet18": _RESNET | {"act_layer": "silu"},
    "resnet26t": _RESNET | {"stem_width": 8},
    "wide_resnet50_2": _RESNET,
    "resnext50d_32x4d": _RESNET | {"cardinality": 4, "base_width": 16},
    "vit_tiny_patch16_224": _VIT | {"global_pool": "avg", "qkv_bias": False, "reg_tokens": 2},
    "vit_small_patch16_224": _VIT | {"global_pool": "avg", "class_token": False, "fc_norm": False},
    "vit_base_patch16_clip_quickgelu_224": _VIT,
    "vit_small_patch14_reg4_dinov2": _VIT | {"mlp_ratio": 2.5},
    "deit3_small_patch16_224": _VIT | {"act_layer": "gelu_tanh"},
}
_STAGES = {"embedding_size": 8, "hidden_sizes": [8, 16, 24], "depths": [2, 1, 1]}
_LAYERS = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 32,
    "patch_size": 8,
}
TRANSFORMERS = {
    "basic": ("resnet", _STAGES | {"layer_type": "basic", "hidden_act": "gelu"}),
    "bottleneck": (
        "resnet",
        _STAGES | {"downsample_in_bottleneck": True, "downsample_in_first_stage": True},
    ),
    "vit": (
        "vit",
        _LAYERS | {"intermediate_size": 20, "qkv_bias": False, "layer_norm_eps": 0.01},
    ),
    "dinov2": ("dinov2", _LAYERS | {"use_swiglu_ffn": True}),
    "registers": ("dinov2_with_registers", _LAYERS | {"hidden_act": "gelu_new", "mlp_ratio": 2}),
}


@pytest.fixture
def torch():
    torch = import_reference("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


@pytest.fixture
def timm(torch):
    return import_reference("timm")


@pytest.fixture
def transformers(torch):
    return import_reference("transformers")


def randomize(model):
    """New models have zeros and ones that would hide a mixed-up tensor."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim in (2, 4):
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif tensor.ndim == 3 or name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.3)
        elif tensor.ndim:
            tensor.uniform_(0.5, 1.5)
    return model.eval()


def ours(loaded, pixels, classes=None):
    """Our output for PyTorch's NCHW input."""
    model = loaded.card.build(loaded.classes if classes is None else classes)
    apply = jax.jit(lambda variables, x: model.apply(variables, x, train=False))
    return np.asarray(apply(loaded.variables, pixels.numpy().transpose(0, 2, 3, 1)))


def prepared(inputs, picture=PICTURE):
    """What `inputs` means, by Pillow, as a (3, size, size) array."""
    side, size = inputs.resized_size, inputs.size
    width = side if inputs.squash else side * picture.width // picture.height
    resized = picture.resize((width, side), Image.Resampling[inputs.interpolation.upper()])
    top, left = (side - size) // 2, (width - size) // 2
    pixels = np.asarray(resized)[top : top + size, left : left + size] / 255
    return ((pixels - inputs.mean) / inputs.std).transpose(2, 0, 1)


def assert_prepared_alike(theirs, inputs):
    # torchvision's resize can differ from Pillow's by two levels.
    np.testing.assert_allclose(theirs, prepared(inputs), atol=2.1 / 255 / min(inputs.std))


def timm_transform(timm, model):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def processed(transformers, source, pictures):
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    return processor(pictures, return_tensors="pt").pixel_values


def exported(loaded, folder, squash=False, multi_label=False):
    """As after fine-tuning at 48 pixels."""
    inputs = dataclasses.replace(loaded.card.inputs, size=48, crop_fraction=0.75, squash=squash)
    files = export_files(loaded.card, loaded.variables, NAMES, inputs, multi_label)
    return write_files(folder, files), inputs


@pytest.mark.parametrize("name", TIMM)
@pytest.mark.usefixtures("quick_compilation")
def test_a_timm_variant_and_its_export(name, timm, torch, tmp_path):
    is_resnet = "res" in name
    arguments = TIMM[name] | ({} if is_resnet else {"dynamic_img_size": True})
    theirs = randomize(timm.create_model(name, num_classes=3, **arguments))
    timm.models._hub.save_for_hf(theirs, tmp_path, model_args=arguments, safe_serialization=True)
    loaded = load_pretrained(tmp_path)
    pixels = torch.randn(2, 3, *((37, 50) if is_resnet else (24, 56)))
    np.testing.assert_allclose(ours(loaded, pixels), theirs(pixels), atol=2e-5)

    folder, inputs = exported(loaded, tmp_path / "out", squash="small" in name)
    again = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    pixels = timm_transform(timm, again)(PICTURE)[None]
    assert_prepared_alike(pixels[0], inputs)
    np.testing.assert_allclose(again(pixels), theirs(pixels), atol=2e-5)
    assert again.pretrained_cfg["label_names"] == NAMES
    assert load_pretrained(folder).card.inputs == inputs


@pytest.mark.parametrize("case", TRANSFORMERS)
@pytest.mark.usefixtures("quick_compilation")
def test_a_transformers_variant_and_its_export(case, transformers, torch, tmp_path):
    kind, settings = TRANSFORMERS[case]
    classifiers = transformers.AutoModelForImageClassification
    config = transformers.AutoConfig.for_model(kind, num_labels=3, **settings)
    theirs = randomize(classifiers.from_config(config))
    any_size = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    theirs.save_pretrained(tmp_path, max_shard_size="20KB")
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    loaded = load_pretrained(tmp_path)
    pixels = torch.randn(2, 3, 24, 56)
    np.testing.assert_allclose(ours(loaded, pixels), theirs(pixels, **any_size).logits, atol=2e-5)

    multi_label = case == "vit"
    folder, inputs = exported(loaded, tmp_path / "out", kind == "vit", multi_label)
    again, report = classifiers.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    pixels = processed(transformers, folder, [PICTURE])
    assert_prepared_alike(pixels[0], inputs)
    np.testing.assert_allclose(again(pixels).logits, theirs(pixels, **any_size).logits, atol=2e-5)
    assert again.config.id2label == dict(enumerate(NAMES))
    assert again.config.problem_type.startswith("multi" if multi_label else "single")
    assert load_pretrained(folder).card.inputs == inputs

    theirs.base_model.to(torch.bfloat16).save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "base")
    assert load_pretrained(tmp_path / "base").classes == 0


@pytest.mark.usefixtures("quick_compilation")
def test_the_tiny_checkpoints_are_valid(timm, transformers, torch, tmp_path):
    resnet, vit = write_tiny_resnet(tmp_path / "resnet"), write_tiny_vit(tmp_path / "vit")
    pixels = torch.randn(2, 3, 32, 32)
    theirs = timm.create_model(f"local-dir:{resnet}", pretrained=True).eval()(pixels)
    np.testing.assert_allclose(ours(load_pretrained(resnet), pixels), theirs, atol=2e-5)
    theirs = transformers.AutoModelForImageClassification.from_pretrained(vit)(pixels).logits
    np.testing.assert_allclose(ours(load_pretrained(vit), pixels), theirs, atol=2e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ViTImageProcessor"},
        {"image_processor_type": "ViTImageProcessor", "rescale_factor": 1 / 127.5, "size": 32},
        {"image_processor_type": "DeiTImageProcessor"},
        {"image_processor_type": "BitImageProcessor"},
        {"image_processor_type": "CLIPImageProcessor", "size": 64, "crop_size": 48},
        {"image_processor_type": "ConvNextImageProcessor"},
        {"image_processor_type": "ConvNextImageProcessor", "size": 224},
    ],
)
def test_an_image_processor_means_the_same(settings, transformers, tmp_path):
    (write_tiny_vit(tmp_path) / "preprocessor_config.json").write_text(json.dumps(settings))
    theirs = processed(transformers, tmp_path, [PICTURE])[0]
    assert_prepared_alike(theirs, load_pretrained(tmp_path).card.inputs)


@pytest.mark.parametrize("kind", ["resnet", "vit", "dinov2", "dinov2_with_registers"])
def test_the_defaults_are_those_of_transformers(kind, transformers):
    spelled_out = transformers.AutoConfig.for_model(kind).to_json_string(use_diff=False)
    bare = json.dumps({"model_type": kind})
    assert ModelCard(bare, "{}").layout == ModelCard(spelled_out, "{}").layout


def test_every_timm_name_that_we_accept_means_the_same_to_timm(timm, torch):
    accepted = []
    for name in timm.list_models():
        images = timm.get_pretrained_cfg(name).to_dict()
        try:
            card = ModelCard(json.dumps({"architecture": name, "pretrained_cfg": images}))
            layout = card.layout
        except InputError:
            continue
        accepted.append(name)
        with torch.device("meta"):
            theirs = timm.create_model(name, num_classes=2)
        shapes = {k: tuple(v.shape) for k, v in theirs.state_dict().items() if v.ndim}
        assert {n: x.tensor_shape for x in layout.links(2) for n in x.names} == shapes, name
        spec = layout.spec
        if "resne" in name:
            assert_is_a_plain_resnet(theirs, spec)
        else:
            assert_is_the_same_vit(theirs, spec)
    assert len(accepted) >= 90


def assert_is_a_plain_resnet(theirs, spec):
    kinds = {type(module).__name__ for module in theirs.modules()}
    assert kinds <= {
        *("ResNet", "BasicBlock", "Bottleneck", "Sequential", "Identity", "Conv2d", "BatchNorm2d"),
        *("ReLU", "MaxPool2d", "AvgPool2d", "SelectAdaptivePool2d", "AdaptiveAvgPool2d"),
        *("Flatten", "Linear"),
    }, spec.name
    for block in spec.residual_blocks:
        layers = theirs.get_submodule(f"layer{block.stage + 1}.{block.index}")
        strides = [each.stride[0] for key, each in layers.named_children() if key[:4] == "conv"]
        assert strides == [conv.stride for conv in block.convs], spec.name


def assert_is_the_same_vit(theirs, spec):
    block = theirs.blocks[0]
    activation = {"GELU": "gelu", "QuickGELU": "quick_gelu"}[type(block.mlp.act).__name__]
    assert (type(theirs).__name__, type(block).__name__) == ("VisionTransformer", "Block")
    assert (block.attn.num_heads, theirs.global_pool) == (spec.heads, spec.pooling), spec.name
    assert (block.norm1.eps, activation) == (spec.epsilon, spec.activation), spec.name


def published(name, pictures, timm, transformers, torch):
    """The library's input for these pictures, and its function from that to the output."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        return torch.stack(list(map(timm_transform(timm, model), pictures))), model
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    if "dinov2" in name:  # it has no trained head, so we compare what a head would get
        model.classifier = torch.nn.Identity()
    return processed(transformers, name, pictures), lambda pixels: model(pixels).logits


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_a_small_checkpoint_from_the_hub(name, timm, transformers, torch):
    loaded = load_pretrained(name)
    square = PICTURE.crop((0, 0, 280, 280))
    pixels, theirs = published(name, [square], timm, transformers, torch)
    np.testing.assert_allclose(ours(loaded, pixels), theirs(pixels), atol=1e-3, rtol=0)
    # The libraries round the offset of a crop differently, by up to a pixel.
    assert np.abs(pixels[0].numpy() - prepared(loaded.card.inputs, square)).mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
    ],
)
def test_a_published_checkpoint_on_photos(name, real_data, timm, transformers, torch):
    paths = sorted((real_data / "imagenet_photos").glob("*.JPEG"))
    pictures = [Image.open(path).convert("RGB") for path in paths]
    pixels, theirs = published(name, pictures, timm, transformers, torch)
    expected = np.concatenate([theirs(batch) for batch in pixels.split(8)])
    difference = np.abs(ours(load_pretrained(name), pixels) - expected).max()
    print(f"{name}: the largest difference on {len(paths)} photos is {difference:.1e}")
    assert difference < 1e-3
