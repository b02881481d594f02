"""Counting right answers, so that every example counts once however the batches fall."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.train.step import Variables
from aajax.transforms.preprocessing import Preprocessing


class Hits(NamedTuple):
    """Numbers of examples, which add up over batches and devices."""

    examples: jax.Array
    top1: jax.Array
    top5: jax.Array
    not_finite: jax.Array


def count_hits(logits: jax.Array, labels: jax.Array) -> Hits:
    """A label of -1 is padding. Ties go to the lower class, as in argmax."""
    real, finite = labels >= 0, jnp.isfinite(logits).all(axis=-1)
    classes, label = jnp.arange(logits.shape[-1])[None], labels[:, None]
    own = jnp.where(classes == label, logits, 0).sum(axis=-1, keepdims=True)
    rank = jnp.sum((logits > own) | ((logits == own) & (classes < label)), axis=-1)
    counted = (True, finite & (rank < 1), finite & (rank < 5), ~finite)
    return Hits(*(jnp.sum(real & each) for each in counted))


def logits_of(
    model: nn.Module, preprocessing: Preprocessing, variables: Variables, images: jax.Array
) -> jax.Array:
    return jnp.asarray(model.apply(variables, preprocessing.standardise(images), train=False))
