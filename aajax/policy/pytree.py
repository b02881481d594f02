"""A policy as a pytree: for JAX's transformations, and as an argument of an exported step."""

import json
from dataclasses import fields
from typing import Any, TypeVar

import jax
import numpy as np

from aajax.errors import InputError
from aajax.policy.sampling import Sampling

PolicyClass = TypeVar("PolicyClass", bound=type)

_LEAVES = ("codes", "probabilities", "magnitudes")


def register_policy(cls: PolicyClass) -> PolicyClass:
    """Registers the dataclass `Policy`, whose other fields are static."""
    static_names = [field.name for field in fields(cls) if field.name not in _LEAVES]

    def flatten(policy: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        leaves = [(jax.tree_util.GetAttrKey(n), _new_view(getattr(policy, n))) for n in _LEAVES]
        return leaves, tuple(getattr(policy, name) for name in static_names)

    jax.tree_util.register_pytree_with_keys(
        cls, flatten, lambda static, leaves: cls(*leaves, *static)
    )
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name="aajax.Policy",
        serialize_auxdata=_to_bytes,
        deserialize_auxdata=_from_bytes,
    )
    return cls


def _new_view(leaf: Any) -> Any:
    """Lets a step that closes over a policy run both without x64 and with it.

    JAX caches its float32 form of a float64 array by the array's identity. With x64 it then passes
    that form where float64 is expected, and the step fails to lower. A new view has a new identity.
    """
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf


def _to_bytes(static: tuple[Any, ...]) -> bytes:
    """`static` holds the other fields of `Policy`, in their order."""
    scale, bins, draws, operations, custom, sampling = static
    if custom:
        raise InputError(
            f"a policy with your own operation {custom[0]} cannot be an argument of a serialized "
            "step, because the operation is Python code; close over the policy instead"
        )
    return json.dumps([scale, bins, draws, operations, sampling]).encode()


def _from_bytes(data: bytes) -> tuple[Any, ...]:
    scale, bins, draws, operations, sampling = json.loads(data)
    sampling = Sampling._make(tuple(each) if isinstance(each, list) else each for each in sampling)
    return scale, bins, draws, tuple(operations), (), sampling
