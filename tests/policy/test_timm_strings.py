"""timm's strings mean what they mean in timm."""

import contextlib
import json
import random
from collections import Counter
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import stats

import aajax
from aajax.errors import InputError
from aajax.interop import PillowTransform
from tests import pillow_reference as pillow
from tests.models.references import import_reference
from tests.ops.samples import IN_CI, varied_images
from tests.released import FIXTURES

KEY = jax.random.key(0)
STRINGS = [
    "rand-m9-mstd0.5-inc1",
    "rand-m7-n3-p0.8",
    "rand-m15-mstd101-mmax12-t3aw",
    "rand-m12-mstd3-mmax20-tweights",
    "original",
    "originalr-mstd1",
    "v0",
    "v0r",
    "3a",
    "augmix-m5-w4",
    "augmix-m9-d2-a0.3-mstd1",
]


def timm_transform(text):
    create = import_reference("timm").data.create_transform
    settings = {"mean": (0.502,) * 3, "interpolation": "nearest", "separate": True}
    transform = create(32, is_training=True, auto_augment=text, **settings)[1].transforms[0]
    rows = transform.policy if hasattr(transform, "policy") else [[op] for op in transform.ops]
    return transform, rows


def our_name(op):
    for suffix in ("Increasing", "Original", "Rel", "Rand"):
        if op.name.endswith(suffix):
            return op.name.removesuffix(suffix)
    return op.name


def by_timm(op, image, magnitude, sign):
    """timm's operation at a given draw. It negates when `random.random()` is above a half."""
    if op.name == "GaussianBlurRand":
        with mock.patch("random.uniform", lambda low, high: low + (high - low) * (magnitude / 10)):
            return op.aug_fn(image, 1)
    with mock.patch("random.random", return_value=float(sign < 0)):
        arguments = op.level_fn(magnitude, op.hparams) if op.level_fn else ()
    return op.aug_fn(image, *arguments, **op.kwargs)


@pytest.mark.integration
@pytest.mark.parametrize("text", STRINGS)
@pytest.mark.usefixtures("quick_compilation")
def test_the_same_draw_gives_timms_bytes(text):
    policy, (transform, rows) = aajax.load_policy(text), timm_transform(text)
    if len(rows[0]) == 1:
        by_name = {our_name(op): [op] for (op,) in rows}
        rows = [by_name.pop(row[0][0]) for row in policy.sub_policies]
        assert not by_name
    ours = [[(name, p) for name, p, _ in row] for row in policy.sub_policies]
    assert ours == [[(our_name(op), op.prob) for op in row] for row in rows]
    images = varied_images(300, 23, 29)
    choices = jax.device_get(aajax.draw(policy, KEY, len(images)))

    def run(image, index, draws):
        for draw in draws:
            for place, op in enumerate(rows[choices.sub_policy[index, draw]]):
                if choices.fired[at := (index, draw, place)]:
                    m = (
                        op.magnitude
                        if choices.magnitude is None
                        else int(choices.magnitude[at]) / 20
                    )
                    image = by_timm(op, image, m, choices.sign[at])
        return image

    def expected(index):
        image, draws = Image.fromarray(images[index]), np.arange(policy.draws)
        if choices.mixing is None:
            return run(image, index, draws)
        chains = iter(np.split(draws, transform.width))
        with mock.patch(
            "numpy.random.choice", return_value=[lambda x: run(x, index, next(chains))]
        ):
            return transform._apply_basic(
                image, choices.mixing[index, :-1], choices.mixing[index, -1]
            )

    with pillow.x86_rounding():
        wanted = np.stack([expected(index) for index in range(len(images))])
        by_pillow = PillowTransform(policy).apply(list(map(Image.fromarray, images)), choices)
    # A source that is exactly between two pixels may go either way, by float64's last bit.
    assert (np.asarray(aajax.apply(images, policy, choices)) != wanted).any((1, 2, 3)).mean() < 0.02
    assert_array_equal(aajax.apply(images, policy, choices), by_pillow)


def timms_draws(text, count):
    """Returns the name and the magnitude of every operation that timm applies to each image."""
    (transform, rows), applied = timm_transform(text), []
    for op in (op for row in rows for op in row):
        scatter = random.random if op.name == "GaussianBlurRand" else lambda: 1
        op.level_fn = lambda magnitude, _, scatter=scatter: (magnitude * scatter(),)
        op.aug_fn = lambda x, m, op=op, **_: applied[-1].append((our_name(op), m)) or x
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    for _ in range(count):
        applied.append([])
        transform(Image.new("L", (1, 1)))
    return applied


def our_draws(text, count):
    policy = aajax.load_policy(text)
    choices = jax.device_get(aajax.draw(policy, KEY, count))
    bins = policy.magnitudes[choices.sub_policy] if choices.magnitude is None else choices.magnitude
    names = np.array(policy.operations)[policy.codes[choices.sub_policy]]
    each = zip(names, bins / 20, choices.fired, strict=True)
    return [list(zip(name[fired], m[fired], strict=True)) for name, m, fired in each]


def pillows_draws(text, count):
    transform = PillowTransform(aajax.load_policy(text))
    random.seed(1)
    drawn = [transform._module.draw() for _ in range(count)]
    chains = (getattr(each, "chains", [each]) for each in drawn)
    return [[(step.name, step.magnitude / 20) for row in rows for step in row] for rows in chains]


@pytest.mark.integration
@pytest.mark.parametrize("draws", [our_draws, pillows_draws])
@pytest.mark.parametrize("text", STRINGS)
@pytest.mark.usefixtures("quick_compilation")
def test_the_draws_have_timms_distribution(text, draws):
    samples = timms_draws(text, 4000), draws(text, 4000)
    features = [
        lambda images: map(len, images),
        lambda images: (name for steps in images for name, _ in steps[:1]),
        lambda images: (name for steps in images for name, _ in steps[1:2]),
        lambda images: (len({name for name, _ in steps}) for steps in images),
        lambda images: (round(round(20 * m) / 5) for steps in images for _, m in steps[:1]),
    ]
    for feature in features:
        counts = [Counter(feature(each)) for each in samples]
        table = [[each[key] for key in counts[0] | counts[1]] for each in counts]
        assert len(table[0]) < 2 or stats.chi2_contingency(table).pvalue > 1e-4


@pytest.mark.parametrize(
    "alpha", [0.05, pytest.param(1, marks=IN_CI), pytest.param(8, marks=IN_CI)]
)
@pytest.mark.usefixtures("quick_compilation")
def test_augmixs_weights_are_dirichlet_and_beta(alpha):
    policy = aajax.load_policy(f"augmix-w4-a{alpha}")
    draw = PillowTransform(policy)._module.draw
    random.seed(0)
    for mixing in (
        aajax.draw(policy, KEY, 5000).mixing,
        [[*each.weights, each.share] for each in (draw() for _ in range(5000))],
    ):
        mixing, edges = np.asarray(mixing), np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.99])
        assert np.allclose(mixing[:, :4].sum(axis=1), 1, atol=1e-5)
        for column, other in (0, 3 * alpha), (4, alpha):
            below = (mixing[:, column, None] < edges).mean(axis=0)
            assert np.abs(below - stats.beta(alpha, other).cdf(edges)).max() < 0.025


@pytest.mark.usefixtures("quick_compilation")
def test_augmix_on_floats_mixes_its_chains():
    sampling = aajax.Sampling(chains=2)
    policy = aajax.Policy.from_sub_policies([[("Invert", 0.5, 0)]], draws=2, sampling=sampling)
    images, choices = np.full((50, 2, 2, 1), 0.123, np.float32), aajax.draw(policy, KEY, 50)
    inverted = (choices.mixing[:, :2] * choices.fired[..., 0]).sum(axis=1) * choices.mixing[:, 2]
    result = aajax.apply(images, policy, choices)[:, 0, 0, 0]
    np.testing.assert_allclose(result, 0.123 + inverted * (1 - 2 * 0.123), atol=1e-6)
    with pytest.raises(ValueError, match=r"AugMix .* 'mask' cannot follow"):
        aajax.augment({"image": images, "mask": np.zeros((50, 2, 2), np.int32)}, policy, KEY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rand-m9-w0", "unknown part 'w0'"),
        ("rand-m9-inc", "unknown part 'inc'"),
        ("rand-m9-inc0", "some versions of timm read 'inc0' as 'inc1'"),
        ("rand-inc00-m9", "some versions of timm read 'inc0' as 'inc1'"),
        ("rand-m9-tfoo", "unknown part 'tfoo'"),
        ("rand-m9-", "unknown part ''"),
        ("v0-m9", "unknown part 'm9'"),
        ("augmix-n2", "unknown part 'n2'"),
        ("rand-m9.5", "'m9.5' needs a whole number"),
        ("rand-p2", "'p2' needs a number from 0 to 1"),
        ("rand-m9-m8", "'m' appears twice"),
        ("rand-n20-tweights", "without replacement"),
        ("augmix-w50", "50 chains of 3 operations are over"),
    ],
)
def test_a_wrong_part_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=message):
        aajax.load_policy(text)


PART = st.tuples(
    st.sampled_from(["m", "n", "p", "mstd", "mmax", "inc", "w", "d", "a", "b", "t3a", "tweights"]),
    st.integers(0, 12).map(str)
    | st.sampled_from(["", "0.5", "101", "1e999"])
    | st.text(max_size=3),
).map("".join)


@given(st.sampled_from(["rand", "augmix", "v0", "3a"]), st.lists(PART, max_size=3))
def test_any_string_is_refused_or_gives_a_policy_that_saves(tmp_path_factory, name, parts):
    policy = None
    with contextlib.suppress(InputError):
        policy = aajax.load_policy("-".join([name, *parts]))
    if policy is not None:
        policy.save(path := tmp_path_factory.getbasetemp() / "timm.json")
        assert aajax.load_policy(path) == policy


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["Rotate", ""]),
    lambda inner: st.lists(inner, max_size=2),
)


@given(
    st.dictionaries(st.sampled_from([*aajax.Sampling._fields, "other"]), JSON, max_size=2) | JSON
)
def test_any_sampling_in_a_file_is_refused_or_can_be_drawn(tmp_path_factory, sampling):
    fields = {
        "format": 2,
        "scale": "timm",
        "sub_policies": [[["Rotate", 1, 5]]],
        "sampling": sampling,
    }
    (path := tmp_path_factory.getbasetemp() / "sampling.json").write_text(json.dumps(fields))
    with contextlib.suppress(InputError):
        policy = aajax.load_policy(path)
        assert jax.eval_shape(lambda: aajax.draw(policy, KEY, 3)).fired.shape == (3, 1, 1)


def test_the_stored_file_of_format_2_opens():
    assert aajax.load_policy(FIXTURES / "format_2/augmix.json") == aajax.load_policy("augmix-m5-w4")


def test_a_users_file_wins_over_a_string_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "v0").mkdir()
    aajax.load_policy("svhn").save("v0/policy.json")
    assert aajax.load_policy("v0") == aajax.load_policy("svhn")
