"""Computing a pretrained model's features: of training images in every view, and of others."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.splits.cuts import stratified_order
from aajax.distributed.devices import copy_to_each
from aajax.policy.table import Policy
from aajax.search.children.training import Children
from aajax.search.methods.features.views import View, Views
from aajax.search.trials import derive_seed

CHUNK = 16  # rows that are computed together
CROPS = 4  # of each image without a policy; the views all share the first
MAX_PASSES = 4  # over a small training set, each with new crops and draws
MAX_ROWS = 1024


class FeatureBank:
    """A row has one training image's features: in `CROPS` crops, and then in each view.

    Any first rows have the classes in proportion, so the work can stop at any time. A row depends
    only on the seed and its number.
    """

    def __init__(self, children: Children, views: Views) -> None:
        weights, cluster = children.setup.weights, children.setup.cluster
        assert weights
        self._train, self._seed = children.setup.data.train, children.config.seed
        self._devices = cluster.local_devices
        self._order = stratified_order(strata(self._train.labels))
        self._variables = copy_to_each(weights.variables, self._devices)
        model = weights.build(0, cluster.compute_dtype)
        preprocessing = children.train_step.preprocessing

        def policy_of(view: View, probability: float) -> Policy:
            rows = view.sub_policies(probability)
            return Policy.from_sub_policies(rows, views.scale, operations=views.operations)

        unchanged = [policy_of(views.each[0], 0.0)] * CROPS
        self._policies = unchanged + [policy_of(view, 1.0) for view in views.each]

        def prepare(images: jax.Array, policy: Policy, seed: jax.Array) -> jax.Array:
            return preprocessing.for_training(images, policy, jax.random.key(seed))

        def features(variables: Any, inputs: jax.Array) -> jax.Array:
            return jnp.asarray(model.apply(variables, inputs, train=False), jnp.float32)

        self._prepare = jax.pmap(prepare, devices=self._devices)
        self._standardize = jax.pmap(preprocessing.standardize, devices=self._devices)
        self._features = jax.pmap(features, devices=self._devices)

    @property
    def columns(self) -> int:
        return len(self._policies)

    @property
    def most_rows(self) -> int:
        return CHUNK * math.ceil(min(MAX_PASSES * len(self._order), MAX_ROWS) / CHUNK)

    def images_of(self, rows: int) -> np.ndarray:
        """The index of the training image in each of the first rows."""
        return self._order[np.arange(rows) % len(self._order)]

    def chunk(self, start: int, columns: Sequence[int]) -> np.ndarray:
        """These columns of the rows from `start` on, with the shape (CHUNK, columns, features)."""
        chosen = self._train.images[self.images_of(start + CHUNK)[start:]]
        images = copy_to_each(chosen, self._devices)
        seeds = [derive_seed(self._seed, f"crop {crop}", start) for crop in range(CROPS)]
        seeds += seeds[:1] * (self.columns - CROPS)
        work = self._on_devices([(self._policies[n], np.uint32(seeds[n])) for n in columns])
        inputs = (self._prepare(images, *part) for part in work)
        each = [np.asarray(self._features(self._variables, part)) for part in inputs]
        return np.concatenate(each)[: len(columns)].swapaxes(0, 1)

    def of_images(self, images: np.ndarray) -> np.ndarray:
        """The features of images as they are scored, with the shape (images, features)."""
        rows = np.arange(CHUNK * math.ceil(len(images) / CHUNK)) % len(images)
        work = self._on_devices(list(images[rows.reshape(-1, CHUNK)]))
        inputs = map(self._standardize, work)
        each = [np.asarray(self._features(self._variables, part)) for part in inputs]
        return np.concatenate(np.concatenate(each))[: len(images)]

    def _on_devices(self, items: Sequence[Any]) -> list[Any]:
        """The items stacked into groups, one item a device. The last group is filled up."""
        count = len(self._devices)
        filled = [*items, *[items[-1]] * (-len(items) % count)]
        groups = (filled[start : start + count] for start in range(0, len(filled), count))
        return [jax.tree.map(lambda *leaves: np.stack(leaves), *group) for group in groups]
