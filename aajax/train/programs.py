"""The programs that a training run calls, with their argument shapes, for `forecast` to price."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.data.dataset import Examples
from aajax.distributed.forecast import Program, bytes_of, shapes_of
from aajax.ops.shared_passes import loop_trips
from aajax.policy.table import Policy
from aajax.train.config import ModelInputs
from aajax.train.plan import TrainPlan
from aajax.train.step import StepOutput
from aajax.transforms.preprocessing import Preprocessing


def train_programs(plan: TrainPlan) -> dict[str, Program]:
    step, layout, image_shape = plan.parallel_step, plan.layout, plan.inputs.image_shape
    state, steps = plan.train_step.state_shapes(image_shape), plan.train_step.total_steps
    parts, shape = layout.accumulation_steps, (layout.devices, layout.groups, layout.group_size)
    loss: Any = jax.ShapeDtypeStruct((), jnp.float32)
    batch_stats = {} if plan.weights else state.variables["batch_stats"]
    output = StepOutput(loss, plan.train_step.trainable(state.variables), batch_stats)
    outputs = shapes_of(output, layout.devices)
    inputs = state, _examples(shape, plan.inputs), jax.ShapeDtypeStruct(shape[:2], jnp.int32)
    # The step takes neither the optimizer's state nor the sum of the earlier gradients.
    resident = bytes_of((state.opt_state, state.ema)) + bytes_of(output) * (parts > 1)
    programs = {
        "step": Program(step.compute_grads, inputs, steps * parts, resident_bytes=resident),
        "augmentation": augmentation_program(
            plan.classifier.preprocessing,
            (*shape[1:], *image_shape),
            plan.policy,
            plan.cluster.devices,
            plan.inputs.scale.dtype,
        ),
        "update": Program(step.update, (state, outputs), steps),
        "start": Program(step.init, (jax.ShapeDtypeStruct(shape[:1], jnp.int32),), 1),
    }
    if parts > 1:
        programs["accumulation"] = Program(
            step.add, (outputs, outputs), steps * (parts - 1), resident_bytes=bytes_of(state)
        )
    epoch_ends = range(steps, 0, -plan.train_step.steps_per_epoch)
    for name, split in plan.scored_at(steps).items():
        batch = layout.devices, plan.classifier.images_per_device(split, plan.cluster)
        times = sum(name in plan.scored_at(end) for end in epoch_ends)
        programs[name] = Program(
            plan.classifier.scorer(plan.cluster),
            (state.eval_variables, *_examples(batch, plan.inputs)),
            times * math.ceil(len(split) / math.prod(batch)),
        )
    return programs


def augmentation_program(
    preprocessing: Preprocessing,
    shape: tuple[int, ...],
    policy: Policy | None,
    devices: Sequence[Any],
    dtype: DTypeLike = jnp.uint8,
) -> Program:
    """A step's preprocessing alone. `shape` is that of a device's images, with groups first."""
    images = jax.ShapeDtypeStruct((len(devices), *shape), dtype)
    keys = jax.ShapeDtypeStruct((len(devices), shape[0]), jax.random.key(0).dtype)
    each_group = jax.vmap(preprocessing.for_training, (0, None, 0))
    function = jax.pmap(each_group, in_axes=(0, None, 0), devices=devices)
    trips = 1 if policy is None else loop_trips(policy.draws * policy.codes.shape[-1])
    return Program(function, (images, policy, keys), calls=0, trips=trips)


def _examples(leading: tuple[int, ...], inputs: ModelInputs) -> Examples:
    label_shape = (len(inputs.class_names),) if inputs.multi_label else ()
    images: Any = jax.ShapeDtypeStruct((*leading, *inputs.image_shape), inputs.scale.dtype)
    labels: Any = jax.ShapeDtypeStruct((*leading, *label_shape), jnp.int32)
    return Examples(images, labels)
