"""Exported Pillow modules, and the files that an export writes."""

import ast
import json
import platform
import random
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import PIL
import pytest
import yaml
from numpy.testing import assert_array_equal
from scipy.stats import chi2_contingency, ks_2samp

import aajax
from aajax.cli.main import main
from aajax.errors import InputError
from aajax.interop import PillowTransform, export_policy
from aajax.policy.operations import PAPER_OPERATIONS, REGISTRY, physical_value
from aajax.policy.scales import SCALES
from tests.cli.commands import contents, refusal
from tests.compiling import quickly
from tests.isolation import isolated
from tests.ops.samples import IN_CI, always, random_choices, varied_images
from tests.pillow_reference import to_pillow
from tests.test_examples import needs_torch

OPERATIONS = [name for name in PAPER_OPERATIONS if name != "SamplePairing"] + [
    *("Identity", "Temperature", "Tint", "FlipX", "FlipY", "Transpose", "Shift"),
    *("SolarizeAdd", "Desaturate", "GaussianBlur"),
]
HERE = Path(__file__).parent

on_x86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="Pillow rounds blends differently on ARM"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def exported(policy, **options):
    assert export_policy(policy, "my_policy.py", **options) == []
    return SimpleNamespace(**runpy.run_path("my_policy.py"))


def with_only_pillow(policy, images, choices, **options):
    """The results of the policy's module, in a Python that has no other package."""
    export_policy(policy, "my_policy.py", **options)
    Path("site").mkdir(exist_ok=True)
    if not Path("site/PIL").exists():
        Path("site/PIL").symlink_to(Path(PIL.__file__).parent)
    first = to_pillow(images[0])
    job = {"path": "my_policy.py", "mode": first.mode, "size": first.size}
    job["images"] = [image.tobytes().hex() for image in images]
    job["choices"] = {name: np.asarray(field).tolist() for name, field in choices._asdict().items()}
    command = [sys.executable, "-I", "-S", HERE / "pillow_only.py", "site"]
    (results,) = json.loads(subprocess.check_output(command, input=json.dumps([job]), text=True))
    return np.frombuffer(bytes.fromhex("".join(results)), np.uint8).reshape(images.shape)


def each_entry(names, scale):
    """A policy, and choices that give each operation at ten bins and both signs to one image."""
    bins = {"wide": 31, "efficientnet": 11}.get(scale, 301 if scale.startswith("timm") else 10)
    chosen = np.linspace(0, bins - 1, 10).round().tolist()
    rows = [[(name, 1.0, magnitude)] for name in names for magnitude in chosen]
    policy, count = aajax.Policy.from_sub_policies(rows, scale, bins=bins), 2 * len(rows)
    return policy, random_choices(policy, count)._replace(
        sub_policy=np.arange(count, dtype=np.int32)[:, None] // 2,
        sign=np.resize(np.int32([1, -1]), (count, 1, 1)),
    )


FORMS = [((21, 21, 3), 128), ((19, 30, 4), (1, 2, 3, 4)), ((33, 14, 1), 7)]


@on_x86
@pytest.mark.parametrize(
    ("scale", "shape", "fill"),
    [
        pytest.param(scale, *FORMS[index % 3], id=scale, marks=IN_CI if index else ())
        for index, scale in enumerate(SCALES)
    ],
)
def test_every_operation_gives_the_bytes_of_apply_with_only_pillow(scale, shape, fill):
    policy, choices = each_entry(OPERATIONS, scale)
    images = varied_images(len(choices.fired), *shape)
    results = with_only_pillow(policy, images, choices, fill=fill)
    # The scales differ only in their numbers, so one of them is enough to try the optimizer.
    with nullcontext() if scale == "paper" else quickly():
        assert_array_equal(results, aajax.apply(images, policy, choices, fill=fill))


@on_x86
@pytest.mark.parametrize(
    ("name", "channels"),
    [
        pytest.param("rand-m9-mstd0.5-inc1", 3, marks=IN_CI),
        pytest.param("rand-m12-n3-mstd101-mmax15-t3aw", 1, marks=IN_CI),
        pytest.param("augmix-m5-w4", 4, marks=IN_CI),
        ("cifar10", 3),
    ],
)
def test_whole_policies_give_the_bytes_of_apply_with_only_pillow(name, channels):
    policy, images = aajax.load_policy(name), varied_images(100, 20, 24, channels)
    choices = aajax.draw(policy, jax.random.key(0), len(images))
    expected = aajax.apply(images, policy, choices)
    assert_array_equal(with_only_pillow(policy, images, choices), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 1), (40, 2, 4), (17, 17, 4)])
def test_any_size_and_interpolation_agree_with_the_pillow_transform(shape, interpolation):
    policy, choices = each_entry(OPERATIONS, "timm_inc")
    images = list(map(to_pillow, varied_images(len(choices.fired), *shape)))
    module = exported(policy, interpolation=interpolation)
    results = [module.apply(each, module.from_choices(choices, i)) for i, each in enumerate(images)]
    assert results == PillowTransform(policy, interpolation=interpolation).apply(images, choices)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.usefixtures("quick_compilation")
def test_augmix_agrees_with_the_pillow_transform(channels):
    policy = aajax.load_policy("augmix-m5-w4")
    images = list(map(to_pillow, varied_images(100, 20, 24, channels)))
    choices = jax.tree.map(np.asarray, aajax.draw(policy, jax.random.key(0), len(images)))
    module = exported(policy)
    results = [module.apply(each, module.from_choices(choices, i)) for i, each in enumerate(images)]
    assert results == PillowTransform(policy).apply(images, choices)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("bins", [2, 10, 31, 257])
def test_a_module_has_aajaxs_range_for_every_operation(scale, bins):
    rows = [[(name, 1.0, 0)] for name in OPERATIONS]
    ranges = exported(aajax.Policy.from_sub_policies(rows, scale, bins=bins)).RANGES
    assert list(ranges) == [name for name in OPERATIONS if REGISTRY[name].magnitude]
    width, height = {2: (1, 1), 10: (331, 32), 31: (224, 500), 257: (45, 96)}[bins]
    size = {"scale": scale, "bins": bins, "height": height, "width": width}
    for name, (values, end) in ranges.items():
        for m, sign in product(range(bins), (1, -1)):
            expected = physical_value(REGISTRY[name], m, sign, **size)
            assert values.value(m, end, sign, height, width) == expected, (name, m)


@pytest.mark.parametrize("name", ["svhn", "rand-m9-n3-mstd1.5-t3aw", "augmix-m7-w2-a0.4"])
@pytest.mark.usefixtures("quick_compilation")
def test_its_own_draws_are_distributed_as_aajaxs(name):
    policy, count, rng = aajax.load_policy(name), 1500, random.Random(0)
    module = exported(policy)
    choices = jax.tree.map(np.asarray, aajax.draw(policy, jax.random.key(0), count))
    own = [module.draw(rng) for _ in range(count)]
    theirs = [module.from_choices(choices, index) for index in range(count)]

    def assert_alike(measure, draws):
        assert ks_2samp(*(list(map(measure, each)) for each in draws)).pvalue > 1e-4

    if policy.sampling.chains:
        assert_alike(lambda mixture: mixture.share, (own, theirs))
        assert_alike(lambda mixture: mixture.weights[0], (own, theirs))
        own, theirs = (
            [chain for each in draws for chain in each.chains] for draws in (own, theirs)
        )
    assert_alike(len, (own, theirs))
    assert_alike(lambda steps: len({step.name for step in steps}), (own, theirs))
    steps = [[step for draw in draws for step in draw] for draws in (own, theirs)]
    for measure in (lambda s: s.magnitude, lambda s: s.place[0], lambda s: s.place[1]):
        assert_alike(measure, steps)
    counts = [Counter((step.name, step.sign) for step in each) for each in steps]
    table = [[each[key] for key in counts[0] + counts[1]] for each in counts]
    assert chi2_contingency(table).pvalue > 1e-4


@needs_torch
@pytest.mark.integration
def test_a_dataloaders_workers_and_epochs_draw_differently():
    export_policy("imagenet", "my_policy.py")
    shutil.copy(HERE / "exported_loader.py", "loader.py")
    command = isolated([sys.executable, "loader.py", "fork", "spawn"])
    forked, spawned = json.loads(subprocess.check_output(command))
    assert len(set(forked)) == 4
    assert spawned == forked


def test_a_module_shows_its_table_and_has_only_what_that_needs():
    rows = [[("Rotate", 0.7, 9), ("Invert", 0.1, 7)]]
    policy = aajax.Policy.from_sub_policies(rows, operations=PAPER_OPERATIONS)
    assert rows == exported(policy).SUB_POLICIES
    text = Path("my_policy.py").read_text(encoding="utf-8")
    assert '[("Rotate", 0.7, 9), ("Invert", 0.1, 7)],  # ±30.0°' in text
    assert not re.search("shear|equalize|enhance|def cutout|augmix|struct", text, re.IGNORECASE)
    assert " ".join(re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE)) == (
        "Step transform draw from_choices apply draw_sub_policies draw_steps draw_step read_steps "
        "run_steps How run_form fill_for warp rotate evenly Range"
    )


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (np.zeros((4, 4, 3)), TypeError, "Pillow image, got ndarray"),
        (PIL.Image.new("P", (4, 4)), ValueError, "got P; use convert"),
        (PIL.Image.new("L", (4, 4)), ValueError, r"gray image.*\(1, 2, 3\)"),
    ],
)
def test_a_module_names_what_is_wrong_with_an_image(image, error, message):
    policy = aajax.Policy.from_sub_policies([[("Transpose", 1, 0), ("Rotate", 1, 3)]])
    with pytest.raises(error, match=message):
        exported(policy, fill=(1, 2, 3)).transform(image)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize(
    "name",
    [
        'it\'s "a" \'\'\'b\'\'\' """c""".json',
        "a\nraise SystemExit\r# coding: utf-7\n.json",
        "back\\N{x}\\x\\",
        "{0} %s \u2028 \udcff: [!!python",
        "Written by aajax export; checksum 0123456789abcdef",
    ],
    ids=range(5),
)
def test_a_files_name_stays_text(name):
    always("Invert").save(name)
    for out in ["my_policy.py", "config.json", "config.yaml"] * 2:
        export_policy(name, out)
    export_policy(always("Invert"), "unnamed.py")
    named, unnamed = (ast.parse(Path(p).read_bytes()).body for p in ("my_policy.py", "unnamed.py"))
    (extra,) = [node for node in named if ast.dump(node) not in map(ast.dump, unnamed)]
    assert extra.value.value == name
    assert json.loads(Path("config.json").read_bytes())["aajax"]["source"] == name
    assert yaml.safe_load(Path("config.yaml").read_bytes())["aajax"]["source"] == name


@pytest.mark.parametrize("out", ["new/folder/my_policy.py", "config.json", "config.yaml"])
def test_only_an_unedited_export_is_replaced(out):
    export_policy("svhn", out)
    export_policy("imagenet", out)
    text = Path(out).read_text(encoding="utf-8")
    assert "imagenet" in text
    for other in (text.replace("0.4", "0.5"), "", "my own work"):
        Path(out).write_text(other, encoding="utf-8")
        with pytest.raises(InputError, match=r"exists.*delete it, or choose another `out`"):
            export_policy("svhn", out)
        assert Path(out).read_text(encoding="utf-8") == other


def test_the_command_takes_a_workdir_and_options(capsys):
    Path("run").mkdir()
    always("TranslateX", 9).save("run/policy.json")
    flags = ["--out=p.txt", "--format=pillow", "--fill=1,2,3", "--scale=wide"]
    assert main(["export", "run", *flags, "--interpolation=bilinear"]) == 0
    assert "The module is p.txt" in capsys.readouterr().out
    module = SimpleNamespace(**runpy.run_path("p.txt"))
    assert module.INTERPOLATION == PIL.Image.Resampling.BILINEAR
    assert module.transform(PIL.Image.new("RGB", (32, 1))).getcolors() == [(32, (1, 2, 3))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["paired.json", "--out=p.py"], "SamplePairing mixes two images"),
        (["paired.json", "--out=p.yaml"], "SamplePairing mixes two images"),
        (["svhn", "--out=paired.json"], "paired.json exists.*another --out"),
        (["svhn", "--out=.", "--format=pillow"], "exists"),
        (["svhn", "--out=p.txt"], "--out must end in .py.*--format"),
        (["svhn", "--out=p.py", "--format=albumentations"], "--out cannot end in .py"),
        (["svhn", "--out=p.py", "--fill=256"], "--fill must be whole numbers from 0 to 255"),
        (["svhn", "--out=p.py", "--fill=1,2"], "--fill must be one value"),
        (["v0", "--out=p.json"], "Albumentations has nothing like SolarizeAdd"),
        (["augmix", "--out=p.json"], "cannot mix chains as AugMix does"),
    ],
)
def test_the_command_refuses_and_writes_nothing(arguments, message, folder, capsys):
    always("SamplePairing").save("paired.json")
    before = contents(folder)
    assert re.search(message, refusal(["export", *arguments], capsys))
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["Frame", "Rotate"])
def test_an_operation_of_ones_own_is_refused_whatever_its_name(name):
    own = aajax.Operation(name, lambda image, _: image, pillow=lambda image, _: image)
    with pytest.raises(InputError, match=f"{name} is your own operation"):
        export_policy(always(own), "my_policy.py")


def test_show_takes_a_string_of_timms(capsys):
    assert main(["show", "rand-m9-mstd0.5-inc1"]) == 0
    printed = capsys.readouterr().out
    assert "noise with a standard deviation of 10" in printed
    assert re.search(r"Rotate +0.5 +180 +±27.0°", printed)
