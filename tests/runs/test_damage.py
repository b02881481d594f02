"""Any damage to a workdir's text files gives a result, or one message with exit status 2."""

import contextlib
import io
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.runs.budget import seconds_in
from aajax.runs.logs import read_lines, recover_lines
from aajax.search.children.training import Children
from tests.cli.commands import refusal
from tests.released import COMMANDS, FIXTURES, RELEASED, WORKDIRS, copy_workdir

ODD = [None, True, -1, 0, 1, 0.5, 255, 10**30, 1e308, float("nan"), "", "x", "Rotate", [], [[]], {}]
FILES = [
    *(("finished", name) for name in ("config.json", "trials.jsonl", "verdict.json")),
    ("finished", "verdict_trials.jsonl"),
    *(("bayesian", name) for name in ("config.json", "verdict.json", "verdict_trials.jsonl")),
    ("compare", "config.json"),
    ("train", "config.json"),
    ("train", "metrics.jsonl"),
]


class WouldTrain(BaseException):
    """The damage made a valid run that has work left."""


def edited(value, data):
    """`value` with one part, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 9)) == 9:
        return data.draw(st.sampled_from(ODD))
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    if data.draw(st.integers(0, 7)) == 7:
        del copy[key]
    else:
        copy[key] = edited(value[key], data)
    return copy


def damaged(content, is_log, data):
    if data.draw(st.integers(0, 4)) == 4:
        start = data.draw(st.integers(0, len(content)))
        return content[:start] + data.draw(st.binary(max_size=4)) + content[start + 3 :]
    if not is_log:
        return json.dumps(edited(json.loads(content), data)).encode()
    records = list(map(json.loads, content.splitlines()))
    at = data.draw(st.integers(0, len(records) - 1))
    records[at] = edited(records[at], data)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def with_workdir(name, workdir):
    local = {"--dataset=stripes.npz": f"--dataset={FIXTURES / 'stripes.npz'}"}
    command = COMMANDS["finished" if name == "bayesian" else name]
    return [local.get(each, each) for each in command] + [f"--workdir={workdir}"]


@pytest.fixture(scope="module", params=[1, 2])
def sound(request, tmp_path_factory):
    """The workdirs in each format."""
    folder = tmp_path_factory.mktemp("sound")
    with contextlib.chdir(RELEASED), mock.patch("aajax.search.loop.write_report"):
        for name in WORKDIRS.keys() - {"unfinished"}:
            copy_workdir(name, folder / name)
            assert request.param == 1 or main(with_workdir(name, folder / name)) == 0
    shutil.copytree(FIXTURES / "format_2/bayesian", folder / "bayesian")
    return folder


@settings(suppress_health_check=list(HealthCheck))
@given(place=st.sampled_from(FILES), data=st.data())
def test_a_damaged_file_gives_a_result_or_one_message(sound, place, data):
    name, file = place
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(RELEASED),
        mock.patch.object(Children, "_first_state", side_effect=WouldTrain),
        mock.patch("aajax.train.loop.Trainer._train", side_effect=WouldTrain),
        mock.patch(
            "aajax.search.verdict.report.sub_policy_grids", lambda p, *_: [b""] * len(p.codes)
        ),
        mock.patch("aajax.train.evaluation.score_model", side_effect=WouldTrain),
        mock.patch("matplotlib.figure.Figure.savefig"),
    ):
        path = shutil.copytree(sound / name, Path(folder) / "run") / file
        path.write_bytes(damaged(path.read_bytes(), file.endswith("l"), data))
        commands = [with_workdir(name, path.parent)]
        commands += [["report", str(path.parent)]] * (commands[0][0] == "search")
        commands += [["evaluate", str(path.parent), commands[0][1]]] * (name == "train")
        for command in commands:
            with (
                contextlib.redirect_stderr(io.StringIO()) as errors,
                contextlib.suppress(WouldTrain),
            ):
                status = main(command)
                assert (status, errors.getvalue().count("\n")) in ((0, 0), (2, 1))
                assert len(errors.getvalue()) < 2000


@pytest.mark.parametrize("file", ["config.json", "trials.jsonl", "verdict.json", "samples.npz"])
@pytest.mark.parametrize("fault", ["huge", "deep"])
def test_a_file_past_a_limit_is_refused(file, fault, tmp_path, capsys):
    path = copy_workdir("finished", tmp_path / "run") / file
    path.write_bytes(b"[" * 100_000 + b"\n")
    if fault == "huge":
        with path.open("wb") as sparse:
            sparse.truncate(2**33)
    message = refusal(["report", str(path.parent)], capsys)
    assert file in message
    assert ("larger than the limit" in message) == (fault == "huge")


@given(st.lists(st.dictionaries(st.text(), st.integers()), max_size=5), st.data())
def test_a_log_that_is_cut_anywhere_keeps_its_whole_lines(records, data):
    content = "".join(json.dumps(record) + "\n" for record in records)
    kept = content[: data.draw(st.integers(0, len(content)))]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "log").write_text(kept)
        recovered = recover_lines(path)
        assert recovered == read_lines(path) == records[: len(recovered)]
        assert len(recovered) - kept.count("\n") in (0, 1)
        assert path.read_text().count("\n") == len(recovered)


@given(st.integers(1, 9999), st.sampled_from([("s", 1), (" M", 60), ("min", 60), ("h", 3600)]))
def test_a_budget_is_read_in_its_unit(count, unit):
    assert seconds_in("budget", f"{count}{unit[0]}") == count * unit[1]


@given(st.text() | st.floats() | st.none())
def test_any_other_budget_is_positive_or_refused(value):
    with contextlib.suppress(InputError):
        assert 0 < seconds_in("budget", value) < float("inf")
