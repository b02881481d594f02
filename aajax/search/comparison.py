"""`compare`: the verdict on any policies, and what it shares with the paper's two analyses."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import flax.linen as nn

from aajax.data.dataset import Dataset
from aajax.data.load import Data
from aajax.distributed.devices import Cluster
from aajax.distributed.hardware import find_cluster
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.policy.file import POLICY_FILE
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.arguments import Arguments, check_arguments, dataset_for
from aajax.runs.config import Request, differences, flatten, override
from aajax.runs.progress import Progress, as_progress, duration
from aajax.runs.workdir import RUNS
from aajax.search.config import (
    BAYESIAN,
    PRESETS,
    ChildConfig,
    SearchConfig,
    preset_config,
    quick_epochs,
)
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.plan import SearchPlan
from aajax.search.results import recommended
from aajax.search.task import Task
from aajax.search.verdict import GIVEN_ARMS, Verdict
from aajax.search.workdir import CompareWorkdir, SearchWorkdir, StoredComparison, StoredSearch
from aajax.train.config import TUNES

_OF_THE_CONTROLS = ("strategy", "moves", "scale", "padded_size", "padded_length")

PolicySource = Policy | PathLike
Policies = PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource]


def compare(
    policies: Policies,
    data: Data,
    *,
    weights: PathLike | None = None,
    tune: str | None = None,
    seeds: int | None = None,
    workdir: PathLike | None = None,
    preset: str | None = None,
    child_arch: str | nn.Module | None = None,
    child_epochs: int | None = None,
    child_learning_rate: float | None = None,
    train_size: int | None = None,
    image_size: int | None = None,
    flip: bool | None = None,
    pad: int | None = None,
    cutout: int | None = None,
    balance: bool | None = None,
    seed: int | None = None,
    custom: Iterable[Operation] = (),
    data_dir: PathLike | None = None,
    skip_unreadable: bool = False,
    bands: int | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    label_separator: str | None = None,
    multi_label: bool | None = None,
    verdict_seeds: int | None = None,
    progress: Progress | bool = True,
) -> Verdict:
    """Measures policies against those that need no search, and against the published ones.

    It trains small models, called children, that differ only in their policy. The same call
    resumes; with a module or an operation of your own, only if you give `workdir`. An argument that
    is None comes from the first search on this data among `policies`, or else from the preset.

    Args:
        policies: a list of `Policy` objects, names, files or search workdirs, or a dict of them by
            the names that the verdict should use. In a list, a `Policy` at index 0 is "policy 0".
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.
        weights: a pretrained model, as `train` takes it. The children are then its fine-tunes, and
            the policies are measured against no policy, RandAugment and TrivialAugment.
        tune: which of its layers a child trains: "head", "last" or "all".
        seeds: how many children each policy gets; 4 by default.
        workdir: the run's folder. By default it is under runs/.
        preset: "quick" or "paper", for that preset's child.
        child_arch: a name such as "small-2", or a Flax module, as for `search`.
        child_epochs: how long a child trains.
        child_learning_rate: its peak learning rate.
        train_size: a child trains on at most this many images.
        image_size: makes the images this many pixels square.
        flip: whether to mirror half of the training images, before the policy.
        pad: pads by this many pixels and crops at random, before the policy.
        cutout: covers a random square with this side, after the policy.
        balance: whether all classes count alike, in batches and scores. By default they do
            if one has twice the images of another.
        seed: 0 by default. The children's seeds follow from it.
        custom: your own operations, if a policy file names them.
        data_dir: where tensorflow-datasets keeps its data.
        skip_unreadable: whether to leave out the images that are missing or unreadable.
        bands: how many channels the images have that are not alpha. With 4, the fourth is a band
            such as near infrared; with 3, it is alpha. By default the data tells.
        file_column: a table's column of paths or images. By default its headers tell.
        label_column: its column of labels, or a list of columns of 0 and 1.
        group_column: its column of groups, such as patients, which no split divides; or "none".
        split_column: its column that says train, validation or test; or "none".
        label_separator: what stands between several labels in one cell.
        multi_label: whether an image can have several labels. By default the cells tell.
        verdict_seeds: the name that `search` has for `seeds`.
        progress: whether to print the plan and the progress.

    Returns:
        The `Verdict`.

    Example:
        >>> from aajax.search import compare
        >>> verdict = compare(["svhn"], "stripes.npz", child_epochs=30, seeds=1, progress=False)
        >>> list(verdict.accuracies)
        ['none', 'flips_and_shifts', 'random', 'trivialaugment', 'published', 'svhn']
    """
    arguments = check_arguments(locals(), preset=PRESETS, tune=TUNES)
    arguments |= check_arguments({"seeds": seeds or verdict_seeds})
    cluster, progress, sources = find_cluster({}), as_progress(progress), named_sources(policies)
    candidates = load_candidates(sources, custom, given=GIVEN_ARMS)
    dataset = dataset_for(arguments)
    has_code = any(policy.custom for policy in candidates.values())
    plan, folder, request = plan_comparison(
        CompareWorkdir, arguments, sources, dataset, cluster, RUNS, progress, has_code
    )
    for policy in candidates.values():
        plan.require_fit(policy.operations)
    progress.say(f"Comparing {', '.join(candidates)} on {dataset.name}")
    with open_comparison(plan, folder, request, progress):
        evaluator = PolicyEvaluator(plan, folder.evaluator_log(), progress)
        stored = folder.sound_verdict()
        announce_time(plan, evaluator.verdict_rounds_left(candidates, stored), progress)
        folder.write_verdict(verdict := evaluator.verdict(candidates, stored), progress)
        if is_free := not folder.outputs.may_be_edited(POLICY_FILE):  # it may be one of `policies`
            folder.write_policy(recommended(verdict, candidates, plan), progress)
    if max(verdict.accuracies, key=verdict.mean) == "none" and not plan.weights:
        progress.say(
            'Too small a child makes every policy look harmful; try `child_arch="small-4"`'
        )
    policy_note = f", and its policy {folder.policy_path}" if is_free else ""
    progress.say(f"The verdict is {folder.verdict_path}{policy_note}")
    return verdict


def named_sources(policies: Policies) -> dict[str, PolicySource]:
    if isinstance(policies, Mapping):
        return {str(name): source for name, source in policies.items()}
    sources = [policies] if isinstance(policies, Policy | str | os.PathLike) else policies
    return {
        f"policy {index}" if isinstance(source, Policy) else os.fspath(source): source
        for index, source in enumerate(sources)
    }


def load_candidates(
    sources: Mapping[str, PolicySource], custom: Iterable[Operation], given: Sequence[str]
) -> dict[str, Policy]:
    """The policies by name, without the `given` arms, which every comparison has anyway."""
    own, candidates = list(custom), {}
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


def plan_comparison(
    kind: type[CompareWorkdir],
    arguments: Arguments,
    sources: Mapping[str, PolicySource],
    dataset: Dataset,
    cluster: Cluster,
    parent: Path,
    progress: Progress,
    has_code: bool = False,
) -> tuple[SearchPlan, CompareWorkdir, Request[ChildConfig]]:
    """The children for this data, and their workdir: the `workdir` argument, or one in `parent`."""
    task, defaults = _task_and_defaults(arguments, sources, dataset, cluster, progress)

    def has_same_data(_: object, run: StoredComparison, child: ChildConfig) -> bool:
        own = task.as_stored(arguments, run.scale, run.settings.bands)
        return _fingerprint(own, child) == run.data

    asked = task.request(arguments, defaults)
    child = ChildConfig(**asked.config.child_settings())
    plain = ChildConfig(**preset_config("quick", "").child_settings())
    plain = override(plain, {"child.epochs": quick_epochs(len(task.data(child).train.labels))})
    # A stored comparison keeps these, which follow from the data and not from a choice.
    implied = {"balance", "bands"}
    implied |= {"child.learning_rate", "child.head_factor"} if task.weights else set()
    chosen = asked.chosen.intersection(flatten(child)) | (
        differences(plain, child).keys() - implied
    )
    request = Request(child, frozenset(chosen))

    if "workdir" in arguments:
        workdir = kind(arguments["workdir"])
    else:
        name = f"{kind.command}-{dataset.name}-seed{child.seed}"
        # The data is part of a new folder's name, so that two datasets may share a name.
        name += f"-{task.data(child).fingerprint['train'][:4]}"
        workdir = kind.find(name, request, has_same_data, parent, has_code)
    if stored := workdir.resumable():
        task = task.as_stored(arguments, stored.scale, stored.settings.bands)
    child = (request := workdir.resume(request)).config
    seeds = arguments.get("seeds", defaults.verdict_seeds)
    config = replace(asked.config, verdict_seeds=seeds, **child.child_settings())
    module = arch if isinstance(arch := arguments.get("child_arch"), nn.Module) else None
    plan = SearchPlan(config, task.data(child), cluster, module=module, weights=task.weights)
    return plan, workdir, request


@contextmanager
def open_comparison(
    plan: SearchPlan, workdir: CompareWorkdir, request: Request[ChildConfig], progress: Progress
) -> Iterator[None]:
    progress.table(plan.describe())
    chosen = tuple(sorted(request.chosen))
    run = StoredComparison(
        settings=request.config, chosen=chosen, data=plan.data.fingerprint, scale=plan.data.scale
    )
    with workdir.open(run, (), progress):
        yield


def announce_time(plan: SearchPlan, rounds: Sequence[Policy], progress: Progress) -> None:
    seconds = plan.seconds_for(len(rounds))
    progress.table(
        {"time": f"about {duration(seconds)}" if rounds else "all children are finished"}
    )


def _task_and_defaults(
    arguments: Arguments,
    sources: Mapping[str, PolicySource],
    dataset: Dataset,
    cluster: Cluster,
    progress: Progress,
) -> tuple[Task, SearchConfig]:
    """The child of the first search on this data, unless the arguments ask for another model."""
    task, preset = Task.of(dataset, arguments, progress), arguments.get("preset", "quick")
    for run in () if "preset" in arguments else _searches_among(sources.values()):
        own, child = task, run.settings
        if run.inputs.weights and not arguments.keys() & {"weights", "child_arch"}:
            own = Task.of(dataset, {"weights": run.inputs.weights}, progress)
        if own.digest != child.weights:
            continue
        is_same = _fingerprint(own, child) == run.data
        if is_same or run.inputs.dataset == dataset.name:
            inherited = {
                name: getattr(child, name) for name in ("image_size", "train_size", "tune")
            }
            defaults = own.defaults(preset, inherited | arguments, cluster)
            settings = child.child_settings()
            del settings["multi_label"]
            if not is_same or "bands" in arguments:
                del settings["bands"]
            if not is_same and "balance" not in run.chosen:
                del settings["balance"]
            # Other layers need other rates, and other data another length.
            if child.weights and not (is_same and defaults.tune == child.tune):
                del settings["child"]
            if child.strategy == BAYESIAN and is_same:  # so that its children are the verdict's
                settings |= {name: getattr(child, name) for name in _OF_THE_CONTROLS}
            return own, replace(defaults, **settings)
    return task, task.defaults(preset, arguments, cluster)


def _fingerprint(task: Task, child: ChildConfig) -> dict[str, str] | None:
    """None if the data cannot be read at this child's sizes."""
    try:
        return task.data(child).fingerprint
    except InputError:
        return None


def _searches_among(sources: Iterable[PolicySource]) -> Iterator[StoredSearch]:
    for source in sources:
        if isinstance(source, Policy) or str(source).lower() in POLICY_NAMES:
            continue
        if (workdir := SearchWorkdir(source)).has_trials():
            yield workdir.read()
