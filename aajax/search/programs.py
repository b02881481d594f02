"""The programs that a search calls, with their argument shapes, for `forecast` to price."""

import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np

from aajax.distributed.forecast import Program, bytes_of, shapes_of
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search import ppo
from aajax.search.child_steps import ChildSteps
from aajax.search.config import BAYESIAN
from aajax.search.controller import Controller
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.finals import final_rounds
from aajax.search.plan import SearchPlan
from aajax.search.rewards import build_reward
from aajax.search.rounds import compilation_key
from aajax.search.space import SLOTS, SearchSpace
from aajax.search.strategies import Strategy
from aajax.search.trials import TrialLog
from aajax.train.programs import augmentation_program


def search_programs(plan: SearchPlan, strategy: Strategy) -> dict[str, Program]:
    reward, policy = build_reward(plan.config), plan.sample_policy
    trial_rounds = plan.rounds_for(plan.config.samples) if reward.child else 0
    trial_steps = plan.steps_for(reward.child or plan.config.child)
    is_proxy = reward.warm_start or trial_steps is not plan.steps

    # A policy for each round of full-length children.
    rounds = [policy] * (plan.rounds_for(2) * reward.warm_start + trial_rounds * (not is_proxy))
    if plan.config.strategy == BAYESIAN:
        rounds += [policy] * (plan.rounds_for(2) + round(final_rounds(plan.slots)))
    rounds += PolicyEvaluator(plan, TrialLog(), Progress()).verdict_rounds_left({"found": policy})
    programs = _child_programs(plan, plan.steps, policy, len(rounds))
    examples = {compilation_key(each): each for each in [policy, *rounds]}
    counts = Counter(map(compilation_key, rounds))
    for number, (key, example) in enumerate(examples.items()):
        step = _child_programs(plan, plan.steps, example, counts[key])["step"]
        programs[f"verdict step {number}" if number else "step"] = step
    if is_proxy:
        proxy = _child_programs(plan, trial_steps, policy, trial_rounds, reward.warm_start)
        programs |= {f"tuning {name}": each for name, each in proxy.items() if each.calls}
    return programs | (_controller_programs(plan) if isinstance(strategy, ppo.PPO) else {})


def _child_programs(
    plan: SearchPlan, steps: ChildSteps, policy: Policy, rounds: int, warm_start: bool = False
) -> dict[str, Program]:
    """What that many rounds run, with policies like this one."""
    data, train_step, packing, count = (
        plan.data,
        steps.train_step,
        steps.packing,
        len(steps.devices),
    )
    one, batch_size = train_step.state_shapes(plan.image_shape), train_step.optimizer.batch_size
    rows = jnp.zeros((packing.steps, batch_size), jnp.int32)
    of_a_child = one, jax.random.key(0), jax.tree.map(jnp.asarray, policy), jnp.uint32(0), rows
    state, key, policies, seed, rows = shapes_of(of_a_child, count, packing.children)
    batch = shapes_of(data.validation.images[0], count, steps.scoring_batch)
    held_out = bytes_of((data.validation, data.test))
    example = jax.tree.map(lambda array: array[0], data.train)
    examples = shapes_of(example, count, packing.children, batch_size)
    return {
        "step": Program(
            steps.advance,
            (shapes_of(data.train, count), state, key, policies, rows),
            calls=rounds * train_step.total_steps // packing.steps,
            trips=packing.steps,
            resident_bytes=held_out,
        ),
        "augmentation": augmentation_program(
            train_step.preprocessing, examples, policy, steps.devices
        ),
        "start": Program(steps.warm_start, (shapes_of(one.variables, count), seed), rounds)
        if warm_start or plan.weights
        else Program(steps.start, (None, seed), rounds),
        "validation": Program(
            steps.logits,
            (batch, state),
            calls=rounds * math.ceil(len(data.validation.labels) / steps.scoring_batch),
            resident_bytes=held_out + bytes_of(data.train),
        ),
    }


def _controller_programs(plan: SearchPlan) -> dict[str, Program]:
    """They count no calls, because their time is nothing beside a child's."""
    config, count = plan.config.controller, plan.config.samples_per_update
    controller = Controller(SearchSpace(plan.config.operations).options)
    sharding = jax.sharding.make_single_device_sharding(plan.cluster.local_devices[0])
    batch = ppo.pad_batch(np.zeros((count, SLOTS, 3), np.int32), np.zeros(count))
    params, *rest = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (*ppo.init_controller(controller, 0), batch),
    )
    return {
        "controller": Program(ppo.sample_decisions, (controller, params, 0), calls=0),
        "PPO update": Program(ppo.ppo_update, (controller, config, params, *rest), calls=0),
    }
