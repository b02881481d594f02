"""Advice becomes flags that a shell takes, and other people's text stays as it is."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aajax.cli.console import with_flags
from aajax.data.names import shortened
from aajax.errors import NOT_ARGUMENTS, first_line, short_repr
from tests.cli.commands import refusal
from tests.data.images import write
from tests.data.tables import write_table

FLAGS = {"seed": "--seed", "flip": "--flip", "name": "--name"}


def shown(message):
    try:
        return with_flags(message, FLAGS)
    finally:
        NOT_ARGUMENTS.clear()


def train(data, capsys):
    return refusal(["train", f"--dataset={data}"], capsys)


def test_arguments_become_flags():
    message = '`seed` `seed=3` `flip=True` `flip=False` `name="False"` `name=""` `other=1`'
    assert shown(message) == "--seed --seed=3 --flip --no-flip --name=False --name='' `other=1`"


@given(st.text(" ,;'\"$*`=\\ab", max_size=6).filter(lambda text: '"`' not in text))
def test_any_value_survives_a_shell(value):
    assert shlex.split(shown(f'`name="{shortened(value)}"` if')) == [f"--name={value}", "if"]


@given(
    st.lists(st.sampled_from(["`", "`seed=3`", "`seed`", "seed", "=", " ", "a"]), max_size=4),
    st.sampled_from([shortened, short_repr, lambda text: first_line(OSError(text))]),
)
def test_any_text_stays_as_it_is(parts, quote):
    text = quote("".join(parts))
    assert shown(f"It has {text}, so pass `flip=False`.") == f"It has {text}, so pass --no-flip."


@pytest.mark.parametrize("separator", [" ", ","])
def test_the_advice_on_separators_can_be_pasted(tmp_path, capsys, separator):
    rows = [("file", "label"), *enumerate(["cat", "dog", f"cat{separator}dog"])]
    words = shlex.split(train(write_table(tmp_path, rows), capsys))
    assert {f"--label-separator={separator}", "--no-multi-label"} <= set(words)


def test_labels_and_paths_that_look_like_arguments(tmp_path, capsys):
    table = write_table(
        tmp_path, [("file", "label"), (1, "`seed=3`"), (2, "`SEED=3`")], "`seed`.csv"
    )
    assert "`seed`.csv: row 2 has the label `seed=3`, and" in train(table, capsys)
    write(tmp_path, *(f"photos/{name}/a.png" for name in ("a/train", "a/test", "b `epochs`")))
    assert "b `epochs` has images outside" in train(tmp_path / "photos", capsys)
    assert "--dataset='no `seed`': there is no such" in train("no `seed`", capsys)
