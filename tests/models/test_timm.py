"""Our networks against timm's, with timm's weights. Needs timm, which needs PyTorch."""

import csv
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from PIL import Image

from aajax.data.batches.crops import CenterCrop
from aajax.data.batches.stream import evaluation_batches
from aajax.data.sources.folder import load_folder
from aajax.models.registry import build_model
from tests.models.references import import_reference

pytestmark = pytest.mark.slow


@pytest.fixture
def timm():
    return import_reference("timm")


@pytest.fixture
def torch(timm):
    import torch

    with torch.no_grad():
        yield torch


@pytest.fixture
def our_logits(torch, calls):
    """Runs our model with the weights of timm's, pairing layers in the order they are called."""

    def weights(layer):
        if isinstance(layer, torch.nn.Conv2d):
            return {("params", "kernel"): layer.weight.permute(2, 3, 1, 0)}
        if isinstance(layer, torch.nn.Linear):
            return {("params", "kernel"): layer.weight.T, ("params", "bias"): layer.bias}
        return {
            ("params", "scale"): layer.weight,
            ("params", "bias"): layer.bias,
            ("batch_stats", "mean"): layer.running_mean,
            ("batch_stats", "var"): layer.running_var,
        }

    def run(name, reference, images):
        model, side, theirs = build_model(name, 1000), images.shape[1], []
        for layer in reference.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d | torch.nn.Linear):
                layer.register_forward_hook(lambda layer, *_: theirs.append(layer))
        reference(torch.zeros(1, 3, side, side))
        ours = calls(model, side, nn.Conv, nn.BatchNorm, nn.Dense)
        variables = {
            (collection, *layer.path, key): value.detach().numpy()
            for (layer, _), source in zip(ours, theirs, strict=True)
            for (collection, key), value in weights(source).items()
        }
        apply = jax.jit(model.apply, static_argnames="train")
        return np.asarray(apply(unflatten_dict(variables), images, train=False))

    return run


def test_resnet50_and_the_evaluation_pipeline_give_timms_predictions(
    timm, torch, our_logits, real_data, tmp_path
):
    folder = real_data / "imagenet_photos"
    with (folder / "labels.csv").open() as file:
        photos = sorted((int(row["class_index"]), row["file"]) for row in csv.DictReader(file))
    for label, name in photos:
        (tmp_path / f"{label:03}").mkdir(exist_ok=True)
        shutil.copyfile(folder / name, tmp_path / f"{label:03}" / name)

    reference = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(reference)
    transform = timm.data.create_transform(**config)
    inputs = [transform(Image.open(folder / name).convert("RGB")) for _, name in photos]
    expected = reference(torch.stack(inputs)).numpy()

    split, side = load_folder(tmp_path).train, config["input_size"][-1]
    (batch,) = evaluation_batches(
        split, len(split), image_size=side, crop=CenterCrop(config["crop_pct"])
    )
    images = ((batch.images / 255 - config["mean"]) / config["std"]).astype(np.float32)
    logits = our_logits("resnet50", reference, images)

    correct = np.sum(logits.argmax(-1) == [label for label, _ in photos])
    print(f"{correct} of {len(photos)} right; logits within {abs(logits - expected).max():.1e}")
    np.testing.assert_array_equal(np.argsort(logits)[:, -5:], np.argsort(expected)[:, -5:])
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert correct > 0.75 * len(photos)


@pytest.mark.parametrize(
    ("name", "their_name", "side"),
    [("inception-v4", "inception_v4", 139), ("resnet200", "resnet200", 64)],
)
def test_random_weights_give_timms_logits(timm, torch, our_logits, name, their_name, side):
    torch.manual_seed(0)
    reference, images = timm.create_model(their_name), torch.randn(8, 3, side, side)
    # Fresh statistics let the signal die out, and scales of zero would hide whole branches.
    for layer in reference.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.1, 0.5)
            layer.bias.uniform_(0, 0.2)
    reference.train()(images)
    expected = reference.eval()(images).numpy()

    logits = our_logits(name, reference, images.permute(0, 2, 3, 1).numpy())
    print(f"logits within {abs(logits - expected).max():.1e}")
    np.testing.assert_allclose(logits, expected, atol=0.01 * expected.std(axis=0).mean())
