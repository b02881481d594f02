"""From a recipe and a dataset to a trainer in its workdir, refusing what cannot work first."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from aajax.data.dataset import Dataset
from aajax.data.splits import hold_out
from aajax.data.stream import channel_statistics, fingerprint
from aajax.errors import InputError
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.table import Policy
from aajax.train.loop import Trainer, learner_for
from aajax.train.recipes import FINE_GRAINED, Recipe
from aajax.train.trained import classifier_from
from aajax.train.workdir import default_workdir, open_workdir, read_config


class Prepared(NamedTuple):
    trainer: Trainer
    workdir: Path
    warnings: list[str]


def splits_for_training(dataset: Dataset, with_validation: bool) -> Dataset:
    """Validation images are cut only where there is nothing else to score, or a rate to tune."""
    if not with_validation:
        tuned = dataset.name in FINE_GRAINED
        return hold_out(dataset, ["validation"] if tuned or not dataset.test else [])
    if not dataset.test:
        raise InputError(f"--with-validation would leave {dataset.name} with no images to score")
    dataset = hold_out(dataset, [])
    train = dataset.train + dataset.validation if dataset.validation else dataset.train
    return replace(dataset, train=train, validation=None)


def prepare_training(recipe: Recipe, dataset: Dataset, workdir: Path | None) -> Prepared:
    batch_size = recipe.optimisation.batch_size
    if batch_size > len(dataset.train):
        raise InputError(
            f"a batch of {batch_size:,} is more than the {len(dataset.train):,} training images; "
            "lower --batch-size"
        )
    policy = None if recipe.policy.lower() == "none" else load_policy(recipe.policy)
    # What a policy does counts, not where its file is.
    settings = asdict(recipe) | {"policy": _digest(policy)}
    inputs = _inputs(recipe, dataset)
    classifier = classifier_from(settings, inputs)
    learner_for(recipe, dataset, classifier).check_fits(classifier.image_shape)

    may_rise = ["optimisation.epochs"] if recipe.extendable else []
    may_change = ["micro_batch"]
    kind = recipe.policy.lower() if recipe.policy.lower() in ("none", *POLICY_NAMES) else "own"
    name = f"train-{dataset.name}-{recipe.arch}-{kind}-seed{recipe.seed}"
    workdir = workdir or default_workdir(name, settings, may_rise + may_change)
    if not (workdir / "config.json").exists():
        # Mending a held-out file changes the data, so one found late would cost the whole run.
        for split in filter(None, (dataset.validation, dataset.test)):
            split.store.check(split.rows)
    warnings = open_workdir(
        workdir,
        "train",
        settings,
        fingerprint(dataset),
        inputs=inputs,
        may_rise=may_rise,
        may_change=may_change,
    )
    if policy is not None:
        policy.save(workdir / "policy.json")
    # A resumed run keeps the statistics it began with, which another JPEG decoder could shift.
    classifier = classifier_from(settings, read_config(workdir, "train")["inputs"])
    return Prepared(Trainer(recipe, dataset, classifier, policy, workdir), workdir, warnings)


def _inputs(recipe: Recipe, dataset: Dataset) -> dict[str, Any]:
    size = (recipe.image_size,) * 2 if recipe.image_size else dataset.image_shape
    if size is None or (recipe.crop != "none" and not recipe.image_size):
        raise InputError("this preprocessing needs an --image-size")
    mean, std = recipe.statistics or channel_statistics(dataset.train)
    shape = *size, dataset.channels
    return {"image_shape": shape, "mean": mean, "std": std, "class_names": dataset.class_names}


def _digest(policy: Policy | None) -> str:
    if policy is None:
        return "none"
    meaning = policy.scale, policy.bins, policy.draws, policy.sub_policies
    return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]
