"""Pretrained ResNets and vision transformers of timm and transformers, in Flax."""

from aajax.models.pretrained.card import ModelCard
from aajax.models.pretrained.export import export_files
from aajax.models.pretrained.inputs import ImageInputs
from aajax.models.pretrained.load import Pretrained, load_pretrained

__all__ = ["ImageInputs", "ModelCard", "Pretrained", "export_files", "load_pretrained"]
