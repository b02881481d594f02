import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from aajax.data.batches.crops import CenterCrop
from aajax.data.batches.stream import channel_statistics, evaluation_batches, train_batches
from aajax.data.dataset import Split
from aajax.data.load import load_dataset
from aajax.errors import InputError
from tests.data.numbered import numbered, numbers
from tests.isolation import isolated

NOISE = np.random.default_rng(0).integers(0, 256, (90, 12, 16, 3), np.uint8)


def first(count, split, batch_size, **options):
    options = {"seed": 0, "image_size": 8, "crop": "none"} | options
    return list(islice(train_batches(split, batch_size, **options), count))


@pytest.mark.parametrize("side", [8, 4], ids=["gathered", "resized"])
def test_each_epoch_is_a_new_shuffle_with_no_repeats(side):
    split = numbered(np.arange(23) % 3, side=side)
    batches = first(12, split, 5)
    seen = np.reshape([numbers(batch) for batch in batches], (3, 20))
    assert [len(set(epoch)) for epoch in seen] == [20] * 3
    assert len(set(map(tuple, seen))) == 3
    assert len(set(seen.flat)) == 23
    for batch in batches:
        assert (batch.images.shape, batch.images.dtype) == ((5, 8, 8, 3), np.uint8)
        np.testing.assert_array_equal(batch.labels, np.int32(numbers(batch)) % 3, strict=True)
    assert numbers(first(1, split, 5, seed=1)[0]) != numbers(batches[0])


@pytest.mark.parametrize(
    ("crop", "size"), [("none", None), ("none", 8), ("inception", 8), ("resnet", 8)]
)
def test_resuming_and_sharding_give_the_same_batches(crop, size):
    split, options = Split.from_arrays(NOISE, np.arange(90)), {"crop": crop, "image_size": size}
    shards = [first(2, split, 42, start_step=3, shard=(i, 2), **options) for i in range(2)]
    for whole, *halves in zip(first(5, split, 42, **options)[3:], *shards, strict=True):
        for field, *parts in zip(whole, *halves, strict=True):
            np.testing.assert_array_equal(np.concatenate(parts), field)


@pytest.mark.parametrize("crop", ["inception", "resnet"])
def test_every_slot_and_step_draws_its_own_crop(crop):
    image = np.random.default_rng(0).integers(0, 256, (1, 200, 200, 1), np.uint8)
    batches = first(2, Split.from_arrays(image, [0]).take([0] * 20), 20, crop=crop)
    assert len({image.tobytes() for batch in batches for image in batch.images}) == 40


@pytest.mark.parametrize("side", [8, 4], ids=["gathered", "resized"])
@pytest.mark.parametrize("shards", [1, 4])
def test_evaluation_sees_every_example_once(side, shards):
    split = numbered(np.arange(6), side=side) + numbered(np.arange(6, 13), start=6, side=side)
    streams = [evaluation_batches(split, 8, image_size=8, shard=(i, shards)) for i in range(shards)]
    parts = [part for step in zip(*streams, strict=True) for part in step]
    assert np.concatenate([part.labels for part in parts]).tolist() == [*range(13), -1, -1, -1]
    assert [number for part in parts for number in numbers(part)][:13] == list(range(13))


def test_evaluation_decodes_photos_in_full(real_data):
    split = load_dataset(str(real_data / "imagenette")).validation
    batch = next(evaluation_batches(split, 1, image_size=28, crop=CenterCrop(0.875)))
    with Image.open(min((real_data / "imagenette/val").glob("*/*"))) as photo:
        expected = photo.resize((32, 32), Image.Resampling.BICUBIC).crop((2, 2, 30, 30))
    np.testing.assert_array_equal(batch.images[0], expected)


@pytest.mark.parametrize(
    ("batch_size", "shard", "message"),
    [(6, (0, 4), "multiple of 4"), (0, (0, 1), "positive")],
)
def test_unusable_batch_sizes(batch_size, shard, message):
    with pytest.raises(InputError, match=f"`batch_size=.*{message}"):
        first(0, numbered([0] * 10), batch_size, shard=shard)


def test_channel_statistics():
    images = NOISE * np.uint8([1, 1, 0]) // np.uint8([1, 3, 1])
    mean, std = channel_statistics(Split.from_arrays(images, [0] * 90))
    np.testing.assert_allclose(mean, images.mean(axis=(0, 1, 2)) / 255)
    np.testing.assert_allclose(std, np.maximum(images.std(axis=(0, 1, 2)), 1) / 255)


WORKERS = """
import pathlib, sys, psutil
from itertools import islice
from aajax.data import dataset, load
from aajax.data.batches import stream
from aajax.errors import InputError

def batches():
    return stream.train_batches(split, 40, seed=0, start_step=2, image_size=8, crop="inception")

def head(batches):
    return [batch.images.tobytes() for batch in islice(batches, 3)]

split = load.load_dataset(sys.argv[1]).train
unclosed = batches()
expected = head(unclosed)
dataset.MIN_IMAGES_FOR_PROCESSES, dataset.CORES = 0, 8
many = batches()
print(head(many) == expected, len(psutil.Process().children()))
pathlib.Path(sys.argv[1], "1/7.png").write_bytes(b"")
try:
    list(islice(many, 100))
except InputError as error:
    print(error)
"""


@pytest.mark.integration
def test_worker_processes_agree_with_threads_report_faults_and_let_python_exit(tmp_path):
    for index, image in enumerate(NOISE[:40]):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"{index % 2}/{index}.png")
    (tmp_path / "script.py").write_text(WORKERS)  # It has no `__main__` guard, and needs none.
    command = isolated([sys.executable, str(tmp_path / "script.py"), str(tmp_path)])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    agreement, message = output.splitlines()
    assert agreement == "True 2"
    assert message.startswith(f"Cannot read {tmp_path}/1/7.png")


@pytest.mark.integration
def test_workers_outlive_sigterm_and_end_when_their_parent_is_killed():
    script = """if True:
        import os, signal, psutil
        from aajax.data.decoding.parallel import prefetch
        results = prefetch(bytes, 0, 10**6, ahead=1, processes=2)
        print(len(next(results)), len(next(results)), flush=True)
        for worker in psutil.Process().children():
            worker.terminate()
        print([len(next(results)) for _ in range(2000)][-1], flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # The workers share the pipe of stderr, so it closes only once they have all gone.
    command = isolated([sys.executable, "-c", script])
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (-9, "0 1\n2001\n")


def balanced(split, **options):
    return train_batches(split, 20, seed=3, image_size=None, crop="none", balance=True, **options)


def test_balanced_epochs_draw_every_class_equally_and_repeat_no_image_needlessly():
    split = numbered(np.repeat([0, 1, 2], [100, 18, 2]))
    epoch = [number for batch in islice(balanced(split), 6) for number in numbers(batch)]
    assert np.bincount(split.labels[epoch]).tolist() == [40, 40, 40]
    times = np.bincount(epoch)
    assert (times[:100].max(), set(times[100:118]), set(times[118:])) == (1, {2, 3}, {20})


def test_balanced_batches_depend_only_on_the_seed_and_the_step():
    batches = list(map(numbers, islice(balanced(numbered([0] * 50 + [1] * 10)), 9)))
    again = numbered([0] * 50 + [1] * 10)
    assert numbers(next(balanced(again, start_step=7, shard=(1, 2)))) == batches[7][10:]
    assert batches[0] != batches[3]


def test_a_stray_class_does_not_fill_balanced_batches():
    split = numbered([0] * 999 + [1])
    drawn = np.concatenate([batch.labels for batch in islice(balanced(split), 50)])
    assert drawn.sum() in (90, 91)


def test_padding_of_several_labels_is_a_row_of_minus_one():
    batches = evaluation_batches(numbered([[1, 1], [0, 0], [0, 1]]), 2, image_size=None)
    assert [batch.labels.tolist() for batch in batches] == [[[1, 1], [0, 0]], [[0, 1], [-1, -1]]]
