"""Reads and writes transformers' preprocessor_config.json."""

import re
from typing import Annotated, Literal

import msgspec

from aajax.errors import InputError, short_repr
from aajax.models.pretrained.inputs import Deviation, ImageInputs, Mean
from aajax.models.pretrained.settings import Fraction, Pixels, Ratio, Settings, square, typed

FILE = "preprocessor_config.json"

_BILINEAR, _BICUBIC = 2, 3  # Pillow's numbers
_CONVNEXT_SQUASHES_FROM = 384
_THREE = msgspec.Meta(min_length=3, max_length=3)
_CLIP: Settings = {
    "size": 224,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# Each processor's defaults, where they differ from those of `_Processor`.
_PROCESSORS: dict[str, Settings] = {
    "ViT": {"size": 224, "resample": _BILINEAR},
    "DeiT": {"size": 256, "do_center_crop": True, "crop_size": 224},
    "ConvNext": {"size": 384},
    "Bit": _CLIP,
    "CLIP": _CLIP,
}
_FOR_MODEL_TYPE = {"vit": "ViT", "resnet": "ConvNext"}


class _Size(msgspec.Struct, forbid_unknown_fields=True):
    shortest_edge: Pixels | None = None
    height: Pixels | None = None
    width: Pixels | None = None


class _Processor(msgspec.Struct):
    size: Pixels | _Size
    do_resize: bool = True
    resample: Literal[2, 3] = 3
    do_center_crop: bool = False
    crop_size: Pixels | _Size | None = None
    crop_pct: Fraction = 0.875
    do_rescale: bool = True
    rescale_factor: Ratio = 1 / 255
    do_normalize: bool = True
    image_mean: Mean | Annotated[tuple[Mean, ...], _THREE] = 0.5
    image_std: Deviation | Annotated[tuple[Deviation, ...], _THREE] = 0.5
    do_pad: bool = False
    default_to_square: bool | None = None


def read(settings: Settings, model_type: str) -> ImageInputs:
    kind = _kind(settings, model_type)
    given = {key: value for key, value in settings.items() if value is not None}
    config = typed(_PROCESSORS[kind] | given, _Processor, FILE)
    if not config.do_resize or config.do_pad:
        raise InputError(f"{FILE} turns do_resize off or do_pad on, which aajax does not support")

    to_square = config.default_to_square
    size, squash = _side(config.size, kind in ("ViT", "DeiT") if to_square is None else to_square)
    fraction = 1.0
    if kind == "ConvNext":
        if squash or config.do_center_crop:
            raise InputError(f"{FILE} must give ConvNext's processor only a shortest_edge")
        squash = size >= _CONVNEXT_SQUASHES_FROM
        fraction = 1.0 if squash else config.crop_pct
    elif config.do_center_crop:
        crop, _ = _side(config.crop_size or _Size(), True)
        if crop > size:
            raise InputError(f"{FILE} has a crop_size of {crop}, larger than its size of {size}")
        size, fraction = crop, crop / size
    elif not squash:
        raise InputError(f"{FILE} does not make images square, which aajax needs")

    # The statistics apply after rescale_factor, and aajax's after a division by 255.
    scale = round(255 * (config.rescale_factor if config.do_rescale else 1), 6)
    if not scale:
        raise InputError(f"{FILE} has a rescale_factor that makes every image black")
    statistics = (config.image_mean, config.image_std) if config.do_normalize else (0.0, 1.0)
    mean, std = (
        tuple(value / scale for value in (each if isinstance(each, tuple) else (each,) * 3))
        for each in statistics
    )
    bilinear = config.resample == _BILINEAR
    return ImageInputs(size, mean, std, fraction, "bilinear" if bilinear else "bicubic", squash)


def _kind(settings: Settings, model_type: str) -> str:
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    if name is None:
        return _FOR_MODEL_TYPE.get(model_type, "Bit")
    kind = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", str(name))
    if kind not in _PROCESSORS:
        raise InputError(
            f"the image processor {short_repr(name)} is not supported. "
            f"aajax has those of {', '.join(_PROCESSORS)}"
        )
    return kind


def _side(size: int | _Size, number_is_square: bool) -> tuple[int, bool]:
    """A length, and whether it is that of both sides rather than of the shorter one."""
    if isinstance(size, int):
        return size, number_is_square
    if size.shortest_edge and not size.height and not size.width:
        return size.shortest_edge, False
    if size.height and size.width and not size.shortest_edge:
        return square((size.height, size.width), "the image size"), True
    raise InputError(f"each size in {FILE} must be a shortest_edge, or a height and a width")


def write(inputs: ImageInputs) -> Settings:
    """The settings of Bit's processor, which can resize and crop in every way that aajax does."""
    side = inputs.resized_size
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": {"height": side, "width": side} if inputs.squash else {"shortest_edge": side},
        "resample": _BILINEAR if inputs.interpolation == "bilinear" else _BICUBIC,
        "do_center_crop": True,
        "crop_size": {"height": inputs.size, "width": inputs.size},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": inputs.mean,
        "image_std": inputs.std,
    }
