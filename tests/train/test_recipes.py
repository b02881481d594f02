"""The docs' commands for the paper's results, and the settings that they resolve to."""

import argparse
import re
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest

from aajax.cli.train import add_train_flags
from aajax.data.dataset import Dataset, Split
from aajax.data.load import NAMES
from aajax.runs.migration import from_format_1
from aajax.train.options import TrainOptions
from aajax.train.plan import splits_for_training
from aajax.train.recipes import training_request
from tests.cli.commands import ROOT


def request_for(text, image_shape=(32, 32), count=10_000, rare=0.5):
    parser = argparse.ArgumentParser()
    add_train_flags(parser)
    flags = parser.parse_args(text.split())
    train = Split.of(None, np.arange(count) < rare * count)
    dataset = SimpleNamespace(bands=None, name=flags.data, image_shape=image_shape, train=train)
    return training_request(TrainOptions(**vars(flags)), dataset)


def resolve(text, **data):
    return request_for(text, **data).config


@pytest.mark.parametrize("flag", ["--cutout=0", "--no-flip", "--arch=wrn-16-4", "--batch-size=64"])
def test_a_released_variant_of_a_recipe_is_not_taken_for_the_recipe(flag):
    variant = resolve(f"--dataset=cifar10 {flag}")
    chosen = from_format_1({"command": "train", "settings": asdict(variant)})["chosen"]
    assert request_for("--dataset=cifar10").conflicts(variant, chosen)
    assert not request_for(f"--dataset=cifar10 {flag}").conflicts(variant, chosen)


def test_every_cell_of_tables_1_to_6_has_a_command_of_its_own():
    page = (ROOT / "docs/recipes.md").read_text()
    commands = re.findall(r"^\|.*`(--dataset=[^`]*)`", page, re.MULTILINE)
    assert len(commands) == 18 + 9 + 6 + 12 + 9 + 10
    datasets = [re.match(r"--dataset=(\w+)", command)[1] for command in commands]
    assert set(datasets) <= set(NAMES)
    assert len(set(zip(datasets, map(resolve, commands), strict=True))) == len(commands)


@pytest.mark.parametrize(
    ("dataset", "arch", "expected"),
    [
        ("cifar10", "wrn-28-10", (0.1, 5e-4, 128, 200, "cifar10", True, 16)),
        ("cifar100", "shake-shake-96", (0.01, 1e-3, 128, 1800, "cifar10", True, 16)),
        ("cifar10", "pyramidnet-272", (0.05, 5e-5, 64, 1800, "cifar10", True, 16)),
        ("cifar10", "amoebanet-b-6-128", (0.025, 5e-4, 32, 600, "cifar10", True, 16)),
        ("reduced_cifar10", "shake-shake-96", (0.025, 2.5e-3, 128, 1800, "cifar10", True, 16)),
        ("svhn", "shake-shake-96", (0.01, 1.5e-4, 128, 160, "svhn", False, 20)),
        ("reduced_svhn", "wrn-28-10", (0.05, 1e-2, 128, 160, "svhn", False, 0)),
        ("imagenet", "resnet200", (1.6, 1e-4, 4096, 270, "imagenet", True, 0)),
    ],
)
def test_published_settings(dataset, arch, expected):
    recipe = resolve(f"--dataset={dataset} --arch={arch}")
    o = recipe.optimizer
    assert (o.learning_rate, o.weight_decay, o.batch_size, o.epochs) == expected[:4]
    assert (recipe.policy, recipe.flip, recipe.cutout) == expected[4:]


def test_table_5_has_two_kinds_of_preprocessing_and_table_6_large_images():
    inception, plain = (
        resolve("--dataset=imagenet"),
        resolve("--dataset=imagenet --preprocessing=resnet"),
    )
    assert (inception.crop, inception.color_jitter) == ("inception", True)
    assert (plain.crop, plain.color_jitter) == ("resnet", False)
    cars = resolve("--dataset=cars")
    assert (cars.arch, cars.image_size, cars.optimizer.epochs) == ("inception-v4", 448, 1000)


def test_own_data_goes_by_its_images_and_is_not_flipped():
    small, large = resolve("--dataset=mine", count=51), resolve("--dataset=mine", image_shape=None)
    assert (small.image_size, small.optimizer.batch_size, small.group_size) == (None, 16, 16)
    assert (large.arch, large.image_size, large.crop) == ("resnet50", 224, "inception")
    assert not small.flip
    assert not large.flip


@pytest.mark.parametrize(
    ("flags", "rare", "expected"),
    [
        ("--dataset=mine", 0.3, True),
        ("--dataset=mine", 0.4, False),
        ("--dataset=mine --no-balance", 0.3, False),
        ("--dataset=mine --balance", 0.4, True),
        ("--dataset=svhn", 0.1, False),
    ],
)
def test_only_your_own_uneven_classes_are_balanced_by_default(flags, rare, expected):
    request = request_for(flags, rare=rare)
    assert (request.config.balance, "balance" in request.chosen) == (expected, "balance" in flags)


def test_the_smaller_batch_of_small_data_holds_the_group_size_that_was_given():
    config = resolve("--dataset=mine --group-size=32", count=100)
    assert (config.optimizer.batch_size, config.group_size) == (32, 32)


def test_own_data_may_take_a_recipe_of_the_paper():
    assert resolve("--dataset=mine --recipe=imagenet") == resolve("--dataset=imagenet")


@pytest.mark.parametrize(("batch", "group"), [(256, 32), (257, 257), (262, 131), (2, 2)])
def test_an_awkward_batch_gets_larger_groups_not_tiny_ones(batch, group):
    assert resolve(f"--dataset=imagenet --batch-size={batch}").group_size == group


def test_the_rate_follows_the_batch_unless_it_is_given():
    assert resolve("--dataset=imagenet --batch-size=256").optimizer.learning_rate == 0.1
    assert (
        resolve("--dataset=imagenet --batch-size=256 --learning-rate=1").optimizer.learning_rate
        == 1
    )


@pytest.mark.parametrize(
    ("name", "given", "with_validation", "expected"),
    [
        ("mine", ["train"], False, {"train": 40, "validation": 10}),
        ("mine", ["train", "validation"], False, {"train": 50, "validation": 50}),
        ("cifar10", ["train", "test"], False, {"train": 50, "test": 50}),
        ("pets", ["train", "test"], False, {"train": 40, "validation": 10, "test": 50}),
        ("pets", ["train", "test"], True, {"train": 50, "test": 50}),
        ("flowers102", ["train", "validation", "test"], True, {"train": 100, "test": 50}),
        ("mine", ["train", "validation"], True, {"train": 100}),
    ],
)
def test_splits(name, given, with_validation, expected):
    images = np.arange(150, dtype=np.uint8).reshape(3, 50, 1, 1, 1)
    splits = {
        n: Split.from_arrays(x, np.arange(50) % 2) for n, x in zip(given, images, strict=False)
    }
    dataset = Dataset.of(name, "ab", 1, (1, 1), splits)
    splits = splits_for_training(dataset, with_validation).splits
    assert {name: len(split) for name, split in splits.items()} == expected
