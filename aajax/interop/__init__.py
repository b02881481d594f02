"""aajax in other libraries: a transform on Pillow images, a Keras layer, and exported files."""

from typing import TYPE_CHECKING

from aajax.interop.export import export_policy
from aajax.interop.transform import PillowTransform

# `KerasLayer` is left out, so that `import *` works without Keras.
__all__ = ["PillowTransform", "export_policy"]

if TYPE_CHECKING:
    from aajax.interop.keras_layer import KerasLayer as KerasLayer
else:

    def __getattr__(name: str) -> object:
        """Imports Keras only when the layer is used."""
        if name != "KerasLayer":
            raise AttributeError(f"module 'aajax.interop' has no attribute {name!r}")
        from aajax.interop.keras_layer import KerasLayer

        return KerasLayer
