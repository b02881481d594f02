"""Valid checkpoints of a few thousand parameters for 32-pixel images, made with NumPy alone.

The tensor names are written out here, so that they do not depend on the code under test.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

CLASSES = 5
RESNET_CONFIG = {
    "architecture": "resnet10t",
    "num_classes": CLASSES,
    "model_args": {"channels": [8, 8, 8, 16], "stem_width": 4},
    "pretrained_cfg": {
        "input_size": [3, 32, 32],
        "interpolation": "bicubic",
        "crop_pct": 0.875,
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    },
}
VIT_CONFIG = {
    "model_type": "vit",
    "architectures": ["ViTForImageClassification"],
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 32,
    "patch_size": 8,
    "id2label": {str(i): f"class {i}" for i in range(CLASSES)},
}
VIT_PREPROCESSOR = {"size": 32, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}


class _Tensors(dict):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def draw(self, name, shape, std=0.1, mean=0.0):
        self[name] = self.rng.normal(mean, std, shape).astype(np.float32)

    def layer(self, name, *shape, bias=True):
        self.draw(f"{name}.weight", shape, np.prod(shape[1:]) ** -0.5)
        if bias:
            self.draw(f"{name}.bias", shape[0])

    def norm(self, name, width):
        self.draw(f"{name}.weight", width, mean=1.0)
        self.draw(f"{name}.bias", width)

    def conv_norm(self, conv, norm, inputs, outputs, size):
        self.layer(conv, outputs, inputs, size, size, bias=False)
        self.norm(norm, outputs)
        self.draw(f"{norm}.running_mean", outputs)
        self.draw(f"{norm}.running_var", outputs, mean=0.8)


def write_tiny_resnet(folder, seed=0):
    """Writes a timm ResNet with four blocks and 16 features. Returns the folder."""
    tensors = _Tensors(seed)
    tensors.conv_norm("conv1.0", "conv1.1", 3, 3, 3)
    tensors.conv_norm("conv1.3", "conv1.4", 3, 4, 3)
    tensors.conv_norm("conv1.6", "bn1", 4, 8, 3)
    for stage, width in enumerate([8, 8, 8, 16], start=1):
        block = f"layer{stage}.0"
        tensors.conv_norm(f"{block}.conv1", f"{block}.bn1", 8, width, 3)
        tensors.conv_norm(f"{block}.conv2", f"{block}.bn2", width, width, 3)
        if stage > 1:
            tensors.conv_norm(f"{block}.downsample.1", f"{block}.downsample.2", 8, width, 1)
    tensors.layer("fc", CLASSES, 16)
    return _write(folder, tensors, config=RESNET_CONFIG)


def write_tiny_vit(folder, seed=0):
    """Writes a transformers ViT with two blocks, 16 features and 8-pixel patches."""
    tensors = _Tensors(seed)
    tensors.draw("vit.embeddings.cls_token", (1, 1, 16))
    tensors.draw("vit.embeddings.position_embeddings", (1, 17, 16))
    tensors.layer("vit.embeddings.patch_embeddings.projection", 16, 3, 8, 8)
    for block in ("vit.encoder.layer.0", "vit.encoder.layer.1"):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            tensors.layer(f"{block}.attention.{part}", 16, 16)
        tensors.layer(f"{block}.intermediate.dense", 32, 16)
        tensors.layer(f"{block}.output.dense", 16, 32)
        tensors.norm(f"{block}.layernorm_before", 16)
        tensors.norm(f"{block}.layernorm_after", 16)
    tensors.norm("vit.layernorm", 16)
    tensors.layer("classifier", CLASSES, 16)
    return _write(folder, tensors, config=VIT_CONFIG, preprocessor_config=VIT_PREPROCESSOR)


def _write(folder, tensors, **configs):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(dict(tensors), folder / "model.safetensors", metadata={"format": "pt"})
    for name, config in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return folder


def write_files(folder, files):
    """Writes what `export_files` returned."""
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
