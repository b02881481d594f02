"""Running an operation that a user wrote."""

import jax
import jax.numpy as jnp

from aajax.policy.operations import Operation


def run_custom(operation: Operation, image: jax.Array, value: jax.Array) -> jax.Array:
    result = operation.function(image, value)
    if getattr(result, "dtype", None) != jnp.uint8 or result.shape != image.shape:
        got = jax.typeof(result) if isinstance(result, jax.Array) else type(result).__name__
        raise TypeError(
            f"{operation} must return a uint8 image of shape {image.shape}, got {got}; "
            "end it with jnp.clip(jnp.round(x), 0, 255).astype(jnp.uint8)"
        )
    return result
