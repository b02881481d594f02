"""A recipe made concrete for a dataset and a cluster. It needs no workdir, and runs nothing."""

import hashlib
import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from aajax.data.dataset import Dataset, Split
from aajax.data.splits import hold_out
from aajax.data.stream import channel_statistics
from aajax.distributed.compiling import Program
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.load import load_policy
from aajax.policy.table import Policy
from aajax.train.classifier import Classifier
from aajax.train.data_parallel import DataParallelStep, Layout, plan_layout
from aajax.train.recipes import FINE_GRAINED, Recipe
from aajax.train.step import Learner
from aajax.train.trained import classifier_from

MAX_EVALUATIONS = 20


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


@dataclass(frozen=True, eq=False)
class Training:
    """`inputs` is the section of config.json that says what the model takes and gives."""

    recipe: Recipe
    dataset: Dataset
    policy: Policy | None
    inputs: dict[str, Any]
    layout: Layout
    cluster: Cluster

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset, cluster: Cluster) -> Self:
        """Refuses what cannot work."""
        batch_size = recipe.optimisation.batch_size
        if batch_size > len(dataset.train):
            raise InputError(
                f"a batch of {batch_size:,} is more than the {len(dataset.train):,} training "
                "images; lower --batch-size"
            )
        policy = None if recipe.policy.lower() == "none" else load_policy(recipe.policy)
        layout = plan_layout(batch_size, recipe.group_size, cluster, recipe.micro_batch)
        inputs = _inputs(recipe, dataset)
        training = cls(recipe, dataset, policy, inputs, layout, cluster.at_most(layout.devices))
        training.learner.state_shapes(training.classifier.image_shape)
        return training

    @property
    def settings(self) -> dict[str, Any]:
        """What a policy does counts, not where its file is."""
        return asdict(self.recipe) | {"policy": _digest(self.policy)}

    @cached_property
    def classifier(self) -> Classifier:
        return classifier_from(self.settings, self.inputs, self.cluster)

    @cached_property
    def learner(self) -> Learner:
        classifier, optimisation = self.classifier, self.recipe.optimisation
        steps_per_epoch = len(self.dataset.train) // optimisation.batch_size
        return Learner(classifier.model, classifier.preprocessing, optimisation, steps_per_epoch)

    @cached_property
    def step(self) -> DataParallelStep:
        shape, seed = self.classifier.image_shape, self.recipe.seed
        return DataParallelStep(self.learner, shape, self.policy, seed, self.layout, self.cluster)

    def scored_at(self, step: int) -> dict[str, Split]:
        """The first held-out split now and then, and all of them at the end."""
        epochs = math.ceil(self.recipe.optimisation.epochs / MAX_EVALUATIONS)
        splits = [item for item in self.dataset.splits.items() if item[0] != "train"]
        if step == self.learner.total_steps:
            return dict(splits)
        return dict(splits[:1]) if step % (epochs * self.learner.steps_per_epoch) == 0 else {}

    def programs(self) -> dict[str, Program]:
        """Everything that the run would have its devices compute."""
        learner, programs = self.learner, self.step.programs()
        weights = learner.state_shapes(self.classifier.image_shape).evaluated
        ends = range(learner.total_steps, 0, -learner.steps_per_epoch)
        for name, split in self.scored_at(learner.total_steps).items():
            times = sum(name in self.scored_at(step) for step in ends)
            programs[name] = self.classifier.program(weights, split, self.cluster, times)
        return programs


def _inputs(recipe: Recipe, dataset: Dataset) -> dict[str, Any]:
    size = (recipe.image_size,) * 2 if recipe.image_size else dataset.image_shape
    if size is None or (recipe.crop != "none" and not recipe.image_size):
        raise InputError("this preprocessing needs an --image-size")
    given = recipe.statistics
    if not given or len(given[0]) != dataset.channels:
        given = channel_statistics(dataset.train)
    mean, std = given
    shape = *size, dataset.channels
    return {"image_shape": shape, "mean": mean, "std": std, "class_names": dataset.class_names}


def _digest(policy: Policy | None) -> str:
    if policy is None:
        return "none"
    meaning = policy.scale, policy.bins, policy.draws, policy.sub_policies
    return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]
