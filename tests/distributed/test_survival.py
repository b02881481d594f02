"""Second runs, full disks, kills and buckets."""

import random
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

from aajax import files
from aajax.cli.main import main
from aajax.distributed.preemption import deferring_sigterm
from aajax.runs.lock import locked
from tests.cli.commands import ROOT, kill_when, lines, no_room_past, refusal
from tests.distributed.runs import saved_step, search, train, weights
from tests.isolation import isolated


@pytest.mark.parametrize("command", [search, train])
def test_a_workdir_in_use_is_refused(command, tmp_path, capsys):
    with locked(tmp_path):
        assert "in use by another run" in refusal(command(tmp_path), capsys)
    assert not (tmp_path / "config.json").exists()


def test_sigterm_saves_the_very_step_and_changes_no_bit(trained, tmp_path, monkeypatch, capsys):
    def advance(console, *arguments, **options):
        steps.append(None)
        if len(steps) == 4:
            signal.raise_signal(signal.SIGTERM)

    steps = []
    with monkeypatch.context() as patch:
        patch.setattr("aajax.cli.console.Console.advance", advance)
        assert main(train(tmp_path)) == 143
    assert f"after saving step {len(steps)}" in capsys.readouterr().err
    assert saved_step(tmp_path) == len(steps) < 9
    assert main(train(tmp_path)) == 0
    assert_array_equal(weights(tmp_path), weights(trained))


def test_a_sigterm_after_the_last_poll_is_passed_on():
    received = []
    before = signal.signal(signal.SIGTERM, lambda *_: received.append("late"))
    try:
        with deferring_sigterm():
            signal.raise_signal(signal.SIGTERM)
            assert not received
    finally:
        signal.signal(signal.SIGTERM, before)
    assert received == ["late"]


@pytest.mark.integration
def test_a_save_that_finds_no_room_keeps_the_last_checkpoint(trained, tmp_path, capsys):
    assert main(train(tmp_path, "--epochs=2")) == 0
    with no_room_past(30_000):
        assert "cannot save step 9" in refusal(train(tmp_path), capsys)
    assert saved_step(tmp_path) == 6
    assert main(train(tmp_path)) == 0
    assert_array_equal(weights(tmp_path), weights(trained))


@pytest.mark.integration
def test_a_kill_during_a_save_keeps_the_last_checkpoint(trained, tmp_path):
    def is_saving():
        return saved_step(tmp_path) and any(tmp_path.glob("checkpoints/*tmp*/*"))

    kill_when(is_saving, train(tmp_path), tmp_path)
    assert main(train(tmp_path)) == 0
    assert_array_equal(weights(tmp_path), weights(trained))
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


@pytest.mark.integration
def test_workdirs_in_a_bucket_that_is_only_in_memory(searched, trained, tmp_path):
    command = isolated([sys.executable, "-m", "tests.distributed.bucket", f"{tmp_path}/"])
    subprocess.run(command, cwd=ROOT, check=True)
    for name in ("trials.jsonl", "policy.json"):
        assert (tmp_path / "search" / name).read_text() == (searched / name).read_text()
    shutil.rmtree(tmp_path / "train/checkpoints/9", ignore_errors=True)
    assert_array_equal(weights(tmp_path / "train"), weights(trained))


def test_a_buckets_error_is_one_message(monkeypatch, capsys):
    def refuse(*arguments):
        raise type("HttpError", (Exception,), {"__module__": "gcsfs.retry"})("Forbidden, 403")

    monkeypatch.setattr("aajax.runs.workdir.read_limited", refuse)
    assert "the bucket refused a request: Forbidden, 403" in refusal(["report", "run"], capsys)


def test_a_bucket_without_gcsfs_names_the_extras(monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"needs gcsfs.*tpu and cuda extras"):
        files.as_path("gs://pretend/run")


def test_an_object_in_a_bucket_is_written_at_most_once_a_second(monkeypatch):
    clock, written = [0.0], []
    fake = SimpleNamespace(
        monotonic=lambda: clock[0], sleep=lambda s: clock.append(clock.pop() + s)
    )
    monkeypatch.setattr(files, "time", fake)
    log = SimpleNamespace(write_bytes=lambda content: written.append(clock[0]))
    for _ in range(3):
        files._write_to_bucket(log, b"")
    assert written == [0, 1, 2]


def kill_twenty_times(arguments, log, check):
    """Each kill comes a random time after the run has written to `log`. One start has no room."""
    moments = random.Random(0)
    for number in range(20):
        if number == 10:
            with no_room_past(log.stat().st_size + 100):
                assert main(arguments) == 2
            check()
        size, delay, deadline = log.exists() and log.stat().st_size, moments.uniform(0, 1.5), []

        def is_time(size=size, delay=delay, deadline=deadline):
            if not deadline and log.exists() and log.stat().st_size != size:
                deadline.append(time.monotonic() + delay)
            return deadline and time.monotonic() > deadline[0]

        kill_when(is_time, arguments, log.parents[1])
        check()
    assert main(arguments) == 0


@pytest.mark.slow
def test_twenty_kills_lose_no_trial(tmp_path):
    log, seen = tmp_path / "killed/trials.jsonl", [""]

    def check():
        now = log.read_text()
        assert now.startswith(seen[-1])
        seen.append(now[: now.rfind("\n") + 1])

    kill_twenty_times(search(log.parent, "--samples=720"), log, check)
    assert main(search(tmp_path / "unbroken", "--samples=720")) == 0
    assert lines(log) == lines(tmp_path / "unbroken/trials.jsonl")


@pytest.mark.slow
def test_twenty_kills_corrupt_no_checkpoint(tmp_path):
    workdir, steps = tmp_path / "killed", [0]

    def check():
        steps.append(saved_step(workdir))
        assert steps[-1] >= steps[-2]
        assert not steps[-1] or weights(workdir).size

    kill_twenty_times(train(workdir, "--epochs=600"), workdir / "metrics.jsonl", check)
    assert main(train(tmp_path / "unbroken", "--epochs=600")) == 0
    assert_array_equal(weights(workdir), weights(tmp_path / "unbroken"))
    assert lines(workdir / "metrics.jsonl") == lines(tmp_path / "unbroken/metrics.jsonl")
