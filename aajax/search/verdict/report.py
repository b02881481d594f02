"""report.html, made from what a search has written so far."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from aajax.errors import InputError
from aajax.files import PathLike
from aajax.policy.display import Size, in_units
from aajax.policy.file import POLICY_FILE, policy_bytes
from aajax.policy.load import load_policy
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.report import html
from aajax.report.classes import class_table, confusion_figure
from aajax.report.pictures import DRAWS, Display, grid, side_by_side, sub_policy_grids
from aajax.runs.config import is_custom
from aajax.runs.progress import Progress, as_progress
from aajax.search.config import SearchConfig
from aajax.search.findings import explanation, findings_table, findings_text
from aajax.search.methods import METHODS
from aajax.search.result import what_the_file_holds
from aajax.search.space import PLAIN
from aajax.search.trials import Trial, best_first
from aajax.search.verdict.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import REPORT, Samples, SearchRecord, SearchWorkdir, TargetSamples
from aajax.train.metrics import METRIC_NAMES

_SHOWN = 25  # sub-policies


def report(workdir: PathLike, progress: Progress | bool = True) -> Path:
    """Writes the report of a search, even of one that is still running, and returns its path."""
    write_report(folder := SearchWorkdir(workdir), as_progress(progress))
    return folder.path / REPORT


def write_report(
    workdir: SearchWorkdir, progress: Progress, custom: Sequence[Operation] = ()
) -> None:
    """Without `custom`, it cannot draw a policy that may have the user's own operations."""
    page = html.document(_sections(workdir, custom))
    workdir.outputs.write(REPORT, page.encode(errors="replace"), progress)


def stored_findings(folder: Path, size: Size | None) -> tuple[str, Size | None]:
    """Returns a search's findings as text, and the image size at which their lengths are given.

    That is the child's, unless `size` is given. The text is empty if the folder holds no findings.
    """
    with suppress(InputError):
        record = (workdir := SearchWorkdir(folder)).read()
        size = size or _size_of(record.config, workdir.read_samples(record.inputs.class_names))
        if conclusion := record.conclusion_after(len(workdir.trial_log(record.config).trials)):
            return findings_text(conclusion.findings, record.config, size), size
    return "", size


def _size_of(config: SearchConfig, samples: Samples) -> Size:
    """Returns that of a child's input. A fine-tune crops it from larger images."""
    return (config.image_size,) * 2 if config.image_size else samples.images.shape[1:3]


def _sections(workdir: SearchWorkdir, custom: Sequence[Operation]) -> Iterator[str]:
    record, verdict = workdir.read(), workdir.read_verdict()
    config, inputs, method = record.config, record.inputs, METHODS[record.config.method]
    trials = sorted(workdir.trial_log(config).trials, key=lambda trial: trial.trial)
    conclusion, samples = (
        record.conclusion_after(len(trials)),
        workdir.read_samples(inputs.class_names),
    )
    size = _size_of(config, samples)
    title = f"A policy for {inputs.dataset}"
    yield html.text("title", title) + html.text("h1", title)
    if not conclusion:
        count = f"{len(trials):,} of {config.samples:,}" if config.samples else f"{len(trials):,}"
        yield html.text("p", f"This search is unfinished, at {count} trials.", "warning")
    if verdict:
        yield html.text(
            "p", verdict.conclusion(), "warning" if verdict.is_unverified else "verdict"
        )
    if warning := method.warning(config, record.state):
        yield html.text("p", warning, "warning")
    diverged = sum(trial.status == "diverged" for trial in trials)
    has_children = (verdict and verdict.accuracies) or any(trial.epochs for trial in trials)
    yield html.table(
        {
            "Search": f"{config.strategy}, {config.preset} preset, seed {config.seed}",
            "Trials": f"{len(trials):,}" + (f", of which {diverged} diverged" if diverged else ""),
            "Child": config.describe_child() if has_children else "none",
            **({"Weights": inputs.weights} if inputs.weights else {}),
            "Reward": method.reward(config).describe(),
        }
    )
    found = None
    if conclusion and (custom or not config.custom_operations):
        found = Policy.from_sub_policies(
            conclusion.sub_policies, conclusion.scale, bins=conclusion.bins, custom=custom
        )
    if samples.of_target:
        yield from _target(samples.of_target, found, config.bands)
    yield from _verdict(verdict)
    if conclusion and conclusion.findings:
        rows = findings_table(conclusion.findings, config, size)
        yield html.text("h2", "What helps and what harms")
        yield html.columns(rows[0], rows[1:]) + html.text("p", explanation(rows[0]))
    yield from _classes(record, verdict)
    if not (ranked := best_first(trials)):
        return
    yield from _history(trials, config, method.reward(config).label)
    has_policy = conclusion and workdir.outputs.exists(POLICY_FILE)
    yield html.text("h2", "The policy" if has_policy else "The best trial so far")
    if config.custom_operations and not custom:
        yield html.text("p", "It may use your own operations, so only the search can draw it.")
    elif found and has_policy:
        is_edited = workdir.outputs.is_edited(POLICY_FILE, policy_bytes(found))
        if holds := what_the_file_holds(verdict, is_edited):
            yield html.text("p", holds)
        policy = load_policy(workdir.path / POLICY_FILE, custom=custom)
        yield from _policy(policy, samples, config.bands, size)
    else:
        yield from _policy(config.policy(ranked[0].sub_policies), samples, config.bands, size)


def _target(samples: TargetSamples, found: Policy | None, bands: int | None) -> Iterator[str]:
    policy = found if found and found.sub_policies != PLAIN else None
    pictures, note = side_by_side(policy, samples.training, samples.target, bands)
    captions = ["Training photos", *["The same, after the found policy"] * bool(policy)]
    yield html.text("h2", "The target")
    yield html.text("p", f"{samples.differences} {note}".strip())
    yield html.cards(zip(pictures, [*captions, "Target photos"], strict=True), is_wide=True)


def _verdict(verdict: Verdict | None) -> Iterator[str]:
    from aajax.report.plots import verdict_plot  # matplotlib is slow to import

    yield html.text("h2", "Verdict")
    if not (verdict and verdict.accuracies):
        reason = "No labeled target photo tested it" if verdict else "There is no verdict"
        yield html.text("p", f"{reason}, so it is not known whether the policy helps.")
        return
    images = "test images" if verdict.target_labels is None else "labeled target photos"
    yield html.text("p", f"Fresh children, scored on {images} that the search never saw.")
    arms = {
        verdict.label(arm): (each, verdict.interval(arm, deciding=True))
        for arm, each in verdict.deciding.items()
    }
    measure = METRIC_NAMES[verdict.metric]
    plot = verdict_plot(arms, verdict.label(verdict.recommendation), measure)
    yield html.image(plot, "svg+xml", f"Test {measure} with each policy")
    yield html.table(verdict.rows())


def _classes(run: SearchRecord, verdict: Verdict | None) -> Iterator[str]:
    names, scores = run.inputs.class_names, verdict.classes if verdict else {}
    whose = "the verdict's children, on the test images"
    if not scores and run.conclusion and not run.settings.target:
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


def _history(trials: Sequence[Trial], config: SearchConfig, label: str) -> Iterator[str]:
    from aajax.report.plots import operations_plot, rewards_plot

    points = np.array([(trial.trial, trial.reward) for trial in trials if trial.status == "ok"])
    yield html.text("h2", "Reward")
    plot = rewards_plot(points, label, not is_custom(config.reward))
    yield html.image(plot, "svg+xml", "Reward against trials")
    used = ([name for row in trial.sub_policies for name, _, _ in row] for trial in trials)
    shares = np.array([[each.count(op) / len(each) for op in config.choices] for each in used])
    yield html.text("h2", "Operations chosen")
    plot = operations_plot(shares, config.choices)
    yield html.image(plot, "svg+xml", "Each operation's share of the slots, against trials")


def _policy(policy: Policy, samples: Samples, bands: int | None, size: Size) -> Iterator[str]:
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
        "An operation is followed by its probability and its strength.",
    )

    def caption(name: str, probability: float, magnitude: int) -> str:
        strength = in_units(name, magnitude, policy.scale, policy.bins, size)
        return ", ".join(filter(None, (name, f"{probability:.0%}", strength)))

    captions = ("\n".join(caption(*entry) for entry in row) for row in rows)
    grids = islice(sub_policy_grids(policy, samples.images, bands), _SHOWN)
    yield html.cards(zip(grids, captions, strict=True))
