"""`KerasLayer`: a recipe as a layer of Keras 3."""

import os
from functools import partial
from typing import Any, Self

import jax

from aajax import transforms as T
from aajax.checks import checked_interval
from aajax.errors import InputError, short_repr
from aajax.interop.inference import for_inference
from aajax.ops.pixel_format import ValueRange
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.transforms.calls import parts_in, policies_in
from aajax.transforms.file import from_json, load_policy_or_recipe, to_json

_ADVICE = 'set os.environ["KERAS_BACKEND"] = "jax" before Keras is imported'

try:
    import keras
except ModuleNotFoundError as error:  # Keras itself, or TensorFlow, which is its default backend
    raise ImportError(
        f"KerasLayer needs Keras 3 on JAX ({error}); install aajax[keras], and {_ADVICE}"
    ) from error

from aajax.interop.keras_batches import from_keras, to_keras  # noqa: E402

Recipe = T.Transform | Policy | str | os.PathLike[str]


@keras.saving.register_keras_serializable(package="aajax")
class KerasLayer(keras.layers.Layer):
    """A recipe as a Keras layer, on the JAX backend. It is saved and loaded with the model.

    It takes images, or a dict with "images" and any of "labels", "segmentation_masks" and
    "bounding_boxes", as Keras's own image layers do. Images come back as the layer's floats.

    Args:
        recipe: a transform, a policy, a policy's name, or the file of a recipe or a policy.
        inference: what runs when `training` is false. By default it is the recipe without its
            random parts, and with its random crops in the middle of the image.
        value_range: the values of black and white, unless the recipe has its own.
        bounding_box_format: one of Keras's, such as "xyxy". Only "bounding_boxes" need it.
        seed: of the random choices. By default it follows `keras.utils.set_random_seed`.
        **options: what every layer takes, such as `name` and `dtype`.

    Attributes:
        recipe, inference: the two transforms.

    Example:
        >>> import numpy as np
        >>> from aajax import transforms as T
        >>> from aajax.interop import KerasLayer
        >>> layer = KerasLayer(T.chain(T.random_resized_crop(8), T.flip()))
        >>> layer(np.zeros((2, 12, 20, 3)), training=False).shape
        (2, 8, 8, 3)
    """

    def __init__(
        self,
        recipe: Recipe,
        *,
        inference: Recipe | None = None,
        value_range: ValueRange = (0, 255),
        bounding_box_format: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if (backend := keras.backend.backend()) != "jax":
            raise RuntimeError(f"KerasLayer needs Keras's JAX backend, not {backend}; {_ADVICE}")
        # With mixed precision, Keras would round boxes, masks and pixels to 16 bits first.
        super().__init__(**options | {"autocast": False})
        self.recipe = _as_transform("recipe", recipe)
        self._has_own_inference = inference is not None
        if inference is None:
            self.inference = for_inference(self.recipe)
        else:
            self.inference = _as_transform("inference", inference)
        self.value_range = checked_interval("value_range", value_range, -1e30, 1e30)
        self.bounding_box_format = bounding_box_format
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def call(self, data: Any, training: bool = True) -> Any:
        """`training` is true by default, as it is for Keras's own random image layers."""
        return self._run(data, self._next_key() if training else None)

    def compute_output_spec(self, data: Any, training: bool = True) -> Any:
        """Transforms need known sizes, so this tries a wide and a tall one, and compares."""
        train = partial(self._run, key=jax.random.key(0))
        one = jax.eval_shape(train, _with_sizes(data, 1024, 768))
        other = jax.eval_shape(partial(self._run, key=None), _with_sizes(data, 4608, -1280))
        return keras.tree.map_structure(_common_spec, one, other)

    def get_config(self) -> dict[str, Any]:
        recipes = [self.recipe, self.inference] if self._has_own_inference else [self.recipe]
        policies = [policy for recipe in recipes for policy in policies_in(recipe)]
        return super().get_config() | {
            "recipe": to_json(self.recipe),
            "inference": to_json(self.inference) if self._has_own_inference else None,
            "custom": sorted({str(name) for policy in policies for name in policy.custom}),
            "value_range": list(self.value_range),
            "bounding_box_format": self.bounding_box_format,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A user's own operations are looked up by name among Keras's `custom_objects`."""
        options = dict(config)
        custom = list(map(_own_operation, options.pop("custom")))
        for name in ("recipe", "inference"):
            if options[name] is not None:
                options[name] = from_json(options[name], custom)
        return cls(**options)

    def _run(self, data: Any, key: jax.Array | None) -> Any:
        """Without a key, it is inference."""
        transform = self.inference if key is None else self.recipe
        batch = from_keras(data, self.bounding_box_format)
        if batch.keys() == {"image"} and any(
            part.reads_label for part in parts_in(transform) if isinstance(part, T.Transform)
        ):
            raise InputError(
                "the recipe mixes images, so their targets must change too, and `fit` does not "
                "pass those through the model. Call the layer before `fit`, on a dict with "
                "'images' and their 'labels', masks or boxes"
            )
        result = T.chain(transform, value_range=self.value_range)(batch, key)
        return to_keras(result, data, self.bounding_box_format, self.compute_dtype)

    def _next_key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.generator.next(), impl="threefry2x32")


def _with_sizes(data: Any, first: int, step: int) -> Any:
    """Gives Keras's symbolic inputs a length for each unknown axis, which depends on the axis."""

    def known(spec: keras.KerasTensor) -> jax.ShapeDtypeStruct:
        shape = [first + step * i if size is None else size for i, size in enumerate(spec.shape)]
        return jax.ShapeDtypeStruct(shape, spec.dtype)

    return keras.tree.map_structure(known, data)


def _common_spec(one: jax.ShapeDtypeStruct, other: jax.ShapeDtypeStruct) -> keras.KerasTensor:
    if one.ndim != other.ndim:
        raise InputError(
            f"an entry has {one.ndim} axes after `recipe`, but {other.ndim} after `inference`; "
            "if the recipe mixes labels, give them as one-hot rows"
        )
    shape = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
    return keras.KerasTensor(shape, one.dtype.name)


def _own_operation(name: str) -> Operation:
    if not isinstance(operation := keras.saving.get_registered_object(name), Operation):
        raise InputError(
            f"the model's policy has your own operation {name}; "
            f'pass it to load_model(..., custom_objects={{"{name}": operation}})'
        )
    return operation


def _as_transform(name: str, recipe: Recipe) -> T.Transform:
    loaded = load_policy_or_recipe(recipe) if isinstance(recipe, str | os.PathLike) else recipe
    if isinstance(loaded, Policy):
        return T.policy(loaded)
    if not isinstance(loaded, T.Transform):
        raise TypeError(
            f"`{name}` must be a transform, such as T.chain(T.flip(), T.erase()), a policy, or "
            f"the name of one; got {short_repr(recipe)}"
        )
    return loaded
