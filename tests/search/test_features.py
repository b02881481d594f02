"""The linear probe on made-up features: mixtures, the head, and choosing a policy or none."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import aajax
from aajax.data.dataset import Examples
from aajax.search.methods.features.bank import CROPS
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.refinement import refine
from aajax.search.methods.features.views import Views
from aajax.search.space import PLAIN

VIEWS = Views(("Rotate", "Invert", "Color"), "wide")
INVERT = 3  # after the three views of Rotate
ALL_VIEWS = VIEWS.each, range(7)


def test_a_mixture_is_how_often_each_view_is_drawn():
    table = [
        [("Rotate", 0.3, 2), ("Invert", 0.6, 0)],
        [("Color", 0.9, 8), ("Rotate", 0.5, 5)],
        [("Color", 0.2, 2), ("Color", 1.0, 0)],
    ]
    strengths = np.array([1, 5, 6, 3, 0.1, 0.2, 2])
    # Magnitude 0 changes nothing, so it is no view.
    view = np.array([[0, 3], [6, 1], [4, -1]])
    choices = aajax.draw(aajax.Policy.from_sub_policies(table, "wide"), jax.random.key(0), 50_000)
    met = np.where(np.reshape(choices.fired, (-1, 2)), view[np.ravel(choices.sub_policy)], -1)
    strongest = met[np.arange(len(met)), np.append(strengths, -1)[met].argmax(axis=1)]
    expected = [np.mean(strongest == index) for index in range(7)]
    assert VIEWS.mixture(table, strengths) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("scale", "magnitude", "expected"),
    [
        ("wide", 1, [0.5, 0, 0]),
        ("wide", 6, [0, 2 / 3, 1 / 3]),
        ("wide", 9, [0, 0, 1]),
        ("paper", 1, [0.5, 0.5, 0, 0]),  # there, magnitude 0 is the strongest
    ],
)
def test_magnitudes_between_two_views_share_them(scale, magnitude, expected):
    mixture = Views(("Color",), scale).mixture([[("Color", 1, magnitude)]], np.ones(len(expected)))
    assert mixture == pytest.approx(expected)


def made_up(seed, shift, classes=3, width=12):
    """Views are noise, except that Invert adds `shift` times a change that depends on the class.

    The validation images have that change too.
    """
    random = np.random.default_rng(seed)
    centers, changes = random.normal(size=(2, classes, width))
    labels = np.arange(320) % classes
    features = centers[labels] + random.normal(size=(320, width))
    bank = np.repeat(features[:120, None], CROPS + len(VIEWS.each), axis=1)
    bank[:, CROPS:] += 0.3 * random.normal(size=bank[:, CROPS:].shape)
    bank[:, CROPS + INVERT] += shift * changes[labels[:120]]
    validation = Examples(features[120:] + shift * changes[labels[120:]], labels[120:])
    return bank.astype(np.float32), labels[:120], validation


@pytest.mark.parametrize("balance", [False, True])
def test_the_head_is_a_ridge_regression_on_the_mixture(balance):
    bank, labels, validation = made_up(0, shift=1)
    labels = np.where(np.arange(120) < 60, 0, labels)
    mixture = np.array([0.2, 0, 0, 0.5, 0, 0, 0])
    logits = LinearHead(bank, labels, validation, 3, balance).logits(mixture)

    each = 1 / (3 * np.bincount(labels)[labels]) if balance else np.full(120, 1 / 120)
    ridge = Ridge(alpha=bank[:, 0].var(axis=0).mean()).fit(
        np.concatenate([bank[:, 0], bank[:, CROPS], bank[:, CROPS + INVERT]]),
        np.eye(3)[np.tile(labels, 3)],
        sample_weight=np.concatenate([0.3 * each, 0.2 * each, 0.5 * each]),
    )
    expected = ridge.predict(validation.images) - 0.5
    temperature = np.abs(logits).sum() / np.abs(expected).sum()
    assert logits / temperature == pytest.approx(expected, abs=1e-4)


def test_wide_features_keep_their_principal_components(monkeypatch):
    bank, labels, validation = made_up(0, shift=1)
    plain = LinearHead(bank, labels, validation, 3, False).logits(np.zeros(7))
    monkeypatch.setattr("aajax.search.methods.features.head.MAX_DIMENSIONS", 12)
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(40, 12)))[0].T
    wide = Examples(validation.images @ turn, validation.labels)
    head = LinearHead((bank @ turn).astype(np.float32), labels, wide, 3, False)
    assert head.logits(np.zeros(7)) == pytest.approx(plain, abs=0.02)


def test_a_view_that_helps_is_chosen():
    table, mixture = refine(LinearHead(*made_up(0, shift=2), 3, False), *ALL_VIEWS)
    assert mixture[INVERT] >= 0.8
    assert VIEWS.mixture(table, np.ones(7))[INVERT] == pytest.approx(mixture[INVERT])


def test_near_copies_among_the_validation_images_are_no_evidence():
    def is_plain(seed, knows_groups):
        bank, labels, validation = made_up(seed, shift=0)
        groups = np.arange(160) % 8
        copies = Examples(validation.images[groups], validation.labels[groups])
        head = LinearHead(bank, labels, copies, 3, False)
        return refine(head, *ALL_VIEWS, groups if knows_groups else None)[0] == PLAIN

    assert sum(is_plain(seed, False) for seed in range(10)) <= 5
    assert sum(is_plain(seed, True) for seed in range(10)) >= 8


@pytest.mark.parametrize(("groups", "is_chosen"), [(20, True), (1, False)])
def test_a_view_that_helps_must_do_so_in_several_groups(groups, is_chosen):
    head = LinearHead(*made_up(0, shift=2), 3, False)
    assert (refine(head, *ALL_VIEWS, np.arange(200) % groups)[1][INVERT] > 0) == is_chosen


def test_views_that_are_noise_seldom_give_a_policy():
    heads = (LinearHead(*made_up(seed, shift=0), 3, False) for seed in range(10))
    assert sum(refine(head, *ALL_VIEWS)[0] == PLAIN for head in heads) >= 8


def test_a_view_that_dwarfs_the_plain_features_does_not_make_the_head_singular():
    """float32 moments of such a view have rounding errors that are larger than the usual ridge."""
    random, labels = np.random.default_rng(0), np.arange(64) % 2
    direction = random.normal(size=16).astype(np.float32)
    bank = random.normal(0, 1e-5, (64, CROPS + 1, 16)).astype(np.float32)
    bank[:, CROPS] += np.outer(1 + labels, direction)
    head = LinearHead(bank, labels, Examples(bank[:, CROPS], labels), 2, balance=False)
    assert (head.logits(np.ones(1)).argmax(axis=1) == labels).all()
