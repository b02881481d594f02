"""Fine-tunes a timm ResNet in PyTorch by the recipe in a workdir, and prints its test accuracy.

fine_tune.py runs it, as `fine_tune_torch.py FOLDER WEIGHTS CONFIG_JSON`. It uses nothing of aajax.
"""

import copy
import json
import math
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

TUNED = ("layer3", "layer4")


def logits(model: Any, images: Any) -> Any:
    """PyTorch's convolutions are fastest on a CPU with the channels last."""
    return model(images.contiguous(memory_format=torch.channels_last))


def accuracy(model: Any, folder: Path) -> float:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batches = DataLoader(images := ImageFolder(folder, transform), 16)
    with torch.inference_mode():
        return sum(int((logits(model, x).argmax(1) == y).sum()) for x, y in batches) / len(images)


def optimizer_for(model: Any, recipe: dict[str, Any]) -> Any:
    groups = []
    for name, parameter in model.named_parameters():
        is_head = name.startswith("fc.")
        if parameter.requires_grad_(is_head or name.startswith(TUNED)).requires_grad:
            rate = recipe["learning_rate"] * (recipe["head_factor"] if is_head else 1)
            decay = recipe["weight_decay"] * (parameter.ndim > 1)
            groups.append({"params": [parameter], "lr": rate, "weight_decay": decay})
    return torch.optim.AdamW(groups, fused=True)


def main(folder: Path, weights: str, settings: dict[str, Any]) -> None:
    torch.manual_seed(settings["seed"])
    recipe = settings["optimizer"]
    steps = [
        transforms.RandomResizedCrop(settings["image_size"], scale=(0.5, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(*settings["statistics"]),
    ]
    images = ImageFolder(folder / "train", transforms.Compose(steps))
    batches = DataLoader(images, recipe["batch_size"], shuffle=True, drop_last=True)

    model = timm.create_model(f"hf-hub:{weights}", pretrained=True, num_classes=len(images.classes))
    model = model.to(memory_format=torch.channels_last).eval()  # BatchNorm keeps its statistics
    for parameter in model.fc.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer, total = optimizer_for(model, recipe), recipe["epochs"] * len(batches)
    warmup = min(recipe["warmup_epochs"] * len(batches), total / 10)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min((n + 1) / warmup, 1) * (1 + math.cos(math.pi * n / total)) / 2
    )
    loss = torch.nn.CrossEntropyLoss(label_smoothing=recipe["label_smoothing"])

    best, best_score = model, 0.0
    for epoch in range(1, recipe["epochs"] + 1):
        for x, y in batches:
            optimizer.zero_grad()
            loss(logits(model, x), y).backward()
            optimizer.step()
            schedule.step()
        is_scored = epoch % math.ceil(recipe["epochs"] / 8) == 0 or epoch == recipe["epochs"]
        if is_scored and (score := accuracy(model, folder / "val")) >= best_score:
            best, best_score = copy.deepcopy(model), score
    print(accuracy(best, folder / "test"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(Path(sys.argv[3]).read_text())["settings"])
