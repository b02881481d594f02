"""`aajax evaluate` on data that has only one of the model's classes."""

import re

from aajax.cli.main import main
from tests.data.images import encode, noise, write
from tests.data.tables import write_table
from tests.released import copy_workdir


def test_a_table_or_a_folder_of_one_class_is_scored(tmp_path, capsys):
    workdir = copy_workdir("train", tmp_path / "run")
    for at in range(3):
        write(tmp_path, f"new/down/{at}.png", content=encode(noise(at, 12, 12)))
    rows = [("file", "label"), *((f"new/down/{at}.png", "down") for at in range(3))]
    for data in write_table(tmp_path, rows), tmp_path / "new":
        assert main(["evaluate", str(workdir), f"--dataset={data}", "--with-training-images"]) == 0
        assert re.search(
            r"on 3 images\n  accuracy by class: down [\d.]+%\n", capsys.readouterr().out
        )
