"""A checkpoint's description, which is enough to rebuild its model without the checkpoint."""

from dataclasses import dataclass
from functools import lru_cache

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.pretrained import timm_config, transformers_config, transformers_processor
from aajax.models.pretrained.inputs import ImageInputs
from aajax.models.pretrained.layouts import Layout
from aajax.models.pretrained.settings import Settings, parse_settings


@dataclass(frozen=True)
class ModelCard:
    """The settings of a pretrained model, as its library wrote them.

    They are parsed on first use, which raises InputError if they are damaged or not supported.

    Attributes:
        config: the text of config.json, without the label names.
        preprocessor: the text of preprocessor_config.json, which only transformers has.
    """

    config: str
    preprocessor: str = ""

    @property
    def name(self) -> str:
        """A short name that is safe in a folder's name, such as "resnet18" or "vit-768-12"."""
        return self.layout.spec.name

    @property
    def inputs(self) -> ImageInputs:
        return _parse(self)[1]

    @property
    def blocks(self) -> tuple[str, ...]:
        """The top-level keys of the parameters, from the input to the output, without the head."""
        return self.layout.spec.blocks

    @property
    def features(self) -> int:
        """The number of features that the head gets."""
        return self.layout.spec.features

    @property
    def size_step(self) -> int:
        """A ViT's image size must be a multiple of this. For a ResNet it is only advisable."""
        return self.layout.spec.size_step

    @property
    def layout(self) -> Layout:
        return _parse(self)[0]

    @property
    def library(self) -> str:
        """Either "timm" or "transformers"."""
        return library_of(parse_settings(self.config, "config.json"))

    def build(self, classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """Builds the model without allocating its weights.

        Args:
            classes: the number of outputs. With 0, the model returns what its head would get.
            dtype: what the model computes in. Parameters and outputs are always float32.

        Returns:
            A Flax module whose `__call__(images, train)` takes standardized NHWC images. It always
            uses the stored BatchNorm statistics, and has no dropout.
        """
        return self.layout.spec.build(classes, dtype)


def library_of(config: Settings) -> str:
    # transformers can wrap a timm model, and then adds its own keys to timm's config.
    if "architecture" in config:
        return "timm"
    if "model_type" in config:
        return "transformers"
    raise InputError(
        'config.json has neither timm\'s "architecture" nor transformers\' "model_type"'
    )


@lru_cache(maxsize=16)
def _parse(card: ModelCard) -> tuple[Layout, ImageInputs]:
    config = parse_settings(card.config, "config.json")
    if library_of(config) == "timm":
        return timm_config.read(config)
    layout = transformers_config.read(config)
    if not card.preprocessor:
        raise InputError(
            f"{transformers_processor.FILE} is missing, so the size and the mean of the images are "
            "unknown. Save the model's image processor beside it"
        )
    processor = parse_settings(card.preprocessor, transformers_processor.FILE)
    return layout, transformers_processor.read(processor, config["model_type"])
