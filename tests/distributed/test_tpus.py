import pytest

from aajax.distributed.tpus import tpu_named
from tests.cli.commands import refusal
from tests.distributed.runs import DATA


@pytest.mark.parametrize(
    ("name", "topology", "devices", "hosts"),
    [
        ("v3-8", "v3:2x2", 8, 1),
        ("v3-32", "v3:4x4", 32, 4),
        ("v3-64", "v3:4x8", 64, 8),
        ("v3-128", "v3:8x8", 128, 16),
        ("v4-8", "v4:2x2x1", 4, 1),
        ("v4-32", "v4:2x2x4", 16, 4),
        ("v5p-128", "v5:4x4x4", 64, 16),
        ("v5e-1", "v5e:1x1", 1, 1),
        ("v5litepod-8", "v5e:2x4", 8, 1),
        ("V6E-16", "v6e:4x4", 16, 4),
    ],
)
def test_types(name, topology, devices, hosts):
    tpu = tpu_named(name)
    assert (tpu.topology, tpu.devices, tpu.hosts) == (topology, devices, hosts)


@pytest.mark.parametrize("command", ["search", "train"])
def test_no_tpu_stops_before_any_data_and_names_the_alternatives(command, capsys):
    message = refusal([command, "--tpu=v3-8", "--dataset=missing"], capsys)
    assert all(text in message for text in ("4 x cpu", "--simulate", "--compile-only"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tpu=v9-8", "v3, v4, v5e, v5p, v6e"),
        ("--tpu=v3-12", "8, 32, 64"),
        ("--simulate", "such as --tpu=v3-8"),
        ("--tpu=v3-8 --simulate --compile-only", "not allowed with"),
        ("--num-processes=2", "together"),
        ("--coordinator=localhost --num-processes=2 --process-id=0", "HOST:PORT"),
        ("--coordinator=localhost:1 --num-processes=2 --process-id=2", "at most 1"),
        ("--data-dir=~nobody0/x --dataset=~nobody0/x", "no such folder"),
        ("--workdir=ftp://somewhere/run", "neither a local path"),
    ],
)
def test_mistakes(flags, message, capsys):
    assert message in refusal(["search", DATA, *flags.split()], capsys)
