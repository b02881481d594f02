"""`aajax export-model`: a fine-tuned model gives the same answers in its source library."""

import dataclasses
import doctest
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.models.pretrained import load_pretrained
from aajax.train import export_model, load_model, train
from tests.cli.commands import contents, refusal
from tests.data.images import encode, noise, write
from tests.models.references import import_reference
from tests.models.tiny_pretrained import write_tiny_resnet, write_tiny_vit
from tests.released import copy_workdir

NAMES = ("=sum", "cat", "émeu")


def picture(seed, size=(48, 48)):
    """Smooth noise, in which the channel of its class is the brightest."""
    pixels = noise(seed, 4, 4) // 2
    pixels[..., seed % 3] += 127
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def fine_tune(write_weights, mode, image_size, multi_label):
    lines = ["file,label"]
    for seed in range(48):
        write(Path(), f"{seed}.png", content=encode(picture(seed).convert(mode)))
        labels = {seed % 3, 0} if multi_label and seed % 2 else {seed % 3}
        lines += [f"{seed}.png,{NAMES[label]}" for label in labels]
    Path("labels.csv").write_text("\n".join(lines), encoding="utf-8")
    weights = write_weights("weights")
    options = {"tune": "all", "epochs": 4, "batch_size": 8, "image_size": image_size}
    model = train("labels.csv", weights=weights, multi_label=multi_label, workdir="run", **options)
    shutil.rmtree(weights)  # a workdir must be enough
    return model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A stored run with the card and the weights of a checkpoint, so that nothing has to train."""
    folder = tmp_path_factory.mktemp("export")
    loaded = load_pretrained(write_tiny_resnet(folder / "weights"))
    stored = load_model(copy_workdir("train", folder / "run"))
    names = (*NAMES, "d", "e")
    return dataclasses.replace(
        stored, card=loaded.card, variables=loaded.variables, class_names=names
    )


@pytest.fixture
def export(model, monkeypatch):
    """The command, for which the workdir "run" holds `model`."""
    monkeypatch.setattr("aajax.cli.model.load_model", {"run": model}.get)
    return ["export-model", "run"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_writes_the_trained_weights_and_says_how_to_load_them(model, export, capsys):
    assert main([*export, "--out=new/model"]) == 0
    assert "timm.create_model('local-dir:new/model', pretrained=True)" in capsys.readouterr().out
    config = json.loads(Path("new/model/config.json").read_text())
    assert tuple(config["label_names"]) == model.class_names
    again, head = load_pretrained("new/model"), model.variables["params"]["Dense_0"]["kernel"]
    assert again.card.inputs == model.inputs
    np.testing.assert_array_equal(again.variables["params"]["Dense_0"]["kernel"], head)


def test_the_example_in_the_docstring_runs_on_a_fine_tuned_model(model, monkeypatch):
    monkeypatch.setattr("aajax.train.load_model", {"runs/flowers": model}.get)
    text = inspect.getdoc(export_model).replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(text, {}, "export_model", None, 0)
    assert tuple(doctest.DocTestRunner(verbose=False).run(example)) == (0, 3)


def test_the_same_export_finishes_a_folder_and_another_changes_nothing(model):
    write(Path("out"), "README.md", content=b"mine")
    whole = contents(export_model(model, "out"))
    Path("out/config.json").unlink()
    assert contents(export_model(model, "out")) == whole
    Path("out/model.safetensors").unlink()
    with pytest.raises(InputError, match=r"out already has a different config\.json"):
        export_model(dataclasses.replace(model, class_names=tuple("abcde")), "out")
    assert contents(Path("out")) == {name: whole[name] for name in ("README.md", "config.json")}


def test_mistakes_are_named(model, export, capsys):
    before = contents(model.workdir)
    Path("file").touch()
    assert "--out must be a folder" in refusal([*export, "--out=file"], capsys)
    assert "--out is empty" in refusal([*export, "--out="], capsys)
    assert "a different config.json" in refusal([*export, f"--out={model.workdir}"], capsys)
    assert contents(model.workdir) == before


def test_a_model_trained_from_scratch_is_refused(capsys):
    copy_workdir("train", Path("scratch"))
    assert "trained from scratch" in refusal(["export-model", "scratch", "--out=out"], capsys)
    assert not Path("out").exists()


def test_a_multi_label_model_asks_for_a_sigmoid(model, monkeypatch, capsys):
    several = dataclasses.replace(model, multi_label=True)
    monkeypatch.setattr("aajax.cli.model.load_model", lambda workdir: several)
    assert main(["export-model", "run", "--out=out"]) == 0
    assert "apply a sigmoid" in capsys.readouterr().out


def answers_of_timm(folder, pictures):
    timm, torch = import_reference("timm"), import_reference("torch")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = torch.stack([prepare(each.convert("RGB")) for each in pictures])
    return model.pretrained_cfg["label_names"], model(batch).softmax(1).detach().numpy()


def answers_of_transformers(folder, pictures):
    classify = import_reference("transformers").pipeline("image-classification", model=folder)
    names = [classify.model.config.id2label[index] for index in range(len(NAMES))]
    scores = [{each["label"]: each["score"] for each in row} for row in classify(pictures)]
    return names, [[row[name] for name in names] for row in scores]


LIBRARIES = {
    "timm": (write_tiny_resnet, answers_of_timm, 1e-5),
    # It resizes with torchvision, which differs from Pillow by up to two levels.
    "transformers": (write_tiny_vit, answers_of_transformers, 1e-3),
}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("library", "mode", "image_size", "multi_label"),
    [
        ("timm", "RGB", None, False),
        ("timm", "L", 40, False),
        ("transformers", "RGB", 40, False),
        ("transformers", "RGB", None, True),
    ],
)
def test_the_source_library_gives_the_same_answers(library, mode, image_size, multi_label):
    import_reference(library)
    write_weights, answers_of, tolerance = LIBRARIES[library]
    model = fine_tune(write_weights, mode, image_size, multi_label)
    sizes = [(48, 48), (90, 61), (45, 70)] * 2  # test_oblong.py has those far from square
    pictures = [picture(100 + seed, size).convert(mode) for seed, size in enumerate(sizes)]
    files = [f"new/{index}.png" for index in range(len(pictures))]
    for file, each in zip(files, pictures, strict=True):
        write(Path(), file, content=encode(each))
    assert main(["export-model", "run", "--out=out"]) == 0
    (names, theirs), ours = answers_of("out", pictures), model.predict(files)
    assert tuple(names) == model.class_names == NAMES
    assert np.ptp(ours, axis=0).max() > 20 * tolerance  # the answers depend on the image
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)

    assert main(["predict", "run", "new"]) == 0
    rows = Path("predictions.csv").read_text(encoding="utf-8").splitlines()[1:]
    expected = np.ravel(theirs) if multi_label else np.max(theirs, axis=1)
    assert [float(row.split(",")[2]) for row in rows] == pytest.approx(expected, abs=tolerance)
