"""Reading checkpoints from a disk, refusing bad ones, and exporting. None of it needs PyTorch."""

import dataclasses
import json
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from aajax.errors import InputError
from aajax.models.pretrained import ModelCard, export_files, load_pretrained
from aajax.models.pretrained.positions import resize_positions
from tests.models.tiny_pretrained import CLASSES, write_files, write_tiny_resnet, write_tiny_vit

pytestmark = pytest.mark.usefixtures("quick_compilation")

NAMES = ["a", "b", "=c", "dé", "e"]


@pytest.fixture
def resnet(tmp_path):
    return write_tiny_resnet(tmp_path / "resnet")


@pytest.fixture
def vit(tmp_path):
    return write_tiny_vit(tmp_path / "vit")


@pytest.fixture(params=["resnet", "vit"])
def folder(request):
    return request.getfixturevalue(request.param)


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def refusal(source):
    with pytest.raises(InputError, match=r"^cannot load `weights` from ") as caught:
        load_pretrained(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def assert_same(ours, theirs):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), ours, theirs)


def images(size):
    return np.random.default_rng(0).normal(size=(2, size, size, 3)).astype(np.float32)


def run(model, variables, x):
    return jax.jit(lambda variables, x: model.apply(variables, x, train=True))(variables, x)


def test_the_variables_are_those_that_the_module_would_make(folder):
    loaded = load_pretrained(folder)
    model = loaded.card.build(CLASSES)
    made = jax.eval_shape(lambda: model.init(jax.random.key(0), images(32), train=False))
    shapes = [
        jax.tree.map(lambda x: (x.shape, x.dtype), each)
        for each in (loaded.variables, {"batch_stats": {}} | made)
    ]
    assert shapes[0] == shapes[1]
    assert loaded.classes == CLASSES
    assert [*loaded.card.blocks, "Dense_0"] == list(loaded.variables["params"])


def test_without_classes_a_model_gives_what_its_head_gets(folder):
    loaded = load_pretrained(folder)
    with jax.numpy_rank_promotion("raise"):
        features = run(loaded.card.build(0), loaded.variables, images(48))
    head = loaded.variables["params"]["Dense_0"]
    logits = run(loaded.card.build(CLASSES), loaded.variables, images(48))
    assert features.shape == (2, loaded.card.features)
    np.testing.assert_allclose(
        np.array(features) @ head["kernel"] + head["bias"], logits, atol=1e-5
    )


def test_bfloat16_gives_nearly_the_same_float32_logits(folder):
    loaded = load_pretrained(folder)
    exact, rounded = (
        run(loaded.card.build(CLASSES, dtype), loaded.variables, images(48))
        for dtype in (jnp.float32, jnp.bfloat16)
    )
    assert rounded.dtype == jnp.float32
    assert 0 < abs(exact - rounded).max() < 0.1


def test_a_stored_card_describes_the_same_model(folder):
    card = load_pretrained(folder).card
    stored = msgspec.convert(json.loads(json.dumps(dataclasses.asdict(card))), ModelCard)
    assert stored.build(3) == card.build(3)
    assert stored.inputs == card.inputs
    assert "class 0" not in card.config


def test_a_vit_refuses_a_size_that_is_no_multiple_of_its_patch(vit):
    loaded = load_pretrained(vit)
    assert loaded.card.size_step == 8
    with pytest.raises(InputError, match=r"`image_size` must be a multiple of 8, such as 32 or 40"):
        run(loaded.card.build(0), loaded.variables, images(36))


@pytest.mark.parametrize(("rows", "columns"), [(3, 5), (11, 7)])
def test_antialiased_positions_are_resized_as_pillow_does(rows, columns):
    stored = np.random.default_rng(0).normal(size=(1, 50, 1)).astype(np.float32)
    picture = Image.fromarray(stored[0, 1:].reshape(7, 7))
    expected = np.ravel(picture.resize((columns, rows), Image.Resampling.BICUBIC))
    resized = resize_positions(stored, 7, rows, columns, antialias=True)
    np.testing.assert_allclose(resized.ravel(), [stored[0, 0, 0], *expected], atol=1e-5)


def test_a_file_of_any_name_loads_with_the_config_beside_it(resnet):
    expected = load_pretrained(resnet)
    renamed = (resnet / "model.safetensors").rename(resnet / "mine.safetensors")
    assert_same(load_pretrained(str(renamed)).variables, expected.variables)


def test_a_bare_file_is_refused_until_its_config_is_beside_it(folder, tmp_path):
    bare = (folder / "model.safetensors").rename(tmp_path / "model.safetensors")
    for source in (bare, str(bare), tmp_path):
        assert "config.json is missing. The tensors alone do not give" in refusal(source)
    for config in folder.iterdir():
        config.rename(tmp_path / config.name)
    assert load_pretrained(bare).classes == CLASSES


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_floats_become_float32(resnet, dtype):
    expected = load_pretrained(resnet).variables
    edit_tensors(resnet, lambda tensors: {k: v.astype(dtype) for k, v in tensors.items()})
    rounded = jax.tree.map(lambda x: x.astype(dtype).astype(np.float32), expected)
    assert_same(load_pretrained(resnet).variables, rounded)


def test_a_base_model_has_no_prefix_and_no_head(vit):
    expected = load_pretrained(vit).variables
    del expected["params"]["Dense_0"]
    pooler = {"pooler.dense.weight": np.ones((16, 16), np.float32)}
    edit_tensors(vit, lambda old: pooler | {k[4:]: v for k, v in old.items() if k[:4] == "vit."})
    loaded = load_pretrained(vit)
    assert loaded.classes == 0
    assert_same(loaded.variables, expected)


def shard(folder, names):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    owners = {key: names[i % len(names)] for i, key in enumerate(tensors)}
    for name in names:
        save_file({k: v for k, v in tensors.items() if owners[k] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": owners}))


def test_shards_are_joined_and_a_missing_one_is_named(vit):
    expected = load_pretrained(vit)
    shard(vit, ["1.safetensors", "2.safetensors"])
    assert_same(load_pretrained(vit).variables, expected.variables)
    (vit / "2.safetensors").unlink()
    assert "'2.safetensors', which is missing" in refusal(vit)


def test_a_shard_outside_the_folder_is_refused(vit):
    shard(vit, ["../outside.safetensors"])
    assert "not a safetensors file beside it" in refusal(vit)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("layer2.0.bn1.bias", None, "needs the tensor 'layer2.0.bn1.bias'"),
        ("fc.weight", None, "needs the tensor 'fc.weight'"),
        ("fc.bias", None, "needs the tensor 'fc.bias'"),
        ("layer1.0.se.fc1.bias", np.ones(2), "'layer1.0.se.fc1.bias', which resnet10t does not"),
        ("bn1.bias", np.ones(9), "'bn1.bias' has the shape (9,), but resnet10t needs (8,)"),
        ("fc.weight", np.ones(()), "'fc.weight' has the shape ()"),
        ("bn1.bias", np.ones(8, np.int8), "'bn1.bias' is I8"),
        ("bn1.bias", np.full(8, np.nan), "'bn1.bias' has NaN or infinity"),
        ("bn1.running_var", -np.ones(8), "'bn1.running_var' has a negative variance"),
    ],
)
def test_a_bad_tensor_is_named(resnet, name, value, message):
    edit_tensors(
        resnet, lambda old: {k: v for k, v in (old | {name: value}).items() if v is not None}
    )
    assert message in refusal(resnet)


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_missing_damaged_or_special_file_is_named(vit, name):
    path = vit / name
    for damaged in (path.read_bytes()[:-1], b"", b"\xff" * 64, b"[" * 10**5, b"[]"):
        path.write_bytes(damaged)
        assert f"{name} is damaged" in refusal(vit)
    path.unlink()
    assert f"{name} is missing" in refusal(vit)
    os.mkfifo(path)
    assert f"{name} is not an ordinary file" in refusal(vit)


def test_what_is_too_large_is_refused_before_it_is_read(vit):
    config = json.loads((vit / "config.json").read_text())
    (vit / "config.json").write_text(json.dumps(config | {"hidden_size": 2**16}))
    assert "parameters, and the limit is 1,000,000,000" in refusal(vit)
    (vit / "config.json").write_text(json.dumps(config | {"note": "x" * 2**15}))
    assert "its settings are longer than" in refusal(vit)
    os.truncate(vit / "config.json", 2**30)
    assert "larger than the limit of 16 MiB" in refusal(vit)


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_opened(resnet, tmp_path):
    content = pickle.dumps(_Trap(str(tmp_path / "unpickled")))
    (resnet / "model.safetensors").write_bytes(content)
    assert "is not a safetensors file" in refusal(resnet)
    (resnet / "model.safetensors").rename(resnet / "pytorch_model.bin")
    assert "does not read pickles" in refusal(resnet)
    assert "does not read pickles" in refusal(resnet / "pytorch_model.bin")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "source", ["", "resnet18", "./a/b", "/no/such", "a/b/c", "a/b.safetensors"]
)
def test_what_cannot_be_a_hub_name_is_not_looked_up(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("aajax.models.pretrained.hub.HubRepository")
    assert "no such file or folder" in refusal(source)


def test_an_export_has_the_tensors_of_its_source(folder, tmp_path):
    loaded = load_pretrained(folder)
    files = export_files(loaded.card, loaded.variables, NAMES, loaded.card.inputs)
    exported = load_file(write_files(tmp_path / "out", files) / "model.safetensors")
    kept = {k: v for k, v in exported.items() if not k.endswith("num_batches_tracked")}
    assert_same(kept, load_file(folder / "model.safetensors"))


@pytest.mark.parametrize("squash", [False, True])
def test_an_export_at_another_size_loads_again(folder, tmp_path, squash):
    loaded = load_pretrained(folder)
    inputs = dataclasses.replace(loaded.card.inputs, size=48, crop_fraction=0.75, squash=squash)
    files = export_files(loaded.card, loaded.variables, NAMES, inputs)
    again = load_pretrained(write_files(tmp_path / "out", files))
    assert again.card.inputs == inputs
    before, after = (run(x.card.build(CLASSES), x.variables, images(48)) for x in (loaded, again))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_an_export_refuses_a_head_of_another_size(resnet):
    loaded = load_pretrained(resnet)
    with pytest.raises(InputError, match="with 2 classes needs params/Dense_0/kernel"):
        export_files(loaded.card, loaded.variables, NAMES[:2], loaded.card.inputs)


@pytest.mark.integration
def test_a_local_checkpoint_imports_neither_pytorch_nor_the_hub(vit):
    code = (
        "import sys; from aajax.models.pretrained import load_pretrained as load; "
        "load(sys.argv[1]); print(sorted({'torch', 'huggingface_hub'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, vit], text=True) == "[]\n"
