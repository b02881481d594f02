"""The real builders of TFDS, on small archives. Everything runs in a network namespace."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.data.archives import ARCHIVES, CIFAR_NAMES
from tests.isolation import isolated

pytestmark = pytest.mark.integration

# Python runs one of these three when it starts, also in the process that prepares a dataset.
# The first differs from a real download only in the checksums.
ACCEPT_ARCHIVES = """
import hashlib, pathlib
from tensorflow_datasets.core.download import checksums, download_manager

def with_our_checksums(init):
    def wrapper(self, *, url_infos, **options):
        url_infos = dict(url_infos or checksums.get_all_url_infos())
        for url, info in url_infos.items():
            if (path := pathlib.Path({manual!r}, info.filename or "?")).is_file():
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                url_infos[url] = checksums.UrlInfo(path.stat().st_size, digest, info.filename)
        init(self, url_infos=url_infos, **options)
    return wrapper

manager = download_manager.DownloadManager
manager.__init__ = with_our_checksums(manager.__init__)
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

# One process prepares all of these, so that TensorFlow is imported only once.
PREPARE = """
import pathlib, sys, tensorflow_datasets as tfds
from aajax.data import prepare

ours, theirs = map(pathlib.Path, sys.argv[1:])
for name in ("cifar100", "oxford_flowers102", "oxford_iiit_pet", "caltech101"):
    assert not (advice := prepare._prepare_here(name, ours)), advice
builder = tfds.builder("cifar10", data_dir=theirs, file_format="tfrecord")
config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
builder.download_and_prepare(download_dir=ours / "downloads", download_config=config)
"""

LOAD = """
import json, pickle, sys
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils
from aajax.data import load
from aajax.data.batches import stream
from aajax.data.splits import cuts as splits, manifest
from aajax.data.sources import tfds
from aajax.errors import InputError

def forbidden(*arguments):
    sys.exit("TFDS was about to look in Google Cloud Storage")

gcs_utils._is_gcs_disabled, gcs_utils.gcs_path, gcs_utils.exists = False, forbidden, forbidden
settings = gcs_utils._is_gcs_disabled, visibility.get_availables()
for spec, data_dir, limit in json.loads(sys.argv[1]):
    tfds.MAX_DECODED_BYTES = limit
    try:
        dataset = pickle.loads(pickle.dumps(load.load_dataset(spec, data_dir=data_dir)))
    except InputError as error:
        print(json.dumps(str(error)))
        continue
    everything = dataset.train + dataset.test
    record = manifest.Manifest.of(splits.hold_out(dataset, []))
    batches = stream.evaluation_batches(everything, 20, image_size=32)
    print(json.dumps({
        "about": [dataset.name, dataset.class_names, dataset.image_shape, len(dataset.test)],
        "splits": {
            name: [
                [split.image(i).tobytes().hex(), dataset.class_names[split.labels[i]]]
                for i in range(len(split))
            ]
            for name, split in dataset.splits.items()
        },
        "batches": b"".join(batch.images.tobytes() for batch in batches).hex(),
        "not_trained_on": len(record.without_training_images(everything)),
        "in_memory": dataset.train.store.shape is not None,
        "fingerprint": stream.fingerprint(dataset),
        "tensorflow": "tensorflow" in sys.modules,
        "same_settings": settings == (gcs_utils._is_gcs_disabled, visibility.get_availables()),
    }))
"""


def python(home, startup, *arguments):
    (home / "sitecustomize.py").write_text(startup)
    paths = os.pathsep.join([str(home), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(home / "cache")}
    shutil.rmtree(home / "__pycache__", ignore_errors=True)
    command = isolated([sys.executable, "-c", *map(str, arguments)])
    return subprocess.check_output(command, env=environment, text=True, timeout=600)


def load(home, startup, *requests):
    output = python(home, startup, LOAD, json.dumps(requests, default=str))
    return [json.loads(line) for line in output.splitlines()]


def expected_splits(name):
    return {
        split: [[image.tobytes().hex(), label] for image, label in examples]
        for split, examples in ARCHIVES[name]()[1].items()
    }


def damage(source, name, change):
    copy = shutil.copytree(source / "cifar10", source.with_name(name) / "cifar10")
    (shard,) = copy.glob("*/*-train.*-00000-*")
    shard.write_bytes(change(shard.read_bytes()))
    return copy.parent


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Prepares every dataset once, and loads them in a process that has no TensorFlow."""
    home = tmp_path_factory.mktemp("tfds")
    ours, theirs = home / "array_record", home / "tfrecord"
    (manual := ours / "downloads/manual").mkdir(parents=True)
    for make in ARCHIVES.values():
        for name, content in make()[0].items():
            (manual / name).write_bytes(content)
    accept = ACCEPT_ARCHIVES.format(manual=str(manual))
    (first,) = load(home, accept, ("cifar10", ours, 2**30))
    assert list(ours.glob("cifar10/*/*.array_record*"))
    python(home, accept, PREPARE, ours, theirs)

    requests = {name: (name, ours, 2**30) for name in ARCHIVES}
    for path in (ours, theirs):
        requests[f"decoded {path.name}"] = "tfds:cifar10", path, 2**30
        requests[f"encoded {path.name}"] = "tfds:cifar10", path, 0
        for fault, change in [
            ("cut", lambda content: content[:5000]),
            ("changed", lambda content: content[:2000] + b"????" + content[2004:]),
        ]:
            name = f"{path.name} {fault}"
            requests[name] = "cifar10", damage(path, name, change), 0
    found = load(home, NO_TENSORFLOW, *requests.values())
    return dict(zip(requests, found, strict=True)) | {"first": first}


def assert_is_cifar10(result, name):
    expected = expected_splits("cifar10")
    assert result["about"] == [name, CIFAR_NAMES[:10], [32, 32], 10]
    assert result["splits"] == expected
    assert result["batches"] == "".join(image for image, _ in expected["train"] + expected["test"])
    assert result["not_trained_on"] == 10
    assert not result["tensorflow"]


def test_cifar10_is_prepared_in_another_process(results):
    assert_is_cifar10(results["first"], "cifar10")
    assert results["first"]["same_settings"]
    # From aajax 0.1.0.
    assert results["first"]["fingerprint"] == {
        "train": "c9e6b9d40baf74f4",
        "test": "d51348d404227ca6",
    }


@pytest.mark.parametrize("form", ["decoded", "encoded"])
def test_both_formats_are_read_without_tensorflow(results, form):
    both = results[f"{form} array_record"], results[f"{form} tfrecord"]
    for result in both:
        assert_is_cifar10(result, "tfds_cifar10")
        assert result["in_memory"] == (form == "decoded")
    assert both[0]["fingerprint"] == both[1]["fingerprint"]


@pytest.mark.parametrize(
    ("name", "classes"), [("cifar100", 100), ("flowers102", 102), ("caltech101", 102), ("pets", 37)]
)
def test_the_papers_datasets_hold_what_their_archives_hold(results, name, classes):
    result, expected = results[name], expected_splits(name)
    assert (result["about"][0], len(result["about"][1])) == (name, classes)
    assert {split: sorted(found) for split, found in result["splits"].items()} == {
        split: sorted(examples) for split, examples in expected.items()
    }
    assert result["not_trained_on"] == len(expected["test"])


def test_damaged_records_are_named(results):
    assert "array_record cut" in results["array_record cut"]
    assert "array_record changed" in results["array_record changed"]
    assert "tfrecord-00000-of-00003 is cut short" in results["tfrecord cut"]
    assert "tfrecord-00000-of-00003 is damaged" in results["tfrecord changed"]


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
