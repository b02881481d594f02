"""Two real processes of two devices, against one process of four."""

import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from aajax.cli.main import main
from tests.cli.commands import ROOT, lines
from tests.distributed.runs import saved_step, search, train, weights
from tests.distributed.together import two_hosts

pytestmark = pytest.mark.integration


def test_a_search_under_slurm_stops_on_sigterm_and_resumes(searched, tmp_path):
    workdir, log = tmp_path / "run", tmp_path / "run/trials.jsonl"
    with two_hosts(search(workdir), tmp_path, found_by="slurm") as hosts:
        hosts.wait_until(log.exists)
        hosts.send(1, signal.SIGTERM)
        assert hosts.statuses() == [143, 143]
        assert f"with {len(lines(log))} trials saved" in hosts.output(0)
    with two_hosts(search(workdir), tmp_path, found_by="slurm") as hosts:
        assert hosts.statuses() == [0, 0]
        assert "4 x cpu on 2 hosts" in hosts.output(0)
        assert "search:" not in hosts.output(1)
    for name in ("trials.jsonl", "policy.json"):
        assert (workdir / name).read_text() == (searched / name).read_text()


@pytest.mark.slow
def test_two_hosts_give_the_verdict_of_one(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    assert main(search(one, "--verdict-seeds=1")) == 0
    with two_hosts(search(two, "--verdict-seeds=1"), tmp_path) as hosts:
        assert hosts.statuses() == [0, 0]
    assert (two / "verdict.json").read_text() == (one / "verdict.json").read_text()


def test_training_survives_sigterm_a_lost_host_and_another_device_count(trained, tmp_path):
    workdir = tmp_path / "run"
    with two_hosts(train(workdir), tmp_path) as hosts:
        hosts.wait_until(lambda: saved_step(workdir))
        hosts.send(1, signal.SIGTERM)
        assert hosts.statuses() == [143, 143]
    first = lines(workdir / "metrics.jsonl")
    assert first[-1]["step"] == saved_step(workdir)
    expected = lines(trained / "metrics.jsonl")
    assert first[0] == pytest.approx(expected[0], rel=1e-5)

    with two_hosts(train(workdir), tmp_path) as hosts:
        hosts.wait_until(lambda: saved_step(workdir) > first[-1]["step"])
        hosts.send(1, signal.SIGKILL)
        assert 0 not in hosts.statuses(within=60)

    assert saved_step(workdir) < 180
    assert main(train(workdir)) == 0
    assert_allclose(weights(workdir), weights(trained), atol=1e-3)
    last, flat = lines(workdir / "metrics.jsonl")[-1], {"by_class": None}
    assert last | flat == pytest.approx(expected[-1] | flat, abs=0.02)


def test_a_refusal_reaches_every_host(trained, tmp_path):
    with two_hosts(train(trained, "--seed=1"), tmp_path) as hosts:
        assert hosts.statuses() == [2, 2]
        assert all("seed was 0 and is now 1" in hosts.output(host) for host in (0, 1))


def test_a_simulated_v3_8_fills_8_devices_and_resumes_on_4(tmp_path, capsys):
    arguments = [flag for flag in search(tmp_path) if not flag.startswith("--samples")]
    arguments += ["--preset=paper", "--child-arch=small", "--child-epochs=2"]
    command = [sys.executable, ROOT / "launch/search.py", *arguments[1:], "--samples=8"]
    output = subprocess.check_output([*command, "--tpu=v3-8", "--simulate"], text=True)
    assert "8 x cpu" in output
    assert "24 an update (to fill the v3-8)" in output
    assert main([*arguments, "--samples=25"]) == 0
    assert "24 an update (as this run began)" in capsys.readouterr().out
    assert [trial["update"] for trial in lines(tmp_path / "trials.jsonl")] == [0] * 24 + [1]
