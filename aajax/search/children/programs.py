"""The programs that a search calls, with their argument shapes, for `forecast` to price."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from aajax.distributed.forecast import Program, bytes_of, shapes_of
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.children.rounds import compilation_key, pad_policy
from aajax.search.children.training import Children
from aajax.search.methods.method import Method
from aajax.search.trials import TrialLog
from aajax.search.verdict.judge import Judge
from aajax.train.programs import augmentation_program


def search_programs(method: Method[Any, Any]) -> dict[str, Program]:
    children, cost, config = method.children, method.cost(), method.config
    policy = pad_policy(children.sample_policy, config)
    trials = children.rounds_for(config.samples) if cost.trial else 0
    is_full = not cost.starts_warm and cost.trial in (None, config.child)

    # A policy for each round of full-length children.
    rounds = [policy] * (cost.first_rounds + trials * is_full + round(cost.last_rounds))
    verdict = Judge(children, TrialLog(), Progress()).rounds_left({"found": children.sample_policy})
    rounds += [pad_policy(each, config) for each in verdict]
    programs = child_programs(children, policy, len(rounds))
    examples = {compilation_key(each): each for each in [policy, *rounds]}
    counts = Counter(map(compilation_key, rounds))
    for number, (key, example) in enumerate(examples.items()):
        step = child_programs(children, example, counts[key])["step"]
        programs[f"verdict step {number}" if number else "step"] = step
    if cost.trial and not is_full:
        short = replace(children, config=replace(config, child=cost.trial))
        own = child_programs(short, policy, trials, cost.starts_warm)
        programs |= {f"tuning {name}": each for name, each in own.items() if each.calls}
    return programs | method.programs()


def child_programs(
    children: Children, policy: Policy, rounds: int, starts_warm: bool = False
) -> dict[str, Program]:
    """Returns what that many rounds run, with padded policies like this one."""
    setup, steps, scoring_batch = children.setup, children.steps, children.placed.scoring_batch
    data, train_step, packing, count = (
        setup.data,
        steps.train_step,
        steps.packing,
        len(steps.devices),
    )
    one, batch_size = train_step.state_shapes(setup.image_shape), train_step.optimizer.batch_size
    rows = jnp.zeros((packing.steps, batch_size), jnp.int32)
    of_a_child = one, jax.random.key(0), jax.tree.map(jnp.asarray, policy), jnp.uint32(0), rows
    state, key, policies, seed, rows = shapes_of(of_a_child, count, packing.children)
    batch = shapes_of(data.validation.images[0], count, scoring_batch)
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
        if starts_warm or setup.weights
        else Program(steps.start, (None, seed), rounds),
        "validation": Program(
            steps.logits,
            (batch, state),
            calls=rounds * math.ceil(len(data.validation.labels) / scoring_batch),
            resident_bytes=held_out + bytes_of(data.train),
        ),
    }
