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
    block: str, model: nn.Module, variables: Variables, output: jax.Array, blank: jax.Array
) -> jax.Array:
    """Goes on from what `output_of` gave for inputs of the shape and type of `blank`.

    The model gets `blank`. Under jit, the blocks that see it are not computed.
    """

    def replace_output(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        is_block = context.module.path == (block,) and context.method_name == "__call__"
        return output if is_block else call(*arguments, **keywords)

    with nn.intercept_methods(replace_output):
        return jnp.asarray(model.apply(variables, blank, train=False))
