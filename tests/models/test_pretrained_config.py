"""Configs: what they mean, what is refused by name, and that no damage gives another error."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aajax.errors import InputError
from aajax.models.pretrained import ImageInputs, ModelCard
from tests.models.tiny_pretrained import RESNET_CONFIG, VIT_CONFIG

HALF = (0.5, 0.5, 0.5)
STATISTICS = {"image_mean": 0.5, "image_std": 0.5}
BIT = {"image_processor_type": "BitImageProcessor", **STATISTICS}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor"}
TIMM_VIT = {"architecture": "vit_tiny_patch16_224"}


def card_of(config, preprocessor=None):
    return ModelCard(json.dumps(config), json.dumps(preprocessor or {}))


@pytest.mark.parametrize(
    ("preprocessor", "expected"),
    [
        ({}, ImageInputs(224, HALF, HALF, 1.0, "bilinear", True)),
        (CONVNEXT | {"size": 224}, ImageInputs(224, HALF, HALF, 0.875, "bicubic", False)),
        (CONVNEXT | {"size": 384}, ImageInputs(384, HALF, HALF, 1.0, "bicubic", True)),
        (BIT | {"size": {"shortest_edge": 256}}, ImageInputs(224, HALF, HALF, 0.875, "bicubic")),
        ({"do_normalize": False}, ImageInputs(224, (0, 0, 0), (1, 1, 1), squash=True)),
        ({"rescale_factor": 1 / 127.5}, ImageInputs(224, (0.25,) * 3, (0.25,) * 3, squash=True)),
    ],
)
def test_the_inputs_of_an_image_processor(preprocessor, expected):
    assert card_of(VIT_CONFIG, preprocessor).inputs == expected


def test_an_old_timm_config_has_its_inputs_at_the_top():
    old = {"architecture": "resnet18", **RESNET_CONFIG["pretrained_cfg"]}
    assert card_of(old).inputs == card_of(RESNET_CONFIG).inputs


@pytest.mark.parametrize(
    ("config", "name", "blocks"),
    [
        ({"architecture": "resnet18"}, "resnet18", 9),
        ({"model_type": "resnet"}, "resnet-50", 17),
        ({"model_type": "vit"}, "vit-768-12", 14),
        ({"model_type": "dinov2", "hidden_size": 384}, "dinov2-384-12", 14),
    ],
)
def test_names_and_blocks(config, name, blocks):
    assert (card_of(config).name, len(card_of(config).blocks)) == (name, blocks)


@pytest.mark.parametrize(
    "name",
    [
        *("convnext_tiny", "resnetaa50", "resnetblur18", "resnet50_gn", "seresnet50", "resnet51q"),
        *("resnetv2_50", "vit_base_patch16_gap_224", "vit_base_patch16_siglip_224", "../resnet18"),
    ],
)
def test_another_timm_architecture_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"architecture '{name}' is not supported"):
        card_of({"architecture": name}).build(2)


@pytest.mark.parametrize(
    ("config", "preprocessor", "named"),
    [
        ({}, {}, "model_type"),
        ({"model_type": "swin"}, {}, "'swin'"),
        (VIT_CONFIG | {"hidden_act": "mish"}, {}, "'mish'"),
        (VIT_CONFIG | {"num_channels": 1}, {}, "num_channels"),
        (VIT_CONFIG | {"num_attention_heads": 3}, {}, "3 heads"),
        (VIT_CONFIG | {"num_hidden_layers": 10**9}, {}, "num_hidden_layers"),
        (VIT_CONFIG | {"patch_size": [8, 4]}, {}, "8x4"),
        (VIT_CONFIG | {"auto_map": {"AutoModel": "mine.Model"}}, {}, "auto_map"),
        (VIT_CONFIG, {"resample": 1}, "resample"),
        (VIT_CONFIG, {"do_resize": False}, "do_resize"),
        (VIT_CONFIG, {"size": {"longest_edge": 32}}, "longest_edge"),
        (VIT_CONFIG, {"image_std": [0.5, 0.5, 0]}, "image_std"),
        (VIT_CONFIG, {"image_processor_type": "MobileViTImageProcessor"}, "MobileViT"),
        (VIT_CONFIG, BIT | {"size": 32}, "crop_size"),
        (VIT_CONFIG, BIT | {"do_center_crop": False}, "square"),
        (RESNET_CONFIG | {"global_pool": "max"}, {}, "global_pool 'max'"),
        (RESNET_CONFIG | {"model_args": {"aa_layer": "blur"}}, {}, "aa_layer"),
        (RESNET_CONFIG | {"model_args": {"output_stride": 8}}, {}, "output_stride"),
        (RESNET_CONFIG | {"pretrained_cfg": {"crop_mode": "border"}}, {}, "crop_mode"),
        (RESNET_CONFIG | {"pretrained_cfg": {"input_size": [1, 32, 32]}}, {}, "input_size"),
        (TIMM_VIT | {"model_args": {"global_pool": "max"}}, {}, "global_pool"),
        (TIMM_VIT | {"model_args": {"norm_layer": "rmsnorm"}}, {}, "norm_layer"),
        (TIMM_VIT | {"model_args": {"class_token": False}}, {}, "class token"),
    ],
)
def test_a_setting_that_would_change_the_output_is_refused_by_name(config, preprocessor, named):
    with pytest.raises(InputError, match=named):
        card_of(config, preprocessor).build(2)


_NUMBERS = st.integers(-1, 70) | st.integers() | st.floats()
_WORDS = st.sampled_from(["", "avg", "basic", "deep", "relu", "squash", "height", "shortest_edge"])
_VALUES = st.recursive(
    st.none() | st.booleans() | _NUMBERS | _WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(_WORDS, inner, max_size=2),
    max_leaves=4,
)
_TRANSFORMER = "hidden_size num_hidden_layers num_attention_heads patch_size image_size hidden_act"
_PROCESSOR = "size crop_size crop_pct do_center_crop rescale_factor image_mean image_std"


def _changes(keys):
    return st.dictionaries(st.sampled_from(keys.split()), _VALUES, max_size=2)


def _with(base, keys, under=None):
    return _changes(keys).map(lambda changes: base | ({under: changes} if under else changes))


_CARDS = st.one_of(
    st.builds(ModelCard, st.text(), st.text()),
    st.one_of(
        _with(RESNET_CONFIG, "architecture model_args pretrained_cfg global_pool"),
        _with(RESNET_CONFIG, "input_size crop_pct crop_mode mean std", "pretrained_cfg"),
        _with({"architecture": "resnet26"}, "layers channels base_width stem_type", "model_args"),
        _with(TIMM_VIT, "embed_dim num_heads mlp_ratio patch_size img_size depth", "model_args"),
        _with({"model_type": "resnet"}, "model_type depths hidden_sizes layer_type"),
        _with({"model_type": "vit"}, f"{_TRANSFORMER} intermediate_size"),
        _with({"model_type": "dinov2"}, f"{_TRANSFORMER} mlp_ratio use_swiglu_ffn"),
    ).map(card_of),
    st.builds(
        card_of,
        st.just(VIT_CONFIG),
        st.one_of(
            [_with(each, f"{_PROCESSOR} image_processor_type") for each in ({}, BIT, CONVNEXT)]
        ),
    ),
)


@settings(max_examples=5 * settings().max_examples)
@given(_CARDS)
def test_any_card_is_usable_or_refused_in_one_line(card):
    try:
        inputs, name = card.inputs, card.name
    except InputError as error:
        message = str(error)
    else:
        message = "usable"
        assert re.fullmatch(r"[\w-]{1,60}", name, re.ASCII)
        assert 1 <= inputs.size <= inputs.resized_size
        assert len(inputs.mean) == len(inputs.std) == 3
        assert min(inputs.std) > 0
        assert all(min(link.shape) > 0 for link in card.layout.links(2))
    assert re.fullmatch(r".{1,600}", message)
