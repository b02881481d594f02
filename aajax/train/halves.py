"""Running a model in two halves, which meet at the output of one of its blocks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.train.step import Variables


def output_of(block: str, model: nn.Module, variables: Variables, inputs: jax.Array) -> jax.Array:
    """Under jit, the later blocks are unused and are not computed."""
    _, state = model.apply(
        variables,
        inputs,
        train=False,
        capture_intermediates=lambda layer, _: layer.path == (block,),
    )
    return state["intermediates"][block]["__call__"][0]


def logits_after(
    block: str, model: nn.Module, variables: Variables, output: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    """Goes on from what `output_of` gave for images of that shape.

    The model gets blank images. Under jit, the blocks that see them are not computed.
    """

    def replace_output(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        is_block = context.module.path == (block,) and context.method_name == "__call__"
        return output if is_block else call(*arguments, **keywords)

    with nn.intercept_methods(replace_output):
        return jnp.asarray(model.apply(variables, jnp.zeros((len(output), *shape)), train=False))
