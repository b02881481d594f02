"""A search's settings made concrete for its data and cluster. It needs no workdir."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.data.dataset import Split
from aajax.data.reduced import SearchData
from aajax.data.stream import channel_statistics
from aajax.distributed.compiling import Program
from aajax.distributed.devices import Cluster
from aajax.models.registry import build_model
from aajax.policy.table import Policy
from aajax.search.arms import published_arms, verdict_arms
from aajax.search.bench import Arms
from aajax.search.child_programs import ChildPrograms
from aajax.search.children import Children
from aajax.search.config import SearchConfig
from aajax.search.packing import plan_packing
from aajax.search.ppo import controller_programs
from aajax.search.rounds import compilation_of, for_children, in_rounds
from aajax.search.run import updates_of
from aajax.search.selection import JOINED
from aajax.search.space import SUB_POLICIES, SearchSpace
from aajax.train.optimiser import Optimisation
from aajax.train.step import Learner
from aajax.transforms.preprocessing import Preprocessing


class SearchPlan:
    """Refuses a child that cannot take the images. `model` stands in for `config.child_arch`.

    Attributes:
        cluster: the devices that get children.
        full: the programs of a child that trains from scratch.
        rewarded: those of a child whose accuracy is a reward: the same, or a fine-tune.
        slots: how many children a round trains.
        utilisation: the share of all devices' time in an update that goes to its children.
        typical: a policy that compiles as those of the search do.
    """

    def __init__(
        self,
        config: SearchConfig,
        data: SearchData,
        cluster: Cluster,
        children: int | None = None,
        model: nn.Module | None = None,
    ) -> None:
        self.config, self.data, self._given = config, data, (cluster, children, model)
        self.cluster = cluster.at_most(config.samples_per_update)
        model = model or build_model(config.child_arch, data.classes, cluster.compute_dtype)
        self.learner = learner = _child_learner(model, config, data)
        shape, samples = data.train.images.shape[1:], config.samples_per_update
        self.step_flops = flops = _step_flops(learner, shape)

        def programs(optimisation: Optimisation) -> ChildPrograms:
            batch_size = learner.optimisation.batch_size
            own = replace(learner, optimisation=replace(optimisation, batch_size=batch_size))
            packing = plan_packing(self.cluster, samples, flops, own.total_steps, children)
            return ChildPrograms(own, shape, packing, self.cluster.local_devices)

        self.full = programs(config.child)
        self.rewarded = programs(config.rewarded) if config.fine_tune else self.full
        each = self.full.packing.children
        self.slots = each * len(self.cluster.devices)
        self.utilisation = samples / (self.rounds_for(samples) * each * len(cluster.devices))
        table = SearchSpace(config.operations).random(0, JOINED * SUB_POLICIES)
        self.typical = for_children(table, config)

    def for_config(self, config: SearchConfig) -> Self:
        return type(self)(config, self.data, *self._given)

    def children(self) -> Children:
        """Full ones. It puts the data on the devices."""
        return Children(self.full, self.data, self.cluster)

    def rounds_for(self, children: int) -> int:
        return math.ceil(children / self.slots)

    def search_rounds(self, numbers: range) -> int:
        return sum(self.rounds_for(len(update)) for update in updates_of(numbers, self.config))

    def rounds_of(self, arms: Arms) -> list[Policy]:
        """A policy of each round of full children that the arms take."""
        policies = [for_children(each, self.config) for arm in arms.values() for each in arm]
        return [policies[first] for first, *_ in in_rounds(policies, self.slots)]

    def verdict_rounds(self, candidates: dict[str, Policy] | None = None) -> list[Policy]:
        """Which published policy will win is not known, so they are counted for one of them."""
        if not self.config.verdict_seeds:
            return []
        arms = verdict_arms(self.config, "cifar10", candidates or {"found": self.typical})
        return self.rounds_of(published_arms()) + self.rounds_of(arms)

    def programs(self) -> dict[str, Program]:
        """Everything that the search would have its devices compute."""
        config, data = self.config, self.data
        searching = self.search_rounds(range(config.samples))
        rounds = [self.typical] * (self.rounds_for(2) if config.fine_tune else searching)
        rounds += self.verdict_rounds()
        programs = self.full.programs(data, self.typical, len(rounds))
        kinds = list(map(compilation_of, rounds))
        for number, kind in enumerate(dict.fromkeys(kinds)):
            step = self.full.programs(data, rounds[kinds.index(kind)], kinds.count(kind))["step"]
            programs[f"verdict step {number}" if number else "step"] = step
        if config.fine_tune:
            tuning = self.rewarded.programs(data, self.typical, searching, inherits=True)
            programs |= {f"tuning {name}": each for name, each in tuning.items() if each.calls}
        if config.strategy == "ppo":
            space, device = SearchSpace(config.operations), self.cluster.local_devices[0]
            batch = config.samples_per_update
            programs |= controller_programs(space, config.controller, batch, device)
        return programs


def _child_learner(model: nn.Module, config: SearchConfig, data: SearchData) -> Learner:
    mean, std = channel_statistics(Split.from_arrays(*data.train))
    count = len(data.train.labels)
    batch_size = min(config.child.batch_size, count)
    return Learner(
        model,
        Preprocessing(mean, std, flip=config.flip, pad=config.pad, cutout=config.cutout),
        replace(config.child, batch_size=batch_size),
        steps_per_epoch=count // batch_size,
    )


def _step_flops(learner: Learner, image_shape: tuple[int, ...]) -> float:
    """Of the convolutions: a multiply and an add a weight and place, forwards and twice back."""
    images = jax.ShapeDtypeStruct((learner.optimisation.batch_size, *image_shape), jnp.float32)
    forward = jax.make_jaxpr(partial(learner.model.apply, train=False))
    equations = forward(learner.state_shapes(image_shape).variables, images).eqns
    flops = 6 * sum(
        math.prod(each.invars[1].aval.shape) * math.prod(each.outvars[0].aval.shape[:-1])
        for each in equations
        if each.primitive is jax.lax.conv_general_dilated_p
    )
    return max(flops, 1)  # a user's model may have none
