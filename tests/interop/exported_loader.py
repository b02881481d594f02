"""An exported `my_policy` in a DataLoader with two workers. It prints two epochs' digests."""

import hashlib
import json
import random
import sys

import my_policy
import torch
from PIL import Image


class OneImage(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform
        self.image = Image.frombytes("RGB", (9, 9), random.Random(0).randbytes(243))

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.transform(self.image).tobytes()


def digests(method):
    torch.manual_seed(0)
    data = OneImage(my_policy.transform)
    loader = torch.utils.data.DataLoader(data, 20, num_workers=2, multiprocessing_context=method)
    return [hashlib.sha256(b"".join(batch)).hexdigest() for batch in [*loader, *loader]]


if __name__ == "__main__":
    print(json.dumps([digests(method) for method in sys.argv[1:]]))
    assert "jax" not in sys.modules
