"""Activation functions, by the names that timm and transformers give them."""

from collections.abc import Callable
from functools import partial

import jax

from aajax.errors import InputError, short_repr

_TANH_GELU = partial(jax.nn.gelu, approximate=True)

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu_tanh": _TANH_GELU,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


def require_activation(name: str) -> None:
    if name not in ACTIVATIONS:
        raise InputError(
            f"the activation {short_repr(name)} is not supported; "
            f"aajax has {', '.join(ACTIVATIONS)}"
        )
