"""Learning from target photos: rounds of guessing their labels, and of training on the guesses.

The first round has the training images and the labeled target photos. Each later one begins with
new guesses by the model as it is then. Guesses are made on plain photos and learned under the
policy, as in Noisy Student (Xie et al. 2020) and FixMatch (Sohn et al. 2020).

Guesses often pile up on a few classes, rightly or wrongly. The model could then take the target's
look for a sign of those classes, and forget the others. So its loss allows for the guesses' shares.
"""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

from aajax.data.batches.balance import drawn_evenly, sampling_weights
from aajax.data.dataset import UNKNOWN, Split
from aajax.data.names import printable
from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.train.guessing import guess_labels
from aajax.train.optimizer import HEAD
from aajax.train.plan import TrainPlan
from aajax.train.step import OffsetExamples, Variables
from aajax.train.workdir import GUESSES, TrainWorkdir

# The share of the steps after which each round of guesses begins, and the share that it keeps.
_ROUNDS = {0.4: 0.5, 0.55: 0.7, 0.7: 0.85}
_ENOUGH_FOR_HALF = 30  # target photos. Fewer fill less than half of a batch
_LABELED_WEIGHT = 3  # times that of a guessed photo
_LEAST_SHARE = 1e-3  # added to each class's, so that its logarithm is finite
_LEAST_GUESSED = 1000  # a larger target is sampled anew in each round
_SHOWN = 8  # classes


@dataclass(frozen=True)
class _Guesses:
    """For the first step of each round, a class or `UNKNOWN` for each target photo."""

    format: Literal[1]
    rounds: dict[int, list[int]]


class SelfTraining:
    """The images of each round. The guesses are stored, so a run resumes in the middle of one."""

    def __init__(self, plan: TrainPlan, workdir: TrainWorkdir, progress: Progress) -> None:
        assert plan.target
        self._plan, self._workdir, self._progress = plan, workdir, progress
        self._photos, self._total = plan.target.photos, plan.train_step.total_steps
        rounds = _ROUNDS if plan.target.unlabeled else {}
        self._shares = {math.ceil(at * self._total): share for at, share in rounds.items()}

    def round_at(self, step: int) -> range:
        starts = 0, *self._shares, self._total
        return range(max(s for s in starts if s <= step), min(s for s in starts if s > step))

    def batches(self, step: int, variables: Variables) -> Generator[OffsetExamples, None, None]:
        """Returns the batches of this step's round, from that step on."""
        steps, classes = self.round_at(step), len(self._plan.inputs.class_names)
        source, target = self.images(step, variables)
        shares = np.bincount(target.labels, minlength=classes) / max(len(target), 1)
        offsets = np.array([np.zeros(classes), np.log(shares + _LEAST_SHARE)], np.float32)
        # The loader keeps only a label with each image, so that also marks the target's.
        images = source + replace(target, labels=target.labels + classes) if target else source

        def with_offsets() -> Generator[OffsetExamples, None, None]:
            with closing(self._plan.batches(images, steps.start, step, balance=False)) as batches:
                for pixels, marked in batches:
                    yield OffsetExamples(pixels, marked % classes, offsets[marked // classes])

        return with_offsets()

    def images(self, step: int, variables: Variables) -> tuple[Split, Split]:
        """Returns training images and target photos, one for each place in this step's round."""
        steps, config, train = self.round_at(step), self._plan.config, self._plan.dataset.train
        labels = self._labels(steps, step, variables) if steps.start else self._photos.labels
        photos = replace(self._photos, labels=np.array(labels, np.int32))
        used = np.flatnonzero(photos.labels != UNKNOWN)
        count = len(steps) * config.optimizer.batch_size
        of_target = round(count / 2 * min(len(used) / _ENOUGH_FOR_HALF, 1))

        random = np.random.RandomState([config.seed % 2**32, steps.start])
        weights = sampling_weights(train.labels) if config.balance else np.ones(len(train))
        drawn = train.take(drawn_evenly(weights, count - of_target, random))
        if not of_target:
            return drawn, photos.take([])
        weights = _class_weights(photos.labels[used], len(self._plan.inputs.class_names))
        weights[self._photos.labels[used] != UNKNOWN] *= _LABELED_WEIGHT
        return drawn, photos.take(used[drawn_evenly(weights, of_target, random)])

    @on_leader
    def _labels(self, steps: range, step: int, variables: Variables) -> Any:
        rounds = self._stored()
        if step == steps.start or steps.start not in rounds:
            if step != steps.start:
                lost = f"{self._workdir.path / GUESSES} is missing or damaged"
                self._progress.say(f"{lost}, so the target's labels are guessed again")
            rounds[steps.start] = self._guess(steps, variables).tolist()
            self._workdir.outputs.overwrite(GUESSES, msgspec.json.encode(_Guesses(1, rounds)))
        return rounds[steps.start]

    def _stored(self) -> dict[int, list[int]]:
        try:
            content = self._workdir.outputs.read_intact(GUESSES)
            rounds = msgspec.json.decode(content, type=_Guesses).rounds
        except (OSError, InputError, msgspec.DecodeError):
            return {}
        allowed = set(range(UNKNOWN, len(self._plan.inputs.class_names)))
        count = len(self._photos)
        return {
            at: each for at, each in rounds.items() if len(each) == count and allowed >= {*each}
        }

    def _guess(self, steps: range, variables: Variables) -> np.ndarray:
        config, classifier, labels = self._plan.config, self._plan.classifier, self._photos.labels
        order = np.random.RandomState([config.seed % 2**32, steps.stop]).permutation(len(labels))
        chosen = order[: max(len(steps) * config.optimizer.batch_size, _LEAST_GUESSED)]
        images = classifier.reader.read_split(self._photos.take(chosen))
        features = classifier.in_batches(self._features, jax.device_put(variables), images)
        head = variables["params"][HEAD]
        logits = features @ head["kernel"] + head["bias"]
        guessed = labels.copy()
        guessed[chosen] = guess_labels(features, logits, labels[chosen], self._shares[steps.start])
        self._announce(guessed[(labels == UNKNOWN) & (guessed != UNKNOWN)])
        return guessed

    def _announce(self, guesses: np.ndarray) -> None:
        names = self._plan.inputs.class_names
        counts = np.bincount(guesses, minlength=len(names))
        largest = np.argsort(-counts, kind="stable")[:_SHOWN]
        each = ", ".join(f"{counts[label]:,} {printable(names[label])}" for label in largest)
        more = ", ..." * (len(names) > _SHOWN)
        self._progress.say(f"Training on guesses for {len(guesses):,} target photos: {each}{more}")

    @cached_property
    def _features(self) -> Any:
        """Gives the mean over two views: usually a photo and its mirror image."""
        plan, classifier = self._plan, self._plan.classifier
        assert plan.weights
        model = plan.weights.build(0, plan.cluster.compute_dtype)

        def features(variables: Variables, images: jax.Array) -> jax.Array:
            plain = classifier.preprocessing.standardize(images)
            views = (view(plain) for view in classifier.known_views[:2])
            each = [model.apply(variables, inputs, train=False) for inputs in views]
            return jnp.asarray(each, jnp.float32).mean(axis=0)

        return jax.jit(features)


def images_to_guess(plan: TrainPlan, epochs: int) -> int:
    """Returns about how many views of target photos a run of that length passes to the model."""
    if not (plan.target and plan.target.unlabeled):
        return 0
    in_a_round = (1 - min(_ROUNDS)) / len(_ROUNDS) * epochs * len(plan.dataset.train)
    each = min(len(plan.target.photos), max(int(in_a_round), _LEAST_GUESSED))
    return len(_ROUNDS) * each * len(plan.classifier.known_views[:2])


def _class_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """A large class would crowd out the others, so all get the same weight.

    A very small class gets less, because it may be only mistakes about a class that is not there.
    """
    return 1 / np.maximum(np.bincount(labels)[labels], len(labels) / classes / 2)
