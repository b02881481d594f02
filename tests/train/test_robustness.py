"""`robustness` and its command, against accuracies that are computed with Pillow and NumPy."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps

import aajax
from aajax.cli.main import main
from aajax.policy.operations import REGISTRY
from aajax.train import fragility, load_model, robustness
from aajax.train.evaluation import evaluate
from tests.cli.commands import no_room_past, refusal
from tests.released import FORMAT_2, copy_workdir

NAMES = ["dark", "left", "light"]
FEW = ["Solarize", "FlipX", "FlipY", "Invert"]


def shades(counts=(12, 12, 12)):
    """Dark images, images whose left half is lighter, and light images."""
    random, labels = np.random.default_rng(0), np.repeat(range(3), counts)
    images = random.integers(0, 20, (len(labels), 8, 8, 3))
    images += np.array([20, 70, 150])[labels, None, None, None]
    images[labels == 1, :, :4] += 60
    images[labels == 2] += random.integers(0, 80, (counts[2], 1, 1, 1))
    return images.astype(np.uint8), np.array(NAMES)[labels]


def by_shade(images):
    level = images.mean(axis=(1, 2, 3))
    left = images[:, :, :4].mean(axis=(1, 2, 3)) - level
    return np.stack([np.full(len(images), 0.5), left > 15, (level > 140) * 0.9], axis=1)


def measure(model=by_shade, data=None, operations=FEW, **options):
    return robustness(model, data or shades(), operations=operations, progress=False, **options)


def batches_seen(data, classes=3, **options):
    seen = []

    def record(images):
        seen.append(images)
        return np.zeros((len(images), classes))

    return measure(record, data, **options), seen


def accuracies(answers, labels):
    return {str(name): np.mean(answers[labels == name] == name) for name in np.unique(labels)}


def with_pillow(images, change, *arguments):
    return np.stack([change(Image.fromarray(image), *arguments) for image in images])


def texts(path):
    return [each.text for each in ElementTree.parse(path).findall(".//{*}text")]


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_workdir("train", tmp_path / "run")


def test_every_cell_has_the_accuracies_that_pillow_gives():
    images, labels = data = shades((5, 11, 19))  # two batches, of which the last is padded
    result = measure(data=data)
    changed = {
        "FlipX": [with_pillow(images, ImageOps.mirror)],
        "FlipY": [with_pillow(images, ImageOps.flip)],
        "Invert": [with_pillow(images, ImageOps.invert)],
        "Solarize": [with_pillow(images, ImageOps.solarize, at) for at in (192, 128, 0)],
    }
    for name, versions in changed.items():
        for cell, version in zip(result.operations[name], versions, strict=True):
            expected = accuracies(np.array(NAMES)[by_shade(version).argmax(axis=1)], labels)
            assert cell.class_scores == pytest.approx(expected)
            assert cell.score == pytest.approx(np.mean(list(expected.values())))
    solarize = result.operations["Solarize"]
    assert [cell.value for cell in solarize] == [f"from level {at}" for at in (192, 128, 0)]
    assert 1 > solarize[0].score > solarize[1].score > solarize[2].score
    assert (result.baseline.score, result.count, result.metric) == (1, 35, "balanced")


def test_the_table_has_the_worst_operation_first_and_the_class_that_suffers():
    result = measure()
    assert list(result.operations) == ["Invert", "Solarize", "FlipX", "FlipY"]
    assert result.harm["FlipX"] == pytest.approx(1 / 3)
    assert list(result.class_losses("FlipX").items()) == [("left", 1), ("dark", 0), ("light", 0)]
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    assert lines[0] == "Balanced accuracy on 36 images: 100.0% without any operation"
    assert {"FlipX 33.3 66.7%", "FlipY 0.0 100.0%"} <= set(lines)
    assert lines[-1] == "FlipX left (-100)"


@pytest.mark.integration
def test_by_default_every_operation_on_one_image_is_tried_at_rising_strengths():
    ramp = np.add.outer(np.arange(48) * 2, np.arange(48))[None, ..., None] * [1, 0.7, 0.4]
    images = (ramp + np.random.default_rng(0).integers(0, 110, (8, 48, 48, 3))).astype(np.uint8)
    result, (original, *versions) = batches_seen((images, np.arange(8) % 3), operations=None)
    left_out = "Identity", "SamplePairing", "ZoomIn", "ZoomOut"  # Zoom does the last two.
    names = [name for name in REGISTRY if name not in left_out]
    assert list(result.operations) == names  # without any harm, they keep their order
    changes = (np.abs(version - original.astype(int)).mean() for version in versions)
    for name, cells in result.operations.items():
        sizes = [next(changes) for _ in cells]
        assert sizes[0] > 0, name
        assert sizes == sorted(set(sizes)) or name == "Rotate90", name
    assert [cell.value for cell in result.operations["Rotate90"]] == ["±90°", "±180°"]


def test_an_own_operation_gets_the_same_draws_at_every_strength():
    add = aajax.Operation("Add", lambda x, value: (x + value).astype(np.uint8), 0, 40, signed=True)
    data = np.full((30, 4, 4, 3), 100, np.uint8), np.arange(30) % 3

    def steps(seed):
        _, seen = batches_seen(data, operations=[add], seed=seed)
        return np.array(seen, int)[1:, :, 0, 0, 0] - 100

    signs = np.sign((first := steps(0))[0])
    assert set(signs) == {-1, 1}
    np.testing.assert_array_equal(first, np.outer([10, 20, 40], signs))
    np.testing.assert_array_equal(steps(0), first)
    assert (steps(1) != first).any()


def test_a_sample_is_even_and_keeps_all_of_a_rare_class(capsys):
    result = robustness(by_shade, shades((2, 20, 90)), operations=FEW, max_images=18)
    assert result.class_counts == {"dark": 2, "left": 8, "light": 8}
    assert "Using 18 of the 112 images, taken evenly from the classes." in capsys.readouterr().out
    assert len(robustness(by_shade, shades(), operations=["FlipX"], max_images=2).class_counts) == 2
    assert "leaves 1 of the classes out" in capsys.readouterr().out


def test_the_default_sample_is_smaller_for_larger_images():
    data = shades((400, 400, 400))
    assert measure(data=data, operations=["FlipX"]).count == 1000
    assert measure(data=data, operations=["FlipX"], image_size=224).count == 64


def test_a_function_may_change_its_images_in_place():
    def wiping(images):
        scores = by_shade(images)
        images[:] = 0
        return scores

    assert measure(wiping) == measure()


def test_class_names_match_the_columns_to_the_classes():
    def reordered(images):
        return np.column_stack([by_shade(images)[:, ::-1], np.zeros(len(images))])

    result = measure(reordered, class_names=[*NAMES[::-1], "other"])
    assert result.harm == pytest.approx(measure().harm)


def test_several_labels_are_scored_by_average_precision():
    images = np.repeat(np.uint8([10, 20, 30, 40]), 48).reshape(4, 4, 4, 3)
    labels = np.array([[0, 1], [0, 0], [1, 1], [1, 1]])
    result = measure(lambda x: x[:, 0, 0, :2], (images, labels), ["Invert"])
    assert result.metric == "map"
    assert result.baseline.class_scores == pytest.approx({"0": 1, "1": (1 + 1 + 3 / 4) / 3})
    inverted = {"0": (1 / 3 + 2 / 4) / 2, "1": (1 + 2 / 3 + 3 / 4) / 3}
    assert result.operations["Invert"][0].class_scores == pytest.approx(inverted)


def test_a_function_gets_deep_images_in_their_own_units():
    images = np.random.default_rng(0).integers(0, 4096, (6, 8, 8, 5)).astype(np.uint16)
    data = images, np.arange(6) % 3
    _, (original, inverted) = batches_seen(data, operations=["Invert"], bands=5)
    assert original.dtype == np.float32
    np.testing.assert_allclose([original, inverted], [images, 4095 - images], atol=0.05)
    with pytest.raises(ValueError, match="Hue can change only RGB images, and these have 5 bands"):
        batches_seen(data, operations=["Hue"], bands=5)


def test_files_keep_their_size_and_mixed_sizes_need_image_size(tmp_path):
    for at, name in enumerate(NAMES):
        (tmp_path / name).mkdir()
        Image.new("RGB", (10, 6), (at, 9, 9)).save(tmp_path / name / "a.png")
    assert batches_seen(tmp_path, operations=["FlipX"])[1][0].shape == (3, 6, 10, 3)
    Image.new("RGB", (7, 7)).save(tmp_path / "left/b.png")
    with pytest.raises(ValueError, match=r"several sizes.*`image_size`"):
        batches_seen(tmp_path)
    assert batches_seen(tmp_path, operations=["FlipX"], image_size=5)[1][0].shape == (4, 5, 5, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": lambda x: by_shade(x).argmax(axis=1)}, r"shape \(18,\) for 18 .* \(18, 3\)"),
        ({"model": lambda x: np.zeros((len(x), 5))}, "dark, left, light. If .* `class_names`"),
        ({"model": lambda x: None}, "returned None"),
        ({"model": lambda x: {"logits": by_shade(x)}}, "must return an array of numbers"),
        ({"model": lambda x: by_shade(x) * np.nan}, "NaN for unchanged images"),
        (
            {"model": lambda x: by_shade(x) * (np.nan if x.min() < 20 else 1)},
            "NaN for images after (Invert|Solarize)",
        ),
        ({"model": 3}, "`model` must be a TrainedModel, a workdir or a function"),
        ({"model": "run", "image_size": 8}, "only for a function"),
        ({"operations": ["SamplePairing"]}, "mixes two images"),
        ({"operations": []}, "one or more operations"),
        ({"class_names": ["dark", "dark", "left"]}, "different names"),
        ({"class_names": ["dark", "left"]}, "not trained on: light"),
    ],
)
def test_wrong_models_and_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        measure(**options)


def test_the_plot_shows_the_cells_and_keeps_class_names_as_text(tmp_path):
    images, labels = shades()
    result = measure(data=(images, np.where(labels == "left", r"l$\oops$<b>", labels)))
    shown = texts(result.save_plot(tmp_path / "new/plot.svg"))
    assert {*FEW, "67%", "from level 0: 0%", r"l$\oops$<b> (-100)"} <= set(shown)


def test_a_trained_model_is_scored_as_it_predicts(workdir, stripes_file):
    model, data = load_model(workdir), np.load(stripes_file)
    result = measure(model, stripes_file, ["Transpose"])
    images, names = data["test_images"], np.array(model.class_names)
    cells = result.baseline, *result.operations["Transpose"]
    for cell, version in zip(cells, [images, images.swapaxes(1, 2)], strict=True):
        expected = accuracies(names[model.predict(version).argmax(axis=1)], data["test_labels"])
        assert cell.class_scores == pytest.approx(expected)
    assert cells[0].class_scores != cells[1].class_scores


@pytest.mark.integration
@pytest.mark.parametrize(
    ("run", "data"),
    [("groups", "groups.csv"), ("labels", "labels.csv"), ("deep", "deep"), ("bands", "bands.npz")],
)
def test_the_baseline_is_that_of_evaluate_without_training_images(run, data, tmp_path):
    workdir = shutil.copytree(FORMAT_2 / "runs" / run, tmp_path / run)
    data = FORMAT_2 / "data" / data
    columns = {"label_column": "corrected", "group_column": "donor"} if run == "groups" else {}
    ((expected,),) = evaluate(workdir, data, progress=False, **columns)
    result = measure(workdir, data, ["Invert"], **columns)
    assert result.count == expected.scores["count"]
    assert result.baseline.score == pytest.approx(expected.scores[result.metric])
    assert result.baseline.class_scores == pytest.approx(expected.class_scores)


@pytest.mark.integration
def test_operations_that_do_not_fit_the_bands_are_left_out_and_named(capsys, monkeypatch):
    monkeypatch.setattr(fragility, "REGISTRY", {name: REGISTRY[name] for name in ("Invert", "Hue")})
    result = robustness(FORMAT_2 / "runs/bands", FORMAT_2 / "data/bands.npz", max_images=4)
    (line,) = (each for each in capsys.readouterr().out.splitlines() if "only RGB" in each)
    assert "Hue" in line
    assert list(result.operations) == ["Invert"]


def test_the_command_prints_the_table_and_keeps_an_existing_file(workdir, stripes_file, capsys):
    plot = workdir.parent / "robustness.svg"
    plot.write_text("mine")
    command = ["robustness", "run", f"--dataset={stripes_file}", "--operations=transpose"]
    assert main(command) == main(command) == 0
    out = capsys.readouterr().out
    assert str(measure(workdir, stripes_file, ["Transpose"])) in out
    assert out.endswith("The plot is robustness.svg\n")
    assert out.count("kept as robustness.1.svg") == 1
    assert [path.read_text() for path in plot.parent.glob("robustness.*.svg")] == ["mine"]
    assert "Transpose" in texts(plot)

    assert "--out must name an .svg file" in refusal([*command, "--out=a.png"], capsys)
    assert "did you mean Rotate" in refusal([*command, "--operations=FlipX,Rotat"], capsys)
    with no_room_past(2000):
        assert main([*command, "--out=full.svg"]) == 2
    assert "Transpose" in capsys.readouterr().out
    assert not list(plot.parent.glob("*full*"))
