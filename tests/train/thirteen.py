"""Scores 13 examples, only the last five of them right. As a script, it is one of two hosts."""

import json
import sys

import flax.linen as nn
import jax
import numpy as np

from aajax.data.batches.crops import CenterCrop
from aajax.data.dataset import Split
from aajax.distributed.devices import Cluster
from aajax.train.classifier import Classifier
from aajax.transforms.preprocessing import Preprocessing


class BrightestChannel(nn.Module):
    def __call__(self, images, train):
        return images.mean(axis=(1, 2))


def score_in_batches_of_eight(cluster):
    images = np.zeros((13, 2, 2, 3), np.uint8)
    images[..., 0] = 255
    plain = Preprocessing((0.0,) * 3, (1.0,) * 3)
    classifier = Classifier(
        BrightestChannel(), plain, (2, 2, 3), CenterCrop(), 8 // len(cluster.devices)
    )
    split = Split.from_arrays(images, [1] * 8 + [0] * 5)
    scores = classifier.score({}, split, cluster).overall
    return scores["top1"], scores["top5"], scores["count"]


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    address = "127.0.0.1:12399"
    jax.distributed.initialize(
        address,
        2,
        int(sys.argv[1]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    print(
        "scores",
        json.dumps([jax.device_count(), *score_in_batches_of_eight(Cluster.found())]),
        flush=True,
    )
