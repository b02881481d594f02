"""`compare`: the verdict on any policies. `transfer` opens its runs in the same way."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.load import Data
from aajax.distributed.devices import Cluster
from aajax.distributed.hardware import find_cluster
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.options import POLICY, PYTHON_ONLY, count, option, takes
from aajax.policy.file import POLICY_FILE, policy_bytes
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.budget import flops_within
from aajax.runs.config import differences, flatten, override
from aajax.runs.progress import Progress, as_progress
from aajax.runs.reading import DataReader, columns_of
from aajax.runs.run import RUNS, Request, Run, open_run
from aajax.runs.workdir import RunRecord
from aajax.search.children.training import Children
from aajax.search.config import (
    PRETRAINED,
    ChildConfig,
    SearchConfig,
    preset_config,
    quick_epochs,
    with_epochs,
)
from aajax.search.options import ChildOptions
from aajax.search.task import Task
from aajax.search.trials import TRIALS, TrialLog
from aajax.search.verdict.judge import Judge, recommended
from aajax.search.verdict.verdict import GIVEN_ARMS, Verdict
from aajax.search.workdir import VERDICT, SearchRecord, SearchWorkdir, VerdictWorkdir
from aajax.train.weights import load_weights

# With these settings of a search, the controls get the same children as in its own verdict.
_OF_THE_CONTROLS = ("moves", "extras", "scale", "padded_size", "padded_length")

PolicySource = Policy | PathLike
Policies = PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource]


@dataclass(frozen=True)
class CompareOptions(ChildOptions):
    """The comparison."""

    policies: Policies
    data: Data
    _: KW_ONLY
    seeds: int | None = option("another name for `verdict_seeds`", count(1, 1000))
    custom: Iterable[Operation] = option(
        "your own operations, if a policy file names them", PYTHON_ONLY, default=()
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.verdict_seeds == 0 and not self.seeds:
            raise InputError("a comparison needs `verdict_seeds` of 1 or more")


@dataclass(frozen=True, kw_only=True)
class CompareRecord(RunRecord):
    settings: ChildConfig
    pixel_scale: PixelScale = EIGHT_BITS


class CompareWorkdir(VerdictWorkdir[CompareRecord]):
    command = "compare"
    files = (VERDICT, f"verdict_{TRIALS}")
    record_type = CompareRecord

    def has_results(self, record: CompareRecord) -> bool:
        return self.outputs.exists(self.files[-1])


Comparison = Run[CompareWorkdir, CompareRecord, Children]


@takes(CompareOptions)
def compare(options: CompareOptions) -> Verdict:
    """Measures policies against those that need no search, and against the published ones.

    It trains small models, called children, that differ only in their policy. With `weights` they
    are fine-tunes, and the rivals are no policy, RandAugment and TrivialAugment. The same call
    resumes; with a module or an operation of your own, only if you give `workdir`. An argument that
    is None comes from the first search on this data among `policies`, or else from the preset.

    Args:
        policies: a list of `Policy` objects, names, files or search workdirs, or a dict of them by
            the names that the verdict should use. In a list, a `Policy` at index 0 is "policy 0".
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.

    Returns:
        The `Verdict`.

    Example:
        >>> from aajax.search import compare
        >>> verdict = compare(["svhn"], "stripes.npz", child_epochs=30, seeds=1, progress=False)
        >>> list(verdict.accuracies)
        ['none', 'flips_and_shifts', 'random', 'trivialaugment', 'published', 'svhn']
    """
    cluster, progress = find_cluster(), as_progress(options.progress)
    candidates = load_candidates(options, given=GIVEN_ARMS)
    run = open_comparison(options, candidates, cluster, progress)
    return run_comparison(run, candidates, progress)


def run_comparison(run: Comparison, candidates: dict[str, Policy], progress: Progress) -> Verdict:
    children, workdir = run.setup, run.workdir
    progress.say(f"Comparing {', '.join(candidates)}")
    progress.table(children.describe())
    with run.start(progress):
        judge = Judge(children, TrialLog.named(workdir.path, "verdict"), progress)
        verdict = judge.verdict(candidates, workdir.sound_verdict())
        workdir.write_verdict(verdict, progress)
        # An edited policy.json stays, because it may be one of the policies that were compared.
        is_free = not workdir.outputs.is_edited(POLICY_FILE)
        if is_free:
            best = recommended(verdict, candidates, children.config, children.setup.image_shape)
            workdir.outputs.write(POLICY_FILE, policy_bytes(best), progress)
    if max(verdict.accuracies, key=verdict.mean) == "none" and not children.config.weights:
        progress.say(
            'Too small a child makes every policy look harmful; try `child_arch="small-4"`'
        )
    policy_note = f", and its policy {workdir.path / POLICY_FILE}" if is_free else ""
    progress.say(f"The verdict is {workdir.path / VERDICT}{policy_note}")
    return verdict


def load_candidates(options: CompareOptions, given: Sequence[str]) -> dict[str, Policy]:
    """Returns the policies by name, without the `given` arms, which every comparison has anyway."""
    sources, own, candidates = _named_sources(options.policies), list(options.custom or ()), {}
    for name, source in sources.items():
        if name.lower() not in given:
            candidates[name] = (
                source if isinstance(source, Policy) else load_policy(source, custom=own)
            )
        elif source != name:
            raise InputError(f"{name!r} is the name of a built-in arm; give it another name")
    if not candidates:
        raise InputError(f"every comparison has {', '.join(sources or given)}; name another policy")
    return candidates


def open_comparison(
    options: CompareOptions,
    candidates: Mapping[str, Policy],
    cluster: Cluster,
    progress: Progress,
    kind: type[CompareWorkdir] = CompareWorkdir,
    parent: Path = RUNS,
) -> Comparison:
    """Decides the children, and finds the run that these options continue. It writes nothing."""
    searches = list(_searches_among(_named_sources(options.policies).values()))
    remembered = columns_of([*(folder.path for folder in searches), options.weights])
    reader = DataReader(options.data, options, remembered)
    flops = flops_within(PRETRAINED.budget or 0, cluster)
    task, defaults = _task_and_defaults(options, reader, searches, cluster, flops, progress)
    config = override(defaults, given := task.given())
    config = replace(config, verdict_seeds=options.seeds or config.verdict_seeds)

    child, data = ChildConfig(**config.values_of(ChildConfig)), task.data(config)
    usual = task.with_cheaper_child(preset_config("quick", ""), flops)
    usual = with_epochs(usual, quick_epochs(len(data.train.labels)))
    # These follow from the data or the weights, so a stored comparison keeps its own.
    measured = {"balance", "bands", "whole_from", "near_copies"}
    measured |= {"child.learning_rate", "child.head_factor"} if task.weights else set()
    chosen = {*given, *task.implied(config.preset), *differences(usual, child).keys() - measured}
    # The data is part of a new folder's name, so that two datasets may share a name.
    name = f"{kind.command}-{task.dataset.name}-seed{child.seed}-{data.fingerprint['train'][:4]}"
    has_code = any(policy.custom for policy in candidates.values())
    request = Request(
        name, child, frozenset(chosen.intersection(flatten(child))), has_code=has_code
    )

    def set_up(
        request: Request[ChildConfig], _: CompareWorkdir, stored: CompareRecord | None
    ) -> tuple[CompareRecord, Children]:
        data = task.data(request.config, stored.pixel_scale if stored else None)
        record = CompareRecord(
            settings=request.config,
            chosen=tuple(sorted(request.chosen)),
            data=data.fingerprint,
            table=reader.table,
            pixel_scale=data.scale,
        )
        own = replace(config, **request.config.values_of(ChildConfig))
        return record, Children(own, task.setup(data))

    run = open_run(kind, options.workdir, lambda _: request, set_up, parent)
    for policy in candidates.values():
        run.setup.require_fit(policy.operations)
    return run


def _task_and_defaults(
    options: CompareOptions,
    reader: DataReader,
    searches: Sequence[SearchWorkdir],
    cluster: Cluster,
    flops: float,
    progress: Progress,
) -> tuple[Task, SearchConfig]:
    """Returns the child of the first search on this data, unless the options ask for another."""

    @cache
    def task_with(source: str) -> Task:
        own = replace(options, weights=source or None)
        weights = load_weights(own, reader.dataset, own.child_arch, progress)
        return Task(own, reader, weights, cluster, progress)

    for record in () if options.preset else (folder.read() for folder in searches):
        inherited = "" if options.child_arch else record.inputs.weights
        task = task_with(str(options.weights or inherited))
        if defaults := _inherited(record, task, flops):
            return task, defaults
    task = task_with(str(options.weights or ""))
    return task, task.defaults(options.preset_name, flops)


def _inherited(record: SearchRecord, task: Task, flops: float) -> SearchConfig | None:
    """Returns the defaults with that search's child; None if it had other data or weights."""
    search = replace(record.config, cuts_test=True)
    if search.weights != (task.weights.digest if task.weights else ""):
        return None
    is_same = False
    with suppress(InputError):  # The data cannot be read at that child's sizes.
        is_same = (
            task.data(replace(search, cuts_test=record.settings.cuts_test)).fingerprint
            == record.data
        )
    if not is_same and record.inputs.dataset != task.dataset.name:
        return None
    sizes = {name: getattr(search, name) for name in ("image_size", "train_size", "tune")}
    defaults, settings = task.defaults("quick", flops, **sizes), search.values_of(ChildConfig)
    del settings["multi_label"]
    if not is_same:
        measured = {"balance", "flip"} if search.weights else {"balance"}
        for name in ("bands", "whole_from", "near_copies", *measured.difference(record.chosen)):
            del settings[name]
    # Other layers need other rates, and other data another length.
    if search.weights and not (is_same and defaults.tune == search.tune):
        del settings["child"]
    controls: dict[str, Any] = {name: getattr(search, name) for name in _OF_THE_CONTROLS if is_same}
    return replace(defaults, **settings, **controls)


def _named_sources(policies: Policies) -> dict[str, PolicySource]:
    checked = partial(POLICY.check, "each of `policies`")
    if isinstance(policies, Mapping):
        return {str(name): checked(source) for name, source in policies.items()}
    is_several = isinstance(policies, Iterable) and not isinstance(policies, str)
    sources: Any = policies if is_several else [policies]
    return {
        f"policy {index}" if isinstance(source, Policy) else os.fspath(source): source
        for index, source in enumerate(map(checked, sources))
    }


def _searches_among(sources: Iterable[PolicySource]) -> Iterator[SearchWorkdir]:
    for source in sources:
        if isinstance(source, Policy) or str(source).lower() in POLICY_NAMES:
            continue
        if (workdir := SearchWorkdir(source)).outputs.exists(TRIALS):
            yield workdir
