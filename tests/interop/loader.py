"""A DataLoader with two workers, started in each way named. It prints two epochs' digests."""

import hashlib
import json
import sys

import jax
import numpy as np
import torch
from PIL import Image

import aajax
from aajax.interop import PillowTransform


class OneImage(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = PillowTransform(aajax.load_policy("imagenet"))
        self.image = Image.fromarray(np.random.default_rng(0).integers(0, 200, (9, 9, 3), np.uint8))

    def __len__(self):
        return 40

    def __getitem__(self, index):
        pixels = np.array(self.transform(self.image))
        jax.config.update("jax_num_cpu_devices", 2 + index)  # refused once a backend has started
        return pixels


def digests(method):
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(
        OneImage(), batch_size=20, num_workers=2, multiprocessing_context=method
    )
    return [hashlib.sha256(batch.numpy().tobytes()).hexdigest() for batch in [*loader, *loader]]


if __name__ == "__main__":
    print(json.dumps([digests(method) for method in sys.argv[1:]]))
