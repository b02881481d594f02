"""The operations by Pillow, whose bytes the JAX kernels give too."""

from PIL import Image, ImageEnhance, ImageOps

from aajax.ops.geometry import WARPS
from aajax.policy.operations import Operation

Colour = tuple[int, ...]


def operate(
    image: Image.Image, name: str, value: float, centre: tuple[int, int], fill: Colour
) -> Image.Image:
    """`centre` is Cutout's row and column. Alpha moves with a warp and is otherwise untouched."""
    if name in WARPS:
        affine = WARPS[name](value, image.height, image.width)
        nearest = Image.Resampling.NEAREST
        return image.transform(image.size, Image.Transform.AFFINE, affine, nearest, fillcolor=fill)
    if image.mode != "RGBA":
        return _recolour(image, name, value, centre, fill)
    colours = _recolour(image.convert("RGB"), name, value, centre, fill[:3])
    return Image.merge("RGBA", (*colours.split(), image.getchannel("A")))


def _recolour(
    image: Image.Image, name: str, value: float, centre: tuple[int, int], fill: Colour
) -> Image.Image:
    match name:
        case Operation(pillow=function) if function:
            return function(image, value)
        case "AutoContrast" | "Invert" | "Equalize":
            return getattr(ImageOps, name.lower())(image)
        case "Solarize" | "Posterize":
            return getattr(ImageOps, name.lower())(image, value)
        case "Contrast" | "Color" | "Brightness" | "Sharpness":
            return getattr(ImageEnhance, name)(image).enhance(value)
        case "Cutout":
            side, image = int(value), image.copy()
            top, left = (middle - side // 2 for middle in centre)
            image.paste(fill, (left, top, left + side, top + side))
    return image
