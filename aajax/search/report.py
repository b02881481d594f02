"""report.html, made from what a search has written so far."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from aajax.files import PathLike
from aajax.policy.operations import Operation, uses_magnitude
from aajax.policy.table import Policy
from aajax.report import html
from aajax.report.classes import class_table, confusion_figure
from aajax.report.pictures import DRAWS, Display, grid, sub_policy_grids
from aajax.runs.progress import Progress, as_progress
from aajax.search.config import SearchConfig
from aajax.search.core import conclusion_of, result_of
from aajax.search.findings import explanation
from aajax.search.results import findings_table, handed_over
from aajax.search.rewards import build_reward
from aajax.search.scoring import METRIC_NAMES
from aajax.search.space import PLAIN
from aajax.search.trials import Trial, best_first
from aajax.search.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import Samples, SearchWorkdir, StoredSearch

_SHOWN = 25  # sub-policies


def report(workdir: PathLike, progress: Progress | bool = True) -> Path:
    """Writes the report of a search, even of one that is still running, and returns its path."""
    write_report(folder := SearchWorkdir(workdir), as_progress(progress))
    return folder.report_path


def write_report(
    workdir: SearchWorkdir, progress: Progress, operations: Sequence[str] = ()
) -> None:
    """`operations` are those of the search. Only they can draw a user's own operation."""
    workdir.write_report(html.document(_sections(workdir, operations)), progress)


def _sections(workdir: SearchWorkdir, operations: Sequence[str]) -> Iterator[str]:
    run, verdict = workdir.read(), workdir.read_verdict()
    config = replace(run.settings, operations=tuple(operations) or run.settings.operations)
    trials = sorted(workdir.trial_log(config).trials, key=lambda trial: trial.trial)
    samples = workdir.read_samples(run.inputs.class_names)
    title, is_in_finals = f"A policy for {run.inputs.dataset}", not conclusion_of(run, trials)
    is_finished = 0 < config.samples <= len(trials) and not (run.affinity and is_in_finals)

    yield html.text("title", title) + html.text("h1", title)
    if not is_finished:
        count = f"{len(trials):,} of {config.samples:,}" if config.samples else f"{len(trials):,}"
        yield html.text("p", f"This search is unfinished, at {count} trials.", "warning")
    if verdict:
        yield html.text("p", verdict.conclusion(), "verdict")
    if run.capacity and (warning := run.capacity.warning(config)):
        yield html.text("p", warning, "warning")
    reward = build_reward(config)
    diverged = sum(trial.status == "diverged" for trial in trials)
    yield html.table(
        {
            "Search": f"{config.strategy}, {config.preset} preset, seed {config.seed}",
            "Trials": f"{len(trials):,}" + (f", of which {diverged} diverged" if diverged else ""),
            "Child": config.describe_child() if reward.child or verdict else "none",
            **({"Weights": run.inputs.weights} if run.inputs.weights else {}),
            "Reward": reward.describe(),
        }
    )
    yield from _verdict(verdict)
    if rows := findings_table(run, trials, samples.images.shape[1:3]):
        yield html.text("h2", "What helps and what harms")
        yield html.columns(rows[0], rows[1:]) + html.text("p", explanation(rows[0]))
    yield from _classes(run, verdict)
    if not best_first(trials):
        return
    yield from _history(trials, config)
    yield html.text("h2", "The policy" if is_finished else "The policy so far")
    if config.custom_operations and not any(isinstance(op, Operation) for op in operations):
        yield html.text("p", "It may use your own operations, so only the search can draw it.")
    else:
        found = result_of(run, trials, config)
        yield from _policy(
            handed_over(found, verdict, config, samples.images.shape[1:]), samples, config.bands
        )


def _verdict(verdict: Verdict | None) -> Iterator[str]:
    from aajax.report.plots import verdict_plot  # matplotlib is slow to import

    yield html.text("h2", "Verdict")
    if verdict is None:
        yield html.text("p", "There is no verdict, so it is not known whether the policy helps.")
        return
    yield html.text("p", "Fresh children, scored on test images that the search never saw.")
    arms = {
        verdict.label(arm): (each, verdict.interval(arm, deciding=True))
        for arm, each in verdict.deciding.items()
    }
    measure = METRIC_NAMES[verdict.metric]
    plot = verdict_plot(arms, verdict.label(verdict.recommendation), measure)
    yield html.image(plot, "svg+xml", f"Test {measure} with each policy")
    yield html.table(verdict.rows())


def _classes(run: StoredSearch, verdict: Verdict | None) -> Iterator[str]:
    names, scores = run.inputs.class_names, verdict.classes if verdict else {}
    whose = "the verdict's children, on the test images"
    if not scores and run.conclusion:
        scores = run.conclusion.classes
        whose = "the linear head, on the validation images that chose the policy"
    none, found = scores.get("none"), scores.get("found")
    if not (none and found and len(none.values) == len(found.values) == len(names)):
        return
    measure = "average precision" if run.settings.multi_label else "accuracy"
    yield html.text("h2", "Classes")
    yield html.text("p", f"Each class's {measure} for {whose}.")
    yield from class_table(names, np.array(none.values, float), np.array(found.values, float))
    if none.confusion:
        yield from confusion_figure(names, none.matrix(), "Confusion matrix with no policy")
    if found.confusion and found != none:
        yield from confusion_figure(names, found.matrix(), "Confusion matrix with the found policy")


def _history(trials: Sequence[Trial], config: SearchConfig) -> Iterator[str]:
    from aajax.report.plots import operations_plot, rewards_plot

    reward = build_reward(config)
    points = np.array([(trial.trial, trial.reward) for trial in trials if trial.status == "ok"])
    yield html.text("h2", "Reward")
    plot = rewards_plot(points, reward.label, reward.is_fraction)
    yield html.image(plot, "svg+xml", "Reward against trials")
    used = ([name for row in trial.sub_policies for name, _, _ in row] for trial in trials)
    shares = np.array([[each.count(op) / len(each) for op in config.choices] for each in used])
    yield html.text("h2", "Operations chosen")
    plot = operations_plot(shares, config.choices)
    yield html.image(plot, "svg+xml", "Each operation's share of the slots, against trials")


def _policy(policy: Policy, samples: Samples, bands: int | None) -> Iterator[str]:
    yield html.text("p", "Some of the training images, with their classes:")
    display = Display.of(samples.images, bands)
    if note := display.describe():
        yield html.text("p", note)
    pictures = (grid(display(image[None]), 1) for image in samples.images)
    yield html.cards(zip(pictures, samples.class_names, strict=True))
    if policy.sub_policies == PLAIN:
        yield html.text("p", NOTHING_HELPS)
        return
    count, rows = len(policy.codes), policy.sub_policies[:_SHOWN]
    which = f"The first {_SHOWN} of {count} sub-policies" if count > _SHOWN else "Each sub-policy"
    yield html.text(
        "p",
        f"{which}, drawn {DRAWS} times for each of them. "
        "An operation is followed by its probability and its magnitude.",
    )
    captions = (
        "\n".join(f"{name}, {p:g}" + f", {m}" * uses_magnitude(name) for name, p, m in row)
        for row in rows
    )
    grids = islice(sub_policy_grids(policy, samples.images, bands), _SHOWN)
    yield html.cards(zip(grids, captions, strict=True))
