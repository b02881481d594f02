"""Which run a search's options lead to. Nothing is trained."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.search.run import open_search
from aajax.search.verdict.comparison import CompareOptions, open_comparison
from aajax.train.weights import Weights
from tests.cli.commands import contents
from tests.models.tiny_pretrained import write_tiny_resnet
from tests.released import FORMAT_2, FORMAT_2_COMMANDS, copy_everything
from tests.search.pretend import options_from
from tests.stripes import save_stripes, stripes

BAYESIAN, PPO = (FORMAT_2_COMMANDS[name][1:] for name in ("bayesian", "ppo"))


@pytest.fixture(autouse=True)
def _among_stored_runs(tmp_path, monkeypatch):
    copy_everything(tmp_path, FORMAT_2)
    monkeypatch.chdir(tmp_path)


def opened(*flags, devices=4):
    return open_search(options_from(*flags), Cluster.found().at_most(devices), Progress())


def test_opening_writes_nothing():
    before = contents(Path())
    assert opened(*BAYESIAN, "--samples=20").stored
    assert not opened(*BAYESIAN, "--flip").stored
    assert contents(Path()) == before


@pytest.mark.parametrize("flag", ["--samples=8", "--samples=99", "--verdict-seeds=0", "--seed=0"])
def test_a_run_is_found_under_any_name_if_only_free_settings_differ(flag):
    Path("runs/bayesian").rename("runs/renamed")
    assert opened(*BAYESIAN, flag).workdir.path == Path("runs/renamed")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--child-epochs=31", "child.epochs was 30 and is now 31"),
        ("--flip", "flip was False and is now True"),
        ("--strategy=random", "strategy was bayesian and is now random"),
        ("--reward=fine_tune", "reward was smooth_accuracy and is now fine_tune"),
        ("--exclude=FlipX", "moves was"),
    ],
)
def test_another_choice_starts_a_new_run_or_is_refused_by_name(flag, message):
    new = opened(*BAYESIAN, flag)
    assert (new.stored, new.workdir.path.exists()) == (None, False)
    assert new.workdir.path == opened(*BAYESIAN, flag).workdir.path
    with pytest.raises(InputError, match=message):
        opened(*BAYESIAN, flag, "--workdir=runs/bayesian")


def test_fewer_samples_than_are_finished_are_refused():
    with pytest.raises(InputError, match="samples was 8 and is now 7"):
        opened(*BAYESIAN, "--samples=7")
    assert opened(*BAYESIAN, "--samples=4", "--workdir=unfinished/bayesian").stored


def test_other_data_under_the_same_name_is_refused():
    shutil.move("runs/bayesian", "runs/search-stripes-quick-seed0-mine")
    save_stripes("stripes.npz", seed=1)
    with pytest.raises(InputError, match="the data has changed"):
        opened(*BAYESIAN)


def test_a_strategy_that_was_chosen_is_kept_only_in_a_folder_that_is_named():
    default = [flag for flag in PPO if flag != "--strategy=ppo"]
    assert opened(*default).record.settings.method == "bayesian"
    assert opened(*default, "--workdir=runs/ppo").record.settings.method == "ppo"


def test_a_new_search_takes_a_budget_or_samples():
    with pytest.raises(InputError, match="give only one"):
        opened("--dataset=stripes.npz", "--budget=1m", "--samples=8")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "bayesian bayesian smooth_accuracy"),
        ("--reward=accuracy", "ppo ppo accuracy"),
        ("--strategy=bayesian --reward=accuracy", "bayesian bayesian accuracy"),
        ("--strategy=evolution", "ppo evolution fine_tune"),
        ("--preset=paper", "ppo ppo accuracy"),
        ("--weights=data/tiny_resnet", "direct direct features"),
        ("--weights=data/tiny_resnet --strategy=ppo", "features ppo features"),
        ("--weights=data/tiny_resnet --samples=8", "features ppo features"),
        ("--weights=data/tiny_resnet --strategy=random", "features random features"),
        ("--weights=data/tiny_resnet --reward=accuracy", "ppo ppo accuracy"),
        ("--weights=data/tiny_resnet --preset=paper", "ppo ppo accuracy"),
        ("--weights=data/tiny_resnet --strategy=bayesian", "bayesian bayesian smooth_accuracy"),
    ],
)
def test_the_options_choose_the_method(flags, expected):
    config = opened("--dataset=stripes.npz", *flags.split()).record.settings
    assert [config.method, config.strategy, config.reward] == expected.split()


def test_the_bayesian_search_refuses_a_reward_without_full_children():
    with pytest.raises(InputError, match="needs `reward` to be smooth_accuracy or accuracy"):
        opened("--dataset=stripes.npz", "--strategy=bayesian", "--reward=fine_tune")


def test_so_many_samples_give_the_same_settings_on_any_number_of_cores(tmp_path, monkeypatch):
    config = (weights := write_tiny_resnet(tmp_path / "large")) / "config.json"
    config.write_text(config.read_text().replace("32, 32]", "256, 256]"))
    options = options_from("--dataset=data/colors.npz", f"--weights={weights}", "--train-size=2")
    # As costly as a ResNet-18, so that a CPU needs smaller images.
    monkeypatch.setattr(Weights, "flops", lambda _, size: 4e9 * (size / 224) ** 2)
    monkeypatch.setattr(Weights, "_head_rate", lambda *_: 0.01)

    def settings(devices, **length):
        cluster = Cluster.found().at_most(devices)
        return open_search(replace(options, **length), cluster, Progress()).record.settings

    assert settings(1, samples=8) == settings(2, samples=8) == settings(4, samples=8)
    assert settings(1, budget="10m").image_size < settings(2, samples=8).image_size < 256


def test_without_a_verdict_all_images_are_used_and_a_later_verdict_is_refused(world):
    np.savez("photos.npz", images=stripes(160).images, labels=stripes(160).labels)
    flags = "--dataset=photos.npz", "--samples=4", "--strategy=random"

    def sizes(*more):
        data = opened(*flags, *more).setup.data
        return [len(split.labels) for split in (data.train, data.validation, data.test)]

    assert sizes() == [96, 32, 32]
    assert sizes("--verdict-seeds=0") == [128, 32, 0]
    assert sizes("--verdict-seeds=0", "--train-size=96") == [96, 32, 32]
    workdir = world.command(*flags, "--verdict-seeds=0").workdir
    assert opened(*flags).workdir.path != workdir
    with pytest.raises(InputError, match="none is left for a verdict"):
        opened(*flags, f"--workdir={workdir}")


def test_a_search_that_cut_test_images_resumes_without_a_verdict(world):
    np.savez("photos.npz", images=stripes(160).images, labels=stripes(160).labels)
    flags = "--dataset=photos.npz", "--samples=4", "--strategy=random"
    workdir = world.command(*flags, "--verdict-seeds=1").workdir
    assert opened(*flags, "--verdict-seeds=0").workdir.path == workdir


def test_a_comparison_never_tests_on_the_images_that_chose_a_policy(world):
    np.savez("photos.npz", images=stripes(160).images, labels=stripes(160).labels)
    flags = "--dataset=photos.npz", "--samples=4", "--strategy=random", "--verdict-seeds=0"
    options = CompareOptions([world.command(*flags).workdir], "photos.npz")
    test = open_comparison(options, {}, Cluster.found(), Progress()).setup.setup.data.test
    chose = {image.tobytes() for image in opened(*flags).setup.data.validation.images}
    assert (len(chose), len(test.labels)) == (32, 32)
    assert not chose & {image.tobytes() for image in test.images}


def test_a_call_that_differs_from_what_a_budget_gave_is_another_run(world):
    def interrupt(policy):
        if world.trained:
            raise KeyboardInterrupt
        return 0.5

    world.score, flags = interrupt, ("--dataset=stripes.npz", "--budget=20s", "--seed=7")
    with pytest.raises(KeyboardInterrupt):
        world.command(*flags)
    stored = opened(*flags)
    epochs, named = stored.record.config.child.epochs, f"--workdir={stored.workdir.path}"
    assert epochs < 1600
    assert opened(*flags, f"--child-epochs={epochs}").stored
    assert not opened(*flags, "--child-epochs=1600").stored
    with pytest.raises(InputError, match=f"changed child.epochs to {epochs}"):
        opened(*flags, "--child-epochs=1600", named)
    assert not opened(*flags, "--budget=2h").stored
    assert opened(*flags, "--budget=2h", named).record.config.budget == 7200


def test_a_reward_that_was_chosen_does_not_replace_the_default_search(world):
    flags = "--dataset=data/colors.npz", "--weights=data/tiny_resnet", "--samples=2"
    world.command(*flags, "--reward=accuracy", "--verdict-seeds=0")
    assert opened(*flags).record.settings.method == "features"
