"""A policy in a PyTorch DataLoader with workers. Needs torch."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import aajax
from aajax.data.sources.demo import read_digits  # stands in for your own data
from aajax.interop import PillowTransform


class Digits(Dataset):
    """Takes a `transform` of Pillow images, as torchvision's and timm's datasets do."""

    def __init__(self, transform: Callable[[Image.Image], Image.Image]) -> None:
        images, labels = read_digits()
        self.images, self.labels = images[..., 0], labels.astype(np.int64)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.transform(Image.fromarray(self.images[index]))
        return torch.from_numpy(np.array(image)) / 255, self.labels[index]


if __name__ == "__main__":
    torch.manual_seed(0)  # seeds the workers, and so the policy's draws
    transform = PillowTransform(aajax.load_policy("cifar10").without("Invert"), fill=0)
    digits = Digits(transform)
    loader = DataLoader(digits, batch_size=50, shuffle=True, num_workers=2)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, 10))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    guesses = model(torch.from_numpy(digits.images) / 255).argmax(dim=1).numpy()
    print(f"Accuracy on the training images: {np.mean(guesses == digits.labels):.0%}")
