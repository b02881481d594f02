"""`search`: from its arguments to a workdir that is ready for the loop."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import flax.linen as nn

from aajax.data.load import Data
from aajax.distributed.devices import Cluster
from aajax.distributed.forecast import forecast
from aajax.distributed.hardware import find_cluster
from aajax.distributed.tpus import tpu_named
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy
from aajax.runs.arguments import Arguments, check_arguments, dataset_for
from aajax.runs.config import Request
from aajax.runs.progress import Progress, as_progress, duration
from aajax.search.budget import PREPARING_SHARE, Budget
from aajax.search.child_steps import round_up_to_devices
from aajax.search.config import BAYESIAN, PRESETS, SearchConfig
from aajax.search.loop import SearchResult, run_search
from aajax.search.plan import SearchPlan, now
from aajax.search.programs import search_programs
from aajax.search.rewards import REWARDS, build_reward
from aajax.search.strategies import STRATEGIES, Strategy, build_strategy
from aajax.search.task import Task
from aajax.search.workdir import SearchInputs, SearchWorkdir, StoredSearch
from aajax.train.config import TUNES

TO_SAVE_MEMORY = (
    "lower `image_size`, `train_size` or `children_per_device`, or use a smaller `child_arch`"
)


def search(
    data: Data,
    *,
    weights: PathLike | None = None,
    tune: str | None = None,
    budget: str | float | None = None,
    samples: int | None = None,
    workdir: PathLike | None = None,
    preset: str | None = None,
    strategy: str | Strategy | None = None,
    reward: str | Callable[[Policy], float] | None = None,
    operations: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    scale: str | None = None,
    samples_per_update: int | None = None,
    verdict_seeds: int | None = None,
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
    data_dir: PathLike | None = None,
    skip_unreadable: bool = False,
    bands: int | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    label_separator: str | None = None,
    multi_label: bool | None = None,
    children_per_device: int | None = None,
    tpu: str | None = None,
    simulate: bool = False,
    compile_only: bool = False,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    progress: Progress | bool = True,
) -> SearchResult | Any:
    """Searches for an augmentation policy, and then measures whether it helps.

    It tries many policies, each on a child: a small model that is trained only to score that
    policy. The same call resumes a search that was stopped. An argument that is None comes from
    the preset.

    Args:
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.
        weights: the pretrained model that you will fine-tune, as `train` takes it. The search
            then scores policies by that model's features, and its budget is "10m" by default.
        tune: which of its layers a child trains: "head", "last" or "all".
        budget: how long to search, such as "10m", or in seconds. The verdict's time is extra.
        samples: how many policies to try, in place of `budget`. Raise it to extend a search.
        workdir: the run's folder. By default it is under runs/. A search with code of your own
            resumes only if you give it.
        preset: "quick", or "paper" for the paper's settings, which is the default with `tpu`.
        strategy: "bayesian", "ppo", "random", "evolution", or a new object with the methods
            `ask(seed)`, which returns sub-policies, and `tell(all_sub_policies, rewards)`. The
            default is "bayesian", or "ppo" with the paper's preset, `tpu`, `weights` or a `reward`.
        reward: "smooth_accuracy", "accuracy", "fine_tune", "features", or a function from a
            `Policy` to a number to maximize.
        operations: all the names to choose from, and any `Operation` of your own.
        exclude: operations to leave out, such as "FlipX".
        scale: what the magnitudes mean.
        samples_per_update: how many policies are scored between two updates of the strategy.
        verdict_seeds: how many children each policy gets in the verdict; 0 skips the verdict.
        child_arch: a name such as "small-2", or a Flax module. The module is called as
            `module(images, train=...)` on standardized images, and returns logits.
        child_epochs: how long a full-length child trains.
        child_learning_rate: its peak learning rate. That of a fine-tune follows in proportion.
        train_size: a child trains on at most this many images.
        image_size: makes the images this many pixels square.
        flip: whether to mirror half of the training images, before the policy.
        pad: pads by this many pixels and crops at random, before the policy.
        cutout: covers a random square with this side, after the policy.
        balance: whether all classes count alike, in batches and scores. By default they do
            if one has twice the images of another.
        seed: 0 by default. The same seed and number of samples give the same policy.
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
        children_per_device: 1 on a CPU by default, and as many as fill an accelerator.
        tpu: the type of TPU that this must run on, such as "v3-8".
        simulate: whether to run on as many CPU devices as that TPU has.
        compile_only: whether only to compile for that TPU.
        coordinator: HOST:PORT of process 0, for several hosts outside Cloud TPU and Slurm.
        num_processes: how many hosts there are.
        process_id: this host's number, from 0.
        progress: whether to print the plan and the progress.

    Returns:
        A `SearchResult`. With `compile_only`, the compiler's estimates of `memory` and `seconds`.

    Example:
        >>> from aajax import load_policy
        >>> from aajax.search import search
        >>> result = search(
        ...     "stripes.npz", samples=4, child_epochs=30, verdict_seeds=0, progress=False,
        ...     operations=["FlipX", "Shift", "Contrast"],
        ... )
        >>> len(result.trials), result.policy == load_policy(result.workdir)
        (4, True)
    """
    arguments = check_arguments(
        locals(), preset=PRESETS, strategy=STRATEGIES, reward=REWARDS, scale=SCALES, tune=TUNES
    )
    start = now()
    if budget and compile_only:
        raise InputError("`budget` times the real devices; with `compile_only`, give `samples`")
    cluster = find_cluster(arguments)
    progress, dataset = as_progress(progress, cluster.host), dataset_for(arguments)
    task = Task.of(dataset, arguments, progress)
    defaults = task.search_defaults(arguments, cluster)
    filled = round_up_to_devices(defaults.samples_per_update, cluster, children_per_device or 1)
    request = task.request(
        arguments, replace(defaults, samples_per_update=filled) if tpu else defaults
    )
    asked = request.config
    if asked.reward == "features" and cluster.hosts > 1:
        raise InputError('features are computed on one host; on several, use `preset="paper"`')
    if not compile_only:
        folder, request = _workdir_for(task, request, arguments, cluster)
        asked, request = request.config, _resume(folder, request, arguments)

    config, module = request.config, child_arch if isinstance(child_arch, nn.Module) else None
    if not compile_only and (stored := folder.resumable()):
        task = task.as_stored(arguments, stored.scale, stored.settings.bands)
        start -= stored.spent
    clock = Budget(config.budget, start) if config.budget and not config.samples else None
    deadline = start + PREPARING_SHARE * clock.seconds if clock else math.inf
    decoded = task.data(config)
    plan = SearchPlan(config, decoded, cluster, children_per_device, module, task.weights, deadline)
    progress.say(f"Searching for a policy for {dataset.name}, with the {config.preset} preset")
    why = ""
    if config.samples_per_update != asked.samples_per_update:
        why = " (as this run began)"
    elif tpu and not samples_per_update and filled != defaults.samples_per_update:
        why = f" (rounded up from {defaults.samples_per_update} to fill the {tpu})"
    progress.table(_describe(plan, why))
    proposer = build_strategy(config, strategy)
    if tpu and compile_only:
        programs = search_programs(plan, proposer)
        return forecast(programs, tpu_named(tpu), TO_SAVE_MEMORY, progress.table)

    source = os.fspath(data) if isinstance(data, str | os.PathLike) else ""
    run = StoredSearch(
        settings=config,
        chosen=tuple(sorted(request.chosen)),
        data=plan.data.fingerprint,
        inputs=SearchInputs(dataset.name, source, decoded.class_names, task.source),
        scale=decoded.scale,
    )
    with folder.open(run, request.free, progress):
        return run_search(plan, folder, clock, proposer, reward, progress)


def _workdir_for(
    task: Task, request: Request[SearchConfig], arguments: Arguments, cluster: Cluster
) -> tuple[SearchWorkdir, Request[SearchConfig]]:
    """If no strategy is named, a stored run keeps its own, and with it that strategy's defaults."""
    asked = request.config

    def has_same_data(_: object, run: StoredSearch, config: SearchConfig) -> bool:
        own = task.as_stored(arguments, run.scale, run.settings.bands)
        return run.data == own.data(config).fingerprint

    def find(request: Request[SearchConfig]) -> SearchWorkdir:
        if "workdir" in arguments:
            return SearchWorkdir(arguments["workdir"])
        return SearchWorkdir.find(
            f"search-{task.dataset.name}-{asked.preset}-seed{asked.seed}",
            request,
            has_same_data,
            has_code=bool(asked.custom_operations),
        )

    folder = find(request)
    if asked.strategy == BAYESIAN and "strategy" not in arguments:
        other = task.request(arguments, task.defaults(asked.preset, arguments, cluster))
        stored = folder if folder.resumable() else find(other)
        if (run := stored.resumable()) and run.settings.strategy != BAYESIAN:
            return stored, other
    return folder, request


def _resume(
    workdir: SearchWorkdir, request: Request[SearchConfig], arguments: Arguments
) -> Request[SearchConfig]:
    """The request as the run in `workdir` continues it, if there is one."""
    if not (run := workdir.resumable()):
        if arguments.keys() >= {"budget", "samples"}:
            raise InputError("`budget` takes the place of `samples` in a new search; give only one")
        return request
    old = run.settings.samples
    if "budget" in arguments and (not old or "samples" in arguments):  # it decides nothing yet
        request = replace(request, free=request.free | {"budget"})
    request = workdir.resume(request, kept=("budget", "samples_per_update"))
    if not (new := request.config.samples):  # it keeps the number that its budget gave
        request, new = replace(request, config=replace(request.config, samples=old)), old
    if not new and not request.config.budget:
        raise InputError(f"the run in {workdir.path} has no length; give `samples` or `budget`")
    if new and any(trial.trial >= new for trial in workdir.trial_log(run.settings).trials):
        workdir.refuse_changes({"samples": (old, new)})
    return request


def _describe(plan: SearchPlan, why: str) -> dict[str, str]:
    config, rows, reward = plan.config, plan.describe(), build_reward(plan.config)
    if not reward.child and not config.verdict_seeds:  # no child trains
        del rows["baseline"], rows["children"], rows["devices"]
    count = f"{config.samples:,} samples"
    if config.budget and not config.samples:
        count = f"as many samples as fit in {duration(config.budget)}"
    arms = "no policy, flips and shifts, random ones, TrivialAugment, published and found"
    if config.weights:
        arms = "no policy, RandAugment, TrivialAugment and the found one"
    return rows | {
        "policies": f"{count} by {config.strategy}, {config.samples_per_update} an update{why}, "
        f"from {len(config.moves + config.operations)} operations on the {config.scale} scale",
        "reward": reward.describe(),
        "verdict": f"{arms}, {config.verdict_seeds} seed(s) each"
        if config.verdict_seeds
        else "skipped",
    }
