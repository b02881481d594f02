"""A search's settings made concrete for its data and cluster. It needs no workdir."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from aajax.cluster.compiling import Program
from aajax.cluster.devices import Cluster
from aajax.data.dataset import Split
from aajax.data.preprocessing import Preprocessing
from aajax.data.reduced import SearchData
from aajax.data.stream import channel_statistics
from aajax.models.registry import build_model
from aajax.search.child_programs import ChildPrograms
from aajax.search.config import SearchConfig
from aajax.search.packing import plan_packing
from aajax.search.ppo import controller_programs
from aajax.search.run import as_child_policy, updates_of
from aajax.search.space import SearchSpace
from aajax.search.verdict import ARMS
from aajax.train.step import Learner


class SearchPlan:
    """Refuses a child that cannot take the images.

    Attributes:
        cluster: the devices that get children.
        slots: how many children a round trains.
        utilisation: the share of all devices' time in an update that goes to its children.
    """

    def __init__(
        self, config: SearchConfig, data: SearchData, cluster: Cluster, children: int | None = None
    ) -> None:
        self.config, self.data = config, data
        self.cluster = cluster.at_most(config.samples_per_update)
        self.learner = learner = _child_learner(config, data, cluster)
        shape = data.train.images.shape[1:]
        flops, samples = _step_flops(learner, shape), config.samples_per_update
        self.packing = plan_packing(self.cluster, samples, flops, learner.total_steps, children)
        self.slots = self.packing.children * len(self.cluster.devices)
        on_offer = self._rounds(samples) * self.packing.children * len(cluster.devices)
        self.utilisation = samples / on_offer
        self.child_programs = ChildPrograms(
            learner, shape, self.packing, self.cluster.local_devices
        )

    @property
    def verdict_rounds(self) -> int:
        return self._rounds(len(ARMS) * self.config.verdict_seeds)

    def programs(self) -> dict[str, Program]:
        """Everything that the search would have its devices compute."""
        config, space = self.config, SearchSpace(self.config.operations)
        rounds = sum(self._rounds(len(update)) for update in updates_of(config))
        policy = as_child_policy(space.random(seed=0), config)
        children = self.child_programs.programs(self.data, policy, rounds + self.verdict_rounds)
        batch, device = config.samples_per_update, self.cluster.local_devices[0]
        return children | controller_programs(space, config.controller, batch, device)

    def _rounds(self, children: int) -> int:
        return math.ceil(children / self.slots)


def _child_learner(config: SearchConfig, data: SearchData, cluster: Cluster) -> Learner:
    mean, std = channel_statistics(Split.from_arrays(*data.train))
    count = len(data.train.labels)
    batch_size = min(config.child.batch_size, count)
    return Learner(
        build_model(config.child_arch, data.classes, cluster.compute_dtype),
        Preprocessing(mean, std, flip=config.flip, pad=config.pad, cutout=config.cutout),
        replace(config.child, batch_size=batch_size),
        steps_per_epoch=count // batch_size,
    )


def _step_flops(learner: Learner, image_shape: tuple[int, ...]) -> float:
    """Of the convolutions: a multiply and an add a weight and place, forwards and twice back."""
    images = jax.ShapeDtypeStruct((learner.optimisation.batch_size, *image_shape), jnp.float32)
    forward = jax.make_jaxpr(partial(learner.model.apply, train=False))
    equations = forward(learner.state_shapes(image_shape).variables, images).eqns
    return 6 * sum(
        math.prod(each.invars[1].aval.shape) * math.prod(each.outvars[0].aval.shape[:-1])
        for each in equations
        if each.primitive is jax.lax.conv_general_dilated_p
    )
