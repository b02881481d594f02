import os
import subprocess
import sys

import pytest

import aajax.runs.progress
from aajax.cli.console import Console
from aajax.runs.progress import duration


def run_a_stage(monkeypatch, total=10, **limit):
    """Ten units of 20 seconds, of which two were done before."""
    clock = [0.0]
    monkeypatch.setattr(aajax.runs.progress.time, "monotonic", lambda: clock[0])
    console = Console()
    console.begin("train", total, "steps", done=2, **limit)
    clock[0] += 500  # compiling
    for _ in range(8):
        clock[0] += 20
        console.advance(1, "loss 1.0", images=4000)


def test_plain_lines_give_speed_and_time_left(monkeypatch, capsys):
    run_a_stage(monkeypatch)
    output = capsys.readouterr().out.splitlines()
    assert output[2] == "train: 5/10 steps, loss 1.0, 200 images/s, 01:40 left"
    assert output[-1] == "train: 10/10 steps, loss 1.0, 200 images/s"


def test_the_time_left_stays_within_a_stages_limit(monkeypatch, capsys):
    run_a_stage(monkeypatch, limit=590)
    assert capsys.readouterr().out.splitlines()[2].endswith(", 00:30 left")


def test_past_a_guessed_total_the_time_left_is_the_limits(monkeypatch, capsys):
    run_a_stage(monkeypatch, total=4, limit=700)
    assert capsys.readouterr().out.splitlines()[-1].endswith(", 00:40 left")


def test_a_terminal_gets_one_changing_line(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run_a_stage(monkeypatch)
    output = capsys.readouterr().out
    assert (output.count("\n"), output.count("\r")) == (1, 9)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('use `child_arch="small-2"` or `flip=True`', "use --child-arch=small-2 or --flip"),
        ("give the same `data`, not `other`", "give the same --dataset, not `other`"),
        ("caf\udce9 \x1b[2J", "caf\\xe9 \\x1b[2J"),
    ],
)
def test_arguments_are_shown_as_flags_and_control_codes_as_text(message, shown, capsys):
    console = Console()
    console.flags = {"child_arch": "--child-arch", "flip": "--flip", "data": "--dataset"}
    console.say(message)
    assert capsys.readouterr().out == shown + "\n"


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", "from aajax.cli.main import main; main(['show', 'svhn'])"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.2, "a second"), (90, "90 seconds"), (150, "2.5 minutes"), (9e5, "10 days")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text
