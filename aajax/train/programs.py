"""The programs that a training run calls, with their argument shapes, for `forecast` to price."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from aajax.data.dataset import Examples, Split
from aajax.distributed.forecast import Program, bytes_of, shapes_of
from aajax.ops.shared_passes import loop_trips
from aajax.policy.table import Policy
from aajax.train.classifier import Classifier
from aajax.train.finishing import scoring_of_views
from aajax.train.plan import TrainPlan
from aajax.train.step import OffsetExamples, StepOutput
from aajax.transforms.preprocessing import Augmentation, Preprocessing


def train_programs(plan: TrainPlan) -> dict[str, Program]:
    step, layout, image_shape = plan.parallel_step, plan.layout, plan.inputs.image_shape
    state, steps = plan.train_step.state_shapes(image_shape), plan.train_step.total_steps
    parts, shape = layout.accumulation_steps, (layout.devices, layout.groups, layout.group_size)
    outputs = shapes_of(_output(plan), layout.devices)
    each = jax.ShapeDtypeStruct(shape[:1], jnp.int32)
    programs = {
        "step": step_program(plan),
        "augmentation": augmentation_program(
            plan.classifier.preprocessing,
            _examples(shape, plan, plan.loaded_size),
            plan.policy,
            plan.cluster.devices,
        ),
        "update": Program(step.update, (state, outputs), steps),
    }
    if not plan.weights:
        programs["start"] = Program(step.init, (each,), 1)
    if plan.weights or plan.sets_prior_bias:
        programs["warm start"] = Program(step.init_from, (state.variables, each), 1)
    if parts > 1:
        programs["accumulation"] = Program(
            step.add, (outputs, outputs), steps * (parts - 1), resident_bytes=bytes_of(state)
        )
    epoch_ends = range(steps, 0, -plan.train_step.steps_per_epoch)

    def scoring(classifier: Classifier, split: Split, times: int) -> Program:
        batch = layout.devices, classifier.images_per_device(split, plan.cluster)
        arguments = state.eval_variables, *_examples(batch, plan)
        calls = times * math.ceil(len(split) / math.prod(batch))
        return Program(classifier.scorer(plan.cluster), arguments, calls)

    for name, split in plan.scored_at(steps).items():
        times = sum(name in plan.scored_at(end) for end in epoch_ends)
        programs[name] = scoring(plan.classifier, split, times)
    if of_views := scoring_of_views(plan):
        programs["views"] = scoring(*of_views, 1)
    return programs


def step_program(plan: TrainPlan) -> Program:
    """The gradients of one micro-batch on every device."""
    layout, state = plan.layout, plan.train_step.state_shapes(plan.inputs.image_shape)
    parts, shape = layout.accumulation_steps, (layout.devices, layout.groups, layout.group_size)
    batch: Any = _examples(shape, plan, plan.loaded_size)
    if plan.target:
        offsets: Any = jax.ShapeDtypeStruct((*shape, len(plan.inputs.class_names)), jnp.float32)
        batch = OffsetExamples(batch.images, batch.labels, offsets)
    groups = jax.ShapeDtypeStruct(shape[:2], jnp.int32)
    inputs = state, batch, groups, shapes_of(plan.parallel_step.key_data)
    # The step takes neither the optimizer's state nor the sum of the earlier gradients.
    resident = bytes_of((state.opt_state, state.ema)) + bytes_of(_output(plan)) * (parts > 1)
    calls = plan.train_step.total_steps * parts
    return Program(plan.parallel_step.compute_grads, inputs, calls, resident_bytes=resident)


def augmentation_program(
    preprocessing: Preprocessing, examples: Examples, policy: Augmentation, devices: Sequence[Any]
) -> Program:
    """A step's preprocessing alone. `examples` lead with (devices, groups, images a group)."""

    def prepare(table: Policy | None, images: jax.Array, labels: jax.Array, key: jax.Array) -> Any:
        return preprocessing.for_training({"image": images, "label": labels}, table or policy, key)

    keys = jax.ShapeDtypeStruct(examples.labels.shape[:2], jax.random.key(0).dtype)
    axes = None, 0, 0, 0
    function = jax.pmap(jax.vmap(prepare, axes), in_axes=axes, devices=devices)
    table = policy if isinstance(policy, Policy) else None  # a recipe cannot be an argument
    trips = loop_trips(table.draws * table.codes.shape[-1]) if table else 1
    return Program(function, (table, *examples, keys), calls=0, trips=trips)


def _output(plan: TrainPlan) -> StepOutput:
    variables = plan.train_step.state_shapes(plan.inputs.image_shape).variables
    loss: Any = jax.ShapeDtypeStruct((), jnp.float32)
    batch_stats = {} if plan.weights else variables["batch_stats"]
    return StepOutput(loss, plan.train_step.trainable(variables), batch_stats)


def _examples(leading: tuple[int, ...], plan: TrainPlan, size: int | None = None) -> Examples:
    inputs = plan.inputs
    label_shape = (len(inputs.class_names),) if inputs.multi_label else ()
    images: Any = jax.ShapeDtypeStruct((*leading, *inputs.loaded_shape(size)), inputs.scale.dtype)
    labels: Any = jax.ShapeDtypeStruct((*leading, *label_shape), jnp.int32)
    return Examples(images, labels)
