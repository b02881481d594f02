from dataclasses import replace
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import gmean

import aajax
from aajax.data.batches.reduced import SearchData
from aajax.data.dataset import Examples
from aajax.distributed.devices import Cluster
from aajax.runs.config import name_of
from aajax.search.children.setup import Setup
from aajax.search.children.steps import ChildSteps, Packing, plan_packing, round_up_to_devices
from aajax.search.children.training import Children
from aajax.search.config import preset_config, with_epochs
from aajax.search.methods.ppo.fine_tune import FineTuneConfig
from tests.stripes import stripes

QUICK = preset_config("quick", "stripes")
CONFIG = replace(with_epochs(QUICK, 20), operations=("Invert", "Posterize", "Rotate"))
CLEAR = stripes(301, seed=1, noise=5)
# The test labels are all wrong, so a score shows which split it came from.
DATA = SearchData(
    stripes(100, noise=5), CLEAR, Examples(CLEAR.images, (CLEAR.labels + 1) % 3), tuple("abc"), {}
)


def policy(*row):
    return aajax.Policy.from_sub_policies(
        [row], "wide", bins=31, operations=["Invert", "Posterize", "Rotate"]
    )


HARMLESS, HARMFUL = policy(("Invert", 0.5, 0)), policy(("Rotate", 1.0, 20))  # 90 degrees


def children_of(config, devices=4, data=DATA, **setup):
    return Children(config, Setup(data, Cluster.found().at_most(devices), **setup))


def train(children, policies, seeds, split):
    return children.fit(policies, seeds, lambda share: None).scores(split)


def accuracies(children, *work):
    return [score.accuracy for score in train(children, *work)]


@pytest.fixture(scope="module")
def children():
    return children_of(CONFIG, 3)


def test_each_child_learns_under_its_own_policy(children):
    harmless, harmful = accuracies(children, [HARMLESS, HARMFUL], [0, 0], "validation")
    assert harmless > 0.9
    assert harmful < 0.4  # it has learnt to call horizontal stripes vertical


def test_children_are_scored_on_every_image_of_the_named_split(children):
    (accuracy,) = accuracies(children, [HARMLESS], [0], "test")
    assert accuracy < 0.1
    (accuracy,) = accuracies(children, [HARMFUL], [0], "validation")
    assert accuracy * 301 == pytest.approx(round(accuracy * 301), abs=1e-9)


def test_a_child_ignores_its_device_and_neighbours(children):
    noisy = policy(("Rotate", 0.5, 20))
    three = train(children, [HARMLESS, noisy, noisy], [0, 1, 2], "validation")
    assert train(children, [noisy], [2], "validation") == three[2:]
    assert three[1] != three[2]


def test_scores_against_numpy(children):
    trained = children.fit([policy(("Rotate", 0.5, 20))], [0], lambda share: None)
    train_step, variables = children.train_step, trained.weights()
    mean, std = DATA.train.images.mean((0, 1, 2)), DATA.train.images.std((0, 1, 2))
    logits = train_step.model.apply(variables, (CLEAR.images - mean) / std, train=False)
    chances = softmax(logits, axis=1)[np.arange(301), CLEAR.labels]
    is_right = np.asarray(logits).argmax(1) == CLEAR.labels
    balanced = np.mean([is_right[CLEAR.labels == label].mean() for label in range(3)])
    expected = is_right.mean(), gmean(chances), balanced
    assert trained.scores("validation")[0][:3] == pytest.approx(expected, abs=0.005)


def test_a_fine_tune_starts_from_the_shared_weights(children):
    weights = children.fit([HARMLESS], [0], lambda share: None).weights()
    scorer = FineTuneConfig(share=0.1, learning_rate=0.05).scorer(children, weights)
    harmless, harmful, again = scorer.score([HARMLESS, HARMFUL, HARMLESS], [0], lambda share: None)
    assert scorer.epochs == 2
    assert again == harmless > max(0.8, harmful)


@pytest.mark.integration
def test_an_accelerators_packing_trains_the_same_children(children):
    """Two children on each device, and five steps, which cross epochs, to a dispatch."""
    work = [policy(("Rotate", 0.5, 20)), HARMFUL, HARMLESS], [1, 2, 3], "validation"
    packed = children_of(CONFIG, 2)
    packing, devices = Packing(children=2, steps=5), packed.cluster.devices
    vars(packed)["steps"] = ChildSteps(packed.train_step, (12, 12, 3), packing, devices)
    assert accuracies(packed, *work) == pytest.approx(accuracies(children, *work), abs=0.02)


@pytest.mark.parametrize(
    ("platform", "devices", "samples", "flops", "expected"),
    [
        ("cpu", 2, 8, 1e9, Packing(1, 1)),
        ("tpu", 8, 24, 230e9, Packing(1, 186)),
        ("tpu", 8, 8, 1e9, Packing(1, 186)),
        ("tpu", 1, 8, 1e9, Packing(8, 186)),
        ("tpu", 1, 20, 3e9, Packing(5, 186)),
        ("gpu", 1, 8, 1e9, Packing(1, 186)),
    ],
)
def test_packing(platform, devices, samples, flops, expected):
    cluster = Cluster((SimpleNamespace(platform=platform),) * devices)
    assert plan_packing(cluster, samples, flops, total_steps=120 * 31) == expected


def test_an_update_is_rounded_up_to_fill_the_devices():
    assert [round_up_to_devices(20, Cluster((None,) * count)) for count in (4, 8, 128)] == [
        20,
        24,
        128,
    ]


def test_one_compilation_serves_every_policy(children, caplog):
    train(children, [HARMLESS], [0], "validation")
    with jax.log_compiles():
        train(children, [policy(("Posterize", 0.3, 7)), HARMFUL], [5, 6], "test")
    assert "Compiling" not in caplog.text


class Dense(nn.Module):
    width: int = 8
    is_rematerialized: bool = False

    @nn.compact
    def __call__(self, images, train):
        layer = nn.remat(nn.Dense) if self.is_rematerialized else nn.Dense
        return nn.Dense(3)(layer(self.width)(images.reshape(len(images), -1)))


@pytest.mark.parametrize("is_rematerialized", [False, True])
def test_the_cost_of_any_child_is_counted(is_rematerialized):
    module = Dense(1000, is_rematerialized)
    children = children_of(replace(CONFIG, child_arch=name_of(module)), module=module)
    # A multiply and an add for each weight and image, once forwards and twice backwards.
    assert children.step_flops == pytest.approx(6 * 50 * (12 * 12 * 3 + 3) * 1000, rel=0.02)


def test_a_child_that_diverges_has_no_score():
    child = replace(CONFIG.child, epochs=3, learning_rate=1e30)
    config = replace(CONFIG, child=child, child_arch=name_of(Dense()))
    children = children_of(config, 1, module=Dense())
    assert train(children, [HARMLESS], [0], "validation") == [None]


def test_the_paper_preset():
    cifar, svhn, imagenet = (
        preset_config("paper", name) for name in ("cifar10", "svhn", "imagenet")
    )
    assert (cifar.samples, cifar.samples_per_update, len(cifar.operations)) == (15_000, 20, 16)
    assert [config.train_size for config in (cifar, svhn, imagenet)] == [4000, 1000, 6000]
    assert (cifar.child.epochs, cifar.child.learning_rate, cifar.child.weight_decay) == (
        120,
        0.01,
        1e-4,
    )
    assert (cifar.flip, cifar.cutout, svhn.flip, svhn.cutout) == (True, 16, False, 0)
    train_step = children_of(cifar, data=replace(DATA, class_names=tuple("0123456789"))).train_step
    state = train_step.state_shapes((32, 32, 3))
    assert (
        sum(np.prod(leaf.shape) for leaf in jax.tree.leaves(state.variables["params"])) == 2_243_546
    )
