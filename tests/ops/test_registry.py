"""Every entry of the registry works everywhere, and so does a new one."""

import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import aajax
from aajax.interop import PillowTransform
from aajax.interop.pillow_forms import FORMS, upright_warp
from aajax.policy.display import as_text
from aajax.policy.operations import (
    PAPER_OPERATIONS,
    REGISTRY,
    index_by_name,
    operation_set,
    uses_magnitude,
)
from aajax.policy.operations.kinds import Curve, Filter, Magnitude, Mix, Warp, linear
from aajax.policy.ranges import Range
from tests import pillow_reference as pillow
from tests.ops.samples import (
    ALWAYS,
    always,
    every_entry,
    on_backends,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

MIRROR = Warp(name="Mirror", magnitude=None, affine=lambda _, h, w: (-1, 0, w, 0, 1, 0))
ZOOM = Warp(
    name="ToyZoom",
    magnitude=Magnitude(
        Range(Fraction(3, 10), signed=True, center=1), lambda zoom, _: f"{zoom:.1f}x"
    ),
    affine=lambda zoom, h, w: (zoom, 0, w * (1 - zoom) / 2, 0, zoom, h * (1 - zoom) / 2),
)
CAP = Curve(
    name="Cap",
    magnitude=linear(255, 120),
    curve=lambda pixels, top: jnp.minimum(pixels, top.astype(jnp.uint8)),
)
SWAP = Filter(
    name="Swap",
    magnitude=None,
    function=lambda image, _: image[..., ::-1],
    moves_pixels=False,
)
TOYS = index_by_name(MIRROR, ZOOM, CAP, SWAP)
TOY_FORMS = {
    "Mirror": lambda image, *_: ImageOps.mirror(image),
    "ToyZoom": lambda x, zoom, how: upright_warp(x, ZOOM.affine(zoom, x.height, x.width), how),
    "Cap": lambda image, top, _: image.point(lambda level: min(level, int(top))),
    "Swap": lambda image, *_: Image.merge(image.mode, image.split()[::-1]),
}


@pytest.fixture
def toys(monkeypatch):
    for name, entry in TOYS.items():
        monkeypatch.setitem(REGISTRY, name, entry)
        monkeypatch.setitem(FORMS, name, TOY_FORMS[name])


def unpaired():
    return [name for name, entry in REGISTRY.items() if not isinstance(entry, Mix)]


def gathers_and_scatters(batch, policy, platform):
    export = jax.export.export(jax.jit(aajax.augment), platforms=[platform])
    return re.findall(r"stablehlo\.\w*(gather|scatter)", export(batch, policy, KEY).mlir_module())


KEY = jax.random.key(0)
SCENE = {
    "image": np.zeros((4, 12, 12, 3), np.uint8),
    "mask": np.zeros((4, 12, 12), np.int32),
    "boxes": np.zeros((4, 2, 4), np.float32),
}


def test_every_entry_has_a_pillow_form():
    assert list(FORMS) == unpaired()


def test_the_tpu_lowering_of_no_operation_has_a_gather_or_scatter(toys):
    policy = aajax.Policy.from_sub_policies([[(name, 0.5, 5) for name in REGISTRY]])
    assert not gathers_and_scatters(np.zeros((4, 2, 12, 15, 4), np.uint8), policy, "tpu")
    built_in = policy.without("Cap", "Swap")
    assert not gathers_and_scatters(np.zeros((4, 128, 128, 3), np.float32), built_in, "tpu")


def test_the_tpu_lowering_of_masks_and_boxes_has_no_gather_or_scatter(toys):
    names = [name for name in unpaired() if not getattr(REGISTRY[name], "moves_pixels", False)]
    assert not gathers_and_scatters(SCENE, every_entry(names)[0], "tpu")


def test_the_same_check_finds_them_in_the_gpu_lowering():
    assert {*gathers_and_scatters(SCENE, always("Equalize"), "cuda")} == {"gather", "scatter"}


@on_backends(cpu=ALWAYS, cuda=ALWAYS, tpu=ALWAYS)
def test_entries_beyond_the_papers_agree_with_their_pillow_form(backend, toys):
    """The paper's operations have an independent reference, in test_exactness.py."""
    names = [name for name in unpaired() if name not in PAPER_OPERATIONS]
    policy, choices = every_entry([*names, "Rotate"])
    images = varied_images(len(choices.fired), 15, 15, channels=4)
    with pillow.x86_rounding():
        expected = PillowTransform(policy).apply(list(map(pillow.to_pillow, images)), choices)
    differs = np.any(aajax.apply(images, policy, choices) != np.array(expected), axis=(1, 2, 3))
    rows = np.asarray(choices.sub_policy)[np.asarray(differs), 0]
    assert {policy.sub_policies[row][0][0] for row in rows} == set()


def test_a_new_warp_moves_images_masks_and_boxes(toys):
    policy, images = always("mirror"), varied_images(2, 5, 8)
    boxes = np.tile(np.float32([0.1, 0.2, 0.5, 0.4]), (2, 1, 1))
    batch = {"image": images, "mask": images[..., 0], "boxes": boxes}
    result = aajax.apply(batch, policy, random_choices(policy, 2))
    assert_array_equal(result["image"], images[:, :, ::-1])
    assert_array_equal(result["mask"], images[:, :, ::-1, 0])
    assert_allclose(result["boxes"], [[[0.1, 0.6, 0.5, 0.8]]] * 2, atol=1e-6)


def test_a_new_entry_can_be_saved_shown_and_searched(toys, tmp_path):
    rows = [[("Cap", 1.0, 3), ("ToyZoom", 0.5, 9), ("Mirror", 1.0, 0)]]
    aajax.Policy.from_sub_policies(rows).save(tmp_path / "policy.json")
    assert aajax.load_policy(tmp_path).sub_policies == rows
    shown = as_text(rows, "paper", 10, 1).splitlines()[-1]
    assert " ".join(shown.split()) == "0 Cap 1 3 210 ToyZoom 0.5 9 1.3x Mirror 1"
    assert operation_set(["cap", "Rotate"]) == ("Rotate", "Cap")
    assert (uses_magnitude("Cap"), uses_magnitude("Mirror")) == (True, False)


def test_a_new_entry_joins_no_existing_policy(toys):
    for name in ("randaugment", "trivialaugment"):
        assert len(aajax.load_policy(name).operations) == 14


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Curve(name="A", magnitude=None), TypeError, "missing.*'curve'"),
        (lambda: Warp(name="A", affine=abs), TypeError, "missing.*'magnitude'"),
        (lambda: Warp(name="A", magnitude=abs, affine=abs), TypeError, "a Magnitude or None"),
        (lambda: Curve(name="A", magnitude=None, curve=None), TypeError, "`curve`"),
        (lambda: index_by_name(CAP, CAP), ValueError, "'Cap' is already taken"),
        (lambda: index_by_name("Cap"), TypeError, "one of the kinds"),
    ],
)
def test_an_incomplete_entry_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
