"""The model that the data and the machine choose, and what training takes from a search."""

import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image

import aajax
from aajax.data.dataset import Dataset, Split
from aajax.distributed.devices import Cluster
from aajax.distributed.forecast import flops_of
from aajax.models import small
from aajax.models.registry import build_model
from aajax.runs.progress import Progress
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from aajax.train import train
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from aajax.train.sizing import fine_tune, from_scratch
from tests.models.tiny_pretrained import write_tiny_vit
from tests.stripes import stripes


def cluster_of(platform, count):
    return Cluster((SimpleNamespace(platform=platform),) * count)


def dataset_of(count, shape=None):
    return Dataset("mine", ("a", "b"), 3, shape, Split.of(None, np.arange(count) % 2))


def cost_of(sizing, side=None):
    """Of one image's forward pass, by the compiler's count."""
    model, side = build_model(sizing.arch, 2), sizing.image_size or side
    images = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    variables = jax.eval_shape(lambda x: model.init(jax.random.key(0), x, train=False), images)
    return flops_of(lambda *inputs: model.apply(*inputs, train=False), variables, images)


LAPTOP = cluster_of("cpu", 2)


@pytest.mark.parametrize(("count", "shape"), [(60, None), (300, (128, 171)), (900, (32, 32))])
@pytest.mark.parametrize("budget", [None, 120])
def test_the_chosen_run_is_within_what_two_slow_cores_compute(count, shape, budget):
    sizing = from_scratch(dataset_of(count, shape), LAPTOP, budget, None)
    assert 3 * sizing.seen * cost_of(sizing, 32) <= 2 * 50e9 * (budget or 900)
    assert sizing.seen >= 100 * count
    assert (sizing.image_size is None) == (shape == (32, 32))


def test_more_time_or_an_accelerator_gets_a_larger_model():
    machines = (LAPTOP, 120), (LAPTOP, None), (cluster_of("gpu", 1), None)
    short, usual, gpu = (from_scratch(dataset_of(500), *each, None) for each in machines)
    assert short.image_size < usual.image_size < gpu.image_size
    assert cost_of(short) < cost_of(usual) < cost_of(gpu)
    assert from_scratch(dataset_of(50_000), cluster_of("tpu", 8), None, None) is None


@pytest.mark.parametrize("side", [32, 64, 128, 224])
def test_a_size_that_the_user_gives_gets_a_network_deep_enough_for_it(side):
    sizing = from_scratch(dataset_of(500), LAPTOP, None, side)
    assert sizing.image_size == side
    assert 3 <= side / 2 / 2 ** (build_model(sizing.arch, 2).depth // 2) <= 5


@pytest.mark.parametrize(("widen", "depth", "side"), [(1, 4, 32), (3, 6, 64), (2, 8, 96)])
def test_the_estimate_of_a_plain_network_is_near_the_compilers(widen, depth, side):
    counted = cost_of(SimpleNamespace(arch=small.name_of(widen, depth), image_size=side))
    assert small.flops(widen, depth, (side, side, 3)) == pytest.approx(counted, rel=0.3)


def test_a_checkpoints_size_is_lowered_only_on_a_cpu_and_only_if_it_is_slow():
    def size(own, flops, cluster=LAPTOP):
        card, inputs = SimpleNamespace(size_step=14), SimpleNamespace(size=own)
        weights = SimpleNamespace(arch="vit", card=card, inputs=inputs, flops=lambda _: flops)
        return fine_tune(weights, "last", cluster, None).image_size

    assert (size(224, 3.6e9), size(518, 94e9, cluster_of("gpu", 1))) == (224, 518)
    assert size(518, 94e9) in range(14 * 12, 14 * 17, 14)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("data") / "photos", np.random.default_rng(0)
    for number in range(40):
        (own := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (128, 171, 3), np.uint8)
        Image.fromarray(pixels).save(own / f"{number}.jpg")
    return folder


def searched(data, workdir, **options):
    """A search's workdir with its real settings, and a policy that is not searched for."""
    run = open_search(SearchOptions(data, workdir=workdir, **options), Cluster.found(), Progress())
    with run.start(Progress()):
        aajax.Policy.from_sub_policies([[("FlipX", 0.5, 0)]]).save(workdir / "policy.json")
    return run


def opened(data, **options):
    return open_training(TrainOptions(data, **options), Cluster.found(), Progress())


def test_the_child_is_a_cheaper_form_of_the_model_and_both_see_whole_photos(photos, tmp_path):
    search = searched(photos, tmp_path, samples=4)
    child, model = search.record.settings, opened(photos, policy=tmp_path).record.settings
    assert (child.child_arch, child.image_size) == ("small", 32)
    assert (model.arch, model.image_size) == search.setup.model[:2]
    assert (model.arch.startswith("small-"), model.crop, model.crop_fraction) == (True, "none", 1)
    assert opened(photos).record.settings.crop == "mild"


def test_a_short_search_gets_smaller_images(photos, tmp_path):
    assert searched(photos, tmp_path, budget="1m").setup.image_shape == (24, 24, 3)


def test_training_takes_the_searchs_preprocessing_unless_it_is_told_otherwise(photos, tmp_path):
    searched(photos, tmp_path, samples=4, flip=True, cutout=8)
    taken = opened(photos, policy=tmp_path).record.settings
    assert (taken.flip, taken.cutout) == (True, taken.image_size // 4)
    told = {"flip": False, "cutout": 0, "preprocessing": "mild"}
    own = opened(photos, policy=tmp_path, **told).record.settings
    assert (own.flip, own.cutout, own.crop) == (False, 0, "mild")
    for other in ({"policy": tmp_path / "policy.json"}, {"policy": tmp_path, "recipe": "svhn"}):
        assert not opened(photos, image_size=32, **other).record.settings.flip


def test_a_search_on_other_classes_gives_only_its_policy(photos, tmp_path, stripes_file):
    searched(stripes_file, tmp_path, samples=4, flip=True)
    config = opened(photos, policy=tmp_path).record.settings
    assert (config.flip, config.crop, config.policy == "none") == (False, "mild", False)


@pytest.mark.integration
def test_training_takes_the_searchs_weights_but_a_stored_run_stays_as_it_is(
    stripes_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    vit, search = write_tiny_vit(tmp_path / "vit"), tmp_path / "search"
    weights = searched(stripes_file, search, weights=vit, tune="head").record.settings.weights
    config = opened(stripes_file, policy=search).record.settings
    assert (config.weights, config.tune) == (weights, "head")
    assert not opened(stripes_file, policy=search, arch="small").record.settings.weights

    earlier = train(stripes_file, policy=search / "policy.json", epochs=1, progress=False)
    assert not opened(stripes_file, policy=search, epochs=1).stored
    record = json.loads((path := earlier.workdir / "config.json").read_text())
    del record["settings"]["follows_search"]  # as in a released run
    path.write_text(json.dumps(record))
    again = train(stripes_file, policy=search, epochs=1, progress=False)
    assert (again.workdir, again.card) == (earlier.workdir, None)
    darker = stripes(30, seed=9).images // 3
    assert opened(stripes_file, policy=search, target=darker).setup.target


def test_each_photo_is_decoded_once_for_training_and_once_for_scoring(
    photos, tmp_path, monkeypatch
):
    def opens_in(epochs):
        opened_files.clear()
        options = {"arch": "small", "image_size": 16, "batch_size": 16, "progress": False}
        train(photos, epochs=epochs, workdir=tmp_path / str(epochs), **options)
        return len(opened_files)

    opened_files, open_image = [], Image.open
    monkeypatch.setattr(
        Image, "open", lambda *a, **k: opened_files.append(1) or open_image(*a, **k)
    )
    assert opens_in(1) == opens_in(6) > 40
