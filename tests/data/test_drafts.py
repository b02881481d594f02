"""Files that are being written, and what a kill or a full disk leaves of them."""

import subprocess
import sys

import pytest

from aajax.files import long_draft, remove_drafts, write_atomically
from aajax.runs.progress import Progress
from aajax.train import prediction
from tests.cli.commands import ROOT, no_room_past
from tests.isolation import isolated


@pytest.mark.integration
def test_a_draft_is_removed_only_after_its_process_has_ended(tmp_path):
    script = """if True:
        import pathlib, sys
        from aajax.files import long_draft
        with long_draft(pathlib.Path(sys.argv[1]), "draft-*") as draft:
            print(draft.write_text("half"), flush=True)
            sys.stdin.read()
    """
    command, pipes = isolated([sys.executable, "-c", script, tmp_path]), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, cwd=ROOT) as process:
        assert process.stdout.readline() == b"4\n"
        remove_drafts(tmp_path, "draft-*")
        assert "half" in [path.read_text() for path in tmp_path.iterdir()]
        process.kill()
    remove_drafts(tmp_path, "draft-*")
    assert not list(tmp_path.iterdir())


def test_predicting_removes_only_drafts_that_nobody_writes(tmp_path):
    for name in (".predictions.123.draft", ".predictions.456.draft.lock", ".notes.draft"):
        (tmp_path / name).write_text("half")
    with long_draft(tmp_path, ".predictions.*.draft") as other:
        other.write_text("half")
        with prediction._replacing(tmp_path / "out.csv", Progress()) as file:
            file.write("whole")
        assert other.read_text() == "half"
    assert {path.name for path in tmp_path.iterdir()} == {".notes.draft", "out.csv"}


def test_a_full_disk_leaves_no_draft(tmp_path):
    with pytest.raises(OSError, match="too large"), no_room_past(3):
        write_atomically(tmp_path / "a.json", b"too long")
    assert not list(tmp_path.iterdir())
