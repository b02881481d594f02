"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Iterator
from html import escape

from aajax.policy.table import Policy
from aajax.report.pictures import DRAWS, grid, sub_policy_grids
from aajax.report.plots import operations_plot, rewards_plot, verdict_plot
from aajax.search.record import Record
from aajax.search.verdict import Verdict, describe_accuracies

_SHOWN = 25  # sub-policies
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: white;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem }
img { width: 100% }
th { text-align: left; font-weight: normal; color: #555; padding-right: 1.5rem;
  vertical-align: top; overflow-wrap: normal }
.verdict, .warning { padding: .75rem 1rem; border-left: 4px solid #1f63a8; background: #eef4fb }
.warning { border-color: #d9730d; background: #fdf3e7 }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)); gap: 1rem }
.cards img { image-rendering: pixelated }
figure { margin: 0 }
figcaption { font-size: .8rem; white-space: pre-line }
</style>"""


def page(record: Record) -> str:
    return "\n".join([_HEAD, *_sections(record), "</html>\n"])


def _sections(record: Record) -> Iterator[str]:
    config, trials = record.config, sorted(record.trials, key=lambda trial: trial.trial)
    title = f"A policy for {record.dataset}"
    yield _text("title", title) + _text("h1", title)
    if not record.is_finished:
        count = f"{len(trials):,} of {config.samples:,}" if config.samples else f"{len(trials):,}"
        yield _text("p", f"This search is unfinished, at {count} trials.", "warning")
    if record.verdict:
        yield _text("p", record.verdict.sentence(), "verdict")
    if record.warning:
        yield _text("p", record.warning, "warning")
    diverged = sum(trial.status == "diverged" for trial in trials)
    yield _table(
        {
            "Search": f"{config.strategy}, {config.preset} preset, seed {config.seed}",
            "Trials": f"{len(trials):,}" + (f", of which {diverged} diverged" if diverged else ""),
            "Child": config.describe_child(),
            "Reward": config.describe_reward(),
        }
    )
    yield from _verdict(record.verdict)
    if policy := record.policy:
        yield _text("h2", "Reward")
        reward = "validation likelihood" if config.fine_tune else "validation accuracy"
        yield _image(rewards_plot(trials, reward), "svg+xml", "Reward against trials")
        yield _text("h2", "Operations chosen")
        plot = operations_plot(trials, config.operations)
        yield _image(plot, "svg+xml", "Each operation's share of the slots, against trials")
        yield from _policy(policy, record)


def _verdict(verdict: Verdict | None) -> Iterator[str]:
    yield _text("h2", "Verdict")
    if verdict is None:
        yield _text("p", "None has been given, so whether the policy helps is not known.")
        return
    yield _text("p", "Fresh children, scored on test images that the search never saw.")
    yield _image(verdict_plot(verdict), "svg+xml", "Test accuracy with each policy")
    arms = verdict.accuracies.items()
    yield _table({verdict.label(arm): describe_accuracies(each) for arm, each in arms})


def _policy(policy: Policy, record: Record) -> Iterator[str]:
    yield _text("h2", "The policy" if record.is_finished else "The policy so far")
    yield _text("p", "Some of the training images, with their classes:")
    pictures = (grid(image[None], 1) for image in record.images)
    yield _cards(list(zip(pictures, record.labels, strict=True)))
    count, rows = len(policy.codes), policy.sub_policies[:_SHOWN]
    shown = Policy.from_sub_policies(rows, policy.scale)
    which = f"The first {_SHOWN} of {count} sub-policies" if count > _SHOWN else "Each sub-policy"
    yield _text(
        "p",
        f"{which}, drawn {DRAWS} times for each of them. "
        "An operation is followed by its probability and its magnitude.",
    )
    captions = ("\n".join(f"{n}, {p:g}, {m}" for n, p, m in row) for row in rows)
    yield _cards(list(zip(sub_policy_grids(shown, record.images), captions, strict=True)))


def _cards(cards: list[tuple[bytes, str]]) -> str:
    figures = (
        f"<figure>{_image(png, 'png', '')}{_text('figcaption', caption)}</figure>"
        for png, caption in cards
    )
    return f'<div class="cards">{"".join(figures)}</div>'


def _table(rows: dict[str, str]) -> str:
    cells = (f"<tr>{_text('th', name)}{_text('td', text)}</tr>" for name, text in rows.items())
    return f"<table>{''.join(cells)}</table>"


def _image(content: bytes, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def _text(tag: str, text: str, style: str = "") -> str:
    """The only way by which text enters the page."""
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"
