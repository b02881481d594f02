"""TFDS's real CIFAR-10 builder on a small archive. Everything runs in a network namespace."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from tests.isolation import isolated

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), np.uint8)
LABELS = np.arange(60) * 7 % 10
NAMES = [f"class {index}" for index in range(10)]

# Only the checksum differs from a real download. Python runs this in the preparing process too.
ACCEPT_ARCHIVE = """
from tensorflow_datasets.core.download.checksums import UrlInfo
from tensorflow_datasets.image_classification.cifar import Cifar10
Cifar10.url_infos = {{url: UrlInfo({size}, "{checksum}", "{name}") for url in Cifar10.url_infos}}
"""
NO_TENSORFLOW = """
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "tensorflow" else find_spec(name, *rest)
"""
SVHN_SERVER_DOWN = """
from tensorflow_datasets.datasets.svhn_cropped import svhn_cropped_dataset_builder
svhn_cropped_dataset_builder.URL = "http://127.0.0.1:9/"
"""

LOAD = """
import json, pathlib, pickle, sys
from aajax.data import load, stream, tfds
from aajax.errors import InputError

for spec, data_dir, limit in json.loads(sys.argv[1]):
    tfds.MAX_DECODED_BYTES = limit
    try:
        dataset = pickle.loads(pickle.dumps(load.load_dataset(spec, pathlib.Path(data_dir))))
    except InputError as error:
        print(json.dumps(str(error)))
        continue
    batches = list(stream.evaluation_batches(dataset.train + dataset.test, 20, image_size=32))
    print(json.dumps({
        "about": [dataset.name, dataset.class_names, dataset.image_shape, len(dataset.test)],
        "images": b"".join(batch.images.tobytes() for batch in batches).hex(),
        "labels": [label for batch in batches for label in batch.labels.tolist()],
        "in_memory": dataset.train.store.shape is not None,
        "fingerprint": stream.fingerprint(dataset),
        "tensorflow": "tensorflow" in sys.modules,
    }))
"""

TO_TFRECORD = """
import sys, tensorflow_datasets as tfds
from aajax.data.prepare import import_tfds
builder = import_tfds().builder("cifar10", data_dir=sys.argv[1], file_format="tfrecord")
config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
builder.download_and_prepare(download_dir=sys.argv[2], download_config=config)
"""


def python(home, startup, *arguments):
    (home / "sitecustomize.py").write_text(startup)
    paths = os.pathsep.join([str(home), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(home / "cache")}
    command = isolated([sys.executable, "-B", "-c", *map(str, arguments)])
    return subprocess.check_output(command, env=environment, text=True, timeout=600)


def load(home, startup, *requests):
    output = python(home, startup, LOAD, json.dumps(requests, default=str))
    return [json.loads(line) for line in output.splitlines()]


def write_archive(path):
    records = np.column_stack([LABELS, IMAGES.transpose(0, 3, 1, 2).reshape(60, -1)]).astype("u1")
    names = [*(f"data_batch_{index}.bin" for index in range(1, 6)), "test_batch.bin"]
    files = dict(zip(names, map(bytes, np.split(records, 6)), strict=True))
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in (files | {"batches.meta.txt": "\n".join(NAMES).encode()}).items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return ACCEPT_ARCHIVE.format(size=path.stat().st_size, checksum=checksum, name=path.name)


def assert_is_the_archive(result, name):
    assert result["about"] == [name, NAMES, [32, 32], 10]
    assert result["labels"] == LABELS.tolist()
    assert bytes.fromhex(result["images"]) == IMAGES.tobytes()
    assert not result["tensorflow"]


def test_cifar10_is_prepared_apart_and_read_in_both_formats_without_tensorflow(tmp_path):
    ours, theirs = tmp_path / "array_record", tmp_path / "tfrecord"
    accept = write_archive(ours / "downloads/manual/cifar-10-binary.tar.gz")
    (first,) = load(tmp_path, accept, ("cifar10", ours, 2**30))
    assert_is_the_archive(first, "cifar10")
    assert list(ours.glob("cifar10/*/*.array_record*"))

    python(tmp_path, accept, TO_TFRECORD, theirs, ours / "downloads")
    damaged = [shutil.copytree(path, f"{path} cut") for path in (ours, theirs)]
    for shard in tmp_path.glob("* cut/cifar10/*/*-train.*-00000-*"):
        shard.write_bytes(shard.read_bytes()[:5000])
    requests = [("tfds:cifar10", path, limit) for limit in (2**30, 0) for path in (ours, theirs)]
    requests += [("cifar10", path, 0) for path in damaged]
    *results, cut_array_record, cut_tfrecord = load(tmp_path, NO_TENSORFLOW, *requests)
    for result in results:
        assert_is_the_archive(result, "tfds_cifar10")
    assert [result["in_memory"] for result in results] == [True, True, False, False]
    assert results[0]["fingerprint"] == results[1]["fingerprint"]
    assert results[2]["fingerprint"] == results[3]["fingerprint"]
    assert "array_record cut" in cut_array_record
    assert "tfrecord-00000-of-00003 is cut short" in cut_tfrecord


def test_missing_data_says_what_to_put_where(tmp_path):
    specs = "cifar10", "imagenet", "tfds:no_such_set", "tfds:huggingface:mnist"
    cifar, imagenet, unknown, foreign = load(
        tmp_path, NO_TENSORFLOW, *((spec, tmp_path, 0) for spec in specs)
    )
    manual = str(tmp_path / "downloads/manual")
    assert all(text in cifar for text in ('".[tfds]"', manual, "cifar-10-binary.tar.gz"))
    assert all(text in imagenet for text in (manual, "ILSVRC2012_img_train.tar"))
    assert "no dataset of that name" in unknown
    assert "tfds:NAME" in foreign


@pytest.mark.slow
def test_failures_with_tensorflow_installed(tmp_path):
    specs = "svhn", "imagenet", "tfds:imdb_reviews"
    requests = [(spec, tmp_path, 0) for spec in specs]
    offline, imagenet, text = load(tmp_path, SVHN_SERVER_DOWN, *requests)
    assert all(text in offline for text in ("127.0.0.1", "downloads/manual", "extra_32x32.mat"))
    assert "ILSVRC2012_img_val.tar" in imagenet
    assert "not a set of images" in text
