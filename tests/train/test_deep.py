"""Training, predicting and scoring with more than 8 bits, other bands, and timm's policies."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import aajax
from aajax.cli.main import main
from aajax.data.load import load_dataset
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.train import load_model, predict_files, train
from aajax.train.evaluation import evaluate
from aajax.train.options import WeightsOptions
from aajax.train.plan import policy_digest
from aajax.train.weights import load_weights
from aajax.transforms.preprocessing import Preprocessing
from tests.cli.commands import refusal
from tests.data.images import banded_tiff, deep_png, encode, write
from tests.models.tiny_pretrained import write_tiny_resnet

pytestmark = pytest.mark.usefixtures("_quick_to_compile")

SETTINGS = {"epochs": 8, "batch_size": 16, "learning_rate": 0.01, "progress": False}
LABELS = np.arange(80) % 2


def faint(seed=0, bands=1):
    """The classes differ by 4 of 4,096 levels in the last band, which 8 bits would lose."""
    images = np.random.default_rng(seed).integers(2050, 2053, (80, 8, 8, bands)).astype(np.uint16)
    images[..., -1] += 4 * LABELS[:, None, None].astype(np.uint16)
    return images


def save(root, images, encode=deep_png):
    for number, image in enumerate(images):
        write(root, f"{number % 2}/{number}.png", content=encode(image))
    return root


@pytest.fixture(scope="module")
def scans(tmp_path_factory, _quick_to_compile):
    root, images = tmp_path_factory.mktemp("scans"), faint()
    images[:, 0, :2, 0] = 2000, 2025
    model = train(save(root / "data", images), workdir=root / "run", **SETTINGS)
    return root, images, model


def test_a_model_sees_levels_that_8_bits_would_merge(scans):
    _, _, model = scans
    assert model.value_range == (2000, 2056)
    assert model.metrics["validation"]["top1"] == 1


def test_predictions_use_the_stored_scale(scans, tmp_path):
    root, images, _ = scans
    model = load_model(root / "run")
    expected = model.predict(images[:4])
    assert expected.argmax(axis=1).tolist() == [0, 1, 0, 1]
    np.testing.assert_array_equal(model.predict(images[:4].astype(np.float32)), expected)
    files = [root / f"data/{number % 2}/{number}.png" for number in range(4)]
    np.testing.assert_array_equal(model.predict(files), expected)
    np.testing.assert_allclose(model.predict(files[:1]), expected[:1], atol=1e-6)
    with pytest.raises(InputError, match="the model's scale is 2000 to 2056"):
        model.predict(images / 4095)
    write(tmp_path, "other.png", content=deep_png(images[0] * 16))
    with pytest.raises(InputError, match=r"other\.png has values from .* the model's scale"):
        predict_files(model, [tmp_path], tmp_path / "out.csv")


def test_scores_use_the_stored_scale_and_leave_out_training_images(scans, tmp_path):
    root, _, model = scans
    [[own]] = evaluate(model.workdir, root / "data", progress=False)
    assert own.scores == model.metrics["validation"]
    others = faint(1)
    others[:, 0, :2, 0] = 2000, 2025
    others[0, 1, :2, 0] = 2500, 3000  # On their own scale, all would be dark.
    [[result]] = evaluate(model.workdir, save(tmp_path, others), progress=False)
    assert (result.scores["top1"], result.scores["count"]) == (1, 80)


def test_predictions_take_either_usual_range_and_refuse_8_bits_for_offsets(scans, tmp_path):
    images = np.random.default_rng(0).random((80, 8, 8, 3), np.float32) * 255
    model = train((images, LABELS), workdir=tmp_path, **SETTINGS)
    np.testing.assert_allclose(
        model.predict(images[:4] / 255), model.predict(images[:4]), atol=1e-5
    )
    levels = images[0].astype(np.uint8)
    write(tmp_path, "photo.png", content=encode(levels))
    for image in (levels, tmp_path / "photo.png"):
        with pytest.raises(InputError, match=r"8 bits .* the model's scale is 2000 to 2056"):
            scans[2].predict([image])


def test_a_scale_is_judged_for_all_files_together(scans, tmp_path, monkeypatch):
    monkeypatch.setattr("aajax.train.prediction._FILES_AT_ONCE", 2)
    images = np.random.default_rng(0).integers(60, 4096, (8, 8, 8, 1)).astype(np.uint16)
    images[::2] = 60 + images[::2] % 140
    files = sorted(save(tmp_path / "data", images).glob("*/*"))

    def model_of(images):
        scale = load_dataset((images, LABELS[:8])).scale
        return replace(scans[2], _classifier=replace(scans[2]._classifier, scale=scale))

    model = model_of(images)
    assert predict_files(model, [tmp_path / "data"], tmp_path / "out.csv") == 8
    assert model.predict(files).shape == model.predict(images).shape == (8, 2)
    assert model.predict(files[:1]).shape == model.predict(images[:1]).shape == (1, 2)
    model = model_of(images * 16)
    with pytest.raises(InputError, match=r"and 7 more have .* the model's scale is 0 to 65535"):
        predict_files(model, [tmp_path / "data"], tmp_path / "out.csv")
    for given in files, images:
        with pytest.raises(InputError, match="the model's scale is 0 to 65535"):
            model.predict(given)


def test_missing_pixels_do_not_cost_accuracy(tmp_path):
    images = (faint(bands=3) - 2050).astype(np.float32) / 20 + np.float32(0.01)
    gaps = images.copy()
    gaps[3, :2, :2], gaps[4] = -9999, np.nan
    model = train((gaps, LABELS), workdir=tmp_path / "run", **SETTINGS)
    assert model.value_range == (0, 0.5)
    for marker in -9999, -32768, 65535, 3.4e38, np.nan:
        images[:, :4] = marker
        assert model.predict(images).argmax(axis=1).tolist() == LABELS.tolist()
    assert train((gaps, LABELS), workdir=tmp_path / "run", **SETTINGS).metrics == model.metrics


def test_a_model_of_gray_arrays_scores_gray_files(tmp_path):
    images = (faint() - 2050).astype(np.uint8) * 40
    model = train((images, LABELS), workdir=tmp_path / "run", **SETTINGS)
    data = save(tmp_path / "data", images[..., 0], encode)
    [[result]] = evaluate(model.workdir, data, with_training_images=True, progress=False)
    assert (result.scores["top1"], result.scores["count"]) == (1, 80)


def test_a_run_on_the_colors_of_four_bands_resumes_without_being_told(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 4), np.uint8)
    data = save(tmp_path / "data", images, lambda four: banded_tiff(four, "rgb", extrasamples=[0]))
    arguments = {"data": data, "workdir": tmp_path / "run"}
    first = train(**arguments, **SETTINGS, bands=3)
    config = json.loads((path := tmp_path / "run/config.json").read_text())
    config["chosen"].remove("bands")
    path.write_text(json.dumps(config))
    assert train(**arguments, **SETTINGS).metrics == first.metrics
    with pytest.raises(InputError, match="bands was None and is now 4"):
        train(**arguments, **SETTINGS, bands=4)
    with pytest.raises(InputError, match="pass `bands=3`"):
        train(arguments["data"], weights=write_tiny_resnet(tmp_path / "resnet"), progress=False)


def test_a_run_that_began_on_8_bits_predicts_as_before_and_resumes(tmp_path):
    images = np.random.default_rng(0).integers(0, 65536, (80, 8, 8, 1)).astype(np.uint16)
    data, workdir = save(tmp_path / "data", images), tmp_path / "run"
    train(data, workdir=workdir, **SETTINGS)
    config = json.loads((workdir / "config.json").read_text())
    del config["inputs"]["scale"]
    (workdir / "config.json").write_text(json.dumps(config))
    model, levels = load_model(workdir), np.rint(images[:1] / 257).astype(np.uint8).repeat(3, 3)
    np.testing.assert_array_equal(model.predict([data / "0/0.png"]), model.predict(levels))
    assert evaluate(workdir, data, progress=False)[0][0].scores["count"] == 16
    assert train(data, workdir=workdir, **SETTINGS).value_range is None
    dark = save(tmp_path / "dark", images >> 4)
    with pytest.raises(InputError, match="nearly black"):
        model.predict([dark / "0/0.png"])
    with pytest.raises(InputError, match="nearly black"):
        evaluate(workdir, dark, progress=False)


def test_a_run_keeps_its_scale_when_its_brightest_file_is_lost(tmp_path, interrupt_at):
    images = faint() - 2050
    images[:, 0, :2, 0], images[5, 0, 0] = (300, 150), 1000
    arguments = {"data": save(tmp_path / "data", images), "workdir": tmp_path / "run", **SETTINGS}
    interrupt_at(9)
    with pytest.raises(KeyboardInterrupt):
        train(**arguments)
    (tmp_path / "data/1/5.png").unlink()
    assert train(**arguments, skip_unreadable=True).value_range == (0, 1023)


@pytest.mark.parametrize(("bands", "dtype"), [(2, np.float32), (4, np.uint16), (13, np.int16)])
def test_the_last_band_reaches_the_model_through_a_policy(tmp_path, bands, dtype):
    images = (faint(bands=bands).astype(dtype) - 2050) * dtype(99.5)
    policy = aajax.Policy.from_sub_policies([[("FlipX", 0.5, 0), ("Sharpness", 0.5, 5)]])
    data = save(tmp_path / "data", images, banded_tiff) if bands == 13 else (images, LABELS)
    model = train(data, policy=policy, pad=1, cutout=2, workdir=tmp_path / "run", **SETTINGS)
    assert model.metrics["validation"]["top1"] == 1
    assert model.predict(images).argmax(axis=1).tolist() == LABELS.tolist()
    assert evaluate(model.workdir, data, progress=False)[0][0].scores == model.metrics["validation"]


def test_what_needs_rgb_refuses_other_bands(tmp_path, capsys):
    np.savez(data := tmp_path / "a.npz", images=faint(bands=4), labels=LABELS)
    aajax.Policy.from_sub_policies([[("Tint", 1.0, 5)]]).save(policy := tmp_path / "tint.json")
    command = ["train", f"--dataset={data}", f"--workdir={tmp_path}/run", "--bands=4"]
    assert "Tint can change only RGB" in refusal([*command, f"--policy={policy}"], capsys)
    weights = write_tiny_resnet(tmp_path / "resnet")
    assert "takes gray or RGB images" in refusal([*command, f"--weights={weights}"], capsys)


@pytest.mark.integration
def test_a_pretrained_model_gets_the_contrast_of_deep_gray_images(tmp_path):
    images = faint()
    images[0, 0, :2, 0] = 0, 1000
    weights = write_tiny_resnet(tmp_path / "resnet")
    arguments = {"epochs": 1, "tune": "head", "workdir": tmp_path / "run", "progress": False}
    model = train((images, LABELS), weights=weights, **arguments)
    assert model.inputs.mean == pytest.approx([images.mean() / 4095] * 3, abs=1e-3)
    assert max(model.inputs.std) < 0.01
    assert np.isfinite(model.predict(images[:2])).all()


def test_a_workdirs_statistics_are_kept_only_on_its_own_scale(scans):
    root, images, model = scans
    same, other = load_dataset(root / "data"), load_dataset(((images - 2000) * 9, LABELS))
    assert (
        load_weights(WeightsOptions(weights=model.workdir), same, None, Progress()).inputs
        == model.inputs
    )
    mean = load_weights(WeightsOptions(weights=model.workdir), other, None, Progress()).inputs.mean
    assert mean == pytest.approx([(images.mean() - 2000) * 9 / 511] * 3, abs=1e-4)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_the_baseline_does_to_deep_images_what_it_does_to_8_bits(dtype):
    images = np.random.default_rng(0).integers(0, 256, (4, 10, 10, 3), np.uint8)
    deep = images / 255 * (65535 if dtype == np.uint16 else 1)
    deep = (np.rint(deep) if dtype == np.uint16 else deep).astype(dtype)
    baseline = Preprocessing((0.4,) * 3, (1.0,) * 3, True, 2, True, 3, crop_size=8)
    run = jax.jit(lambda images: baseline.for_training(images, None, jax.random.key(0)))
    np.testing.assert_allclose(run(deep), run(images), atol=3 / 255)
    assert len(np.unique(run(deep))) > 400


def test_a_policys_sampling_is_part_of_its_hash():
    names = "rand-m9-inc1", "rand-m9-mstd0.5-inc1", "rand-m9-mstd1-inc1"
    assert len({policy_digest(aajax.load_policy(name)) for name in names}) == 3


@pytest.mark.parametrize("name", ["rand-m9-mstd0.5-inc1", "augmix-m5-w4"])
@pytest.mark.integration
def test_a_run_with_a_timm_string_resumes_from_its_stored_policy(tmp_path, name, interrupt_at):
    images = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 3), np.uint8)
    np.savez(data := tmp_path / "a.npz", images=images, labels=LABELS)
    command = ["train", f"--dataset={data}", f"--workdir={tmp_path}/run", "--epochs=2"]
    interrupt_at(5)
    with pytest.raises(KeyboardInterrupt):
        train(data, policy=name, workdir=tmp_path / "run", epochs=2, batch_size=16, progress=False)
    assert aajax.load_policy(tmp_path / "run") == aajax.load_policy(name)
    assert main([*command, "--batch-size=16", f"--policy={tmp_path}/run/policy.json"]) == 0
    assert load_model(tmp_path / "run").step == 8
