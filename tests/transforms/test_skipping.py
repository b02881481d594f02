"""A transform computes only the examples that drew it, and their results are the same for that."""

from dataclasses import dataclass, field

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax import transforms as T
from aajax.transforms.sometimes import Recoloring
from tests.compiling import quickly
from tests.transforms.samples import (
    EVERY,
    HEIGHT,
    KEY,
    WIDTH,
    annotated,
    assert_same,
    code_of,
    labeled,
    names,
    noise,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = noise((32, HEIGHT, WIDTH, 3))
PAIRING = T.policy(aajax.Policy.from_sub_policies([[("SamplePairing", 1.0, 9)]]))


@dataclass(frozen=True)
class Counting(Recoloring):
    calls: list = field(default_factory=list, compare=False)

    def _recolor(self, colors, value, pixels):
        self.calls.append(None)
        return ~colors


def test_a_kernel_runs_once_for_each_image_that_drew_it():
    first, second = Counting(1.0), Counting(0.5)
    recipe = T.choice(first, T.chain(T.flip(0), second), T.chain())
    with jax.disable_jit(), pytest.MonkeyPatch.context() as patch:  # so that loops run in Python
        patch.setattr(jax.lax, "platform_dependent", lambda *values, cpu, **_: cpu(*values))
        result = recipe(IMAGES, KEY)
    inverted = (result == ~IMAGES).all(axis=(1, 2, 3)).sum()
    assert 0 < len(first.calls) < len(first.calls) + len(second.calls) == inverted < 32


@pytest.mark.integration
def test_a_tpu_gets_the_same_from_the_large_images_that_it_collects():
    recipe = T.chain(T.choice(T.rot90(), T.noise(), T.grayscale()), T.mosaic(1, probability=0.5))
    batch = {"image": noise((12, 128, 128, 3)), "mask": noise((12, 128, 128), np.float32)}
    with code_of("tpu"), quickly(optimize=True):
        assert "while" in jax.jit(recipe).lower(batch, KEY).as_text()
        result = recipe(batch, KEY)
    assert_same(result, recipe(batch, KEY))


def test_more_parts_need_no_more_memory():
    def memory(count):
        recipe = jax.jit(T.choice(*(T.gamma(probability=1 - n / 99) for n in range(count))))
        return recipe.lower(images, KEY).compile().memory_analysis().temp_size_in_bytes

    images = np.zeros((64, 64, 64, 3), np.uint8)
    assert memory(5) < images.nbytes / 2


def reverse(batch, _):
    return batch | {"image": batch["image"][::-1]}


CHOICES = {
    "warps": ([EVERY["affine"], EVERY["policy"], T.chain(EVERY["rot90"], T.flip())], annotated),
    "crops": ([T.random_resized_crop((17, 15)), EVERY["letterbox"]], annotated),
    "mixing": ([T.chain(T.gamma(), EVERY["mixup"]), T.chain(T.blur(), PAIRING)], labeled),
    "own function": ([T.chain(T.gamma(), reverse), T.color_jitter()], labeled),
    "nested": ([T.choice(EVERY["affine"], EVERY["elastic"]), EVERY["perspective"]], annotated),
}


@pytest.mark.parametrize("name", names(CHOICES, always=["own function"]))
def test_an_example_gets_what_its_part_would_give_it_alone(name):
    parts, batch = CHOICES[name][0], CHOICES[name][1](IMAGES)
    result = jax.device_get(T.choice(*parts)(batch, KEY))
    alone = [
        jax.device_get(part(batch, jax.random.fold_in(KEY, n))) for n, part in enumerate(parts)
    ]
    marks = [lambda batch, _, n=n: jax.numpy.full_like(batch, n) for n in range(len(parts))]
    chosen = np.asarray(T.choice(*marks)(IMAGES, KEY))[:, 0, 0, 0]
    assert_array_equal(np.unique(chosen), range(len(parts)))
    for index, part in enumerate(chosen):
        own, expected = (
            {k: v[index] for k, v in x.items() if k != "label"} for x in (result, alone[part])
        )
        assert_same(own, expected)
