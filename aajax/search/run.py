"""`open_search`: from the options of a search to its settings, data and workdir.

Every setting is decided here, and none changes later. It writes nothing and trains nothing.
"""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aajax.data.dataset import Dataset
from aajax.data.splits.cuts import HELD_OUT_PARTS, MAX_HELD_OUT
from aajax.data.splits.target_cut import FEWEST_LABELS
from aajax.data.target import load_target
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.operations import Operation, operation_set
from aajax.runs.budget import flops_within
from aajax.runs.config import differences, flatten, override
from aajax.runs.progress import Progress
from aajax.runs.reading import DataReader, columns_of
from aajax.runs.run import Request, Run, open_run
from aajax.search.budget import LAPTOP_FLOPS
from aajax.search.children.setup import Setup
from aajax.search.children.steps import round_up_to_devices
from aajax.search.config import PRETRAINED, SearchConfig, describe_operation, preset_config
from aajax.search.methods import METHODS, method_for
from aajax.search.options import SearchOptions
from aajax.search.task import Task
from aajax.search.workdir import SearchInputs, SearchRecord, SearchWorkdir
from aajax.train.weights import load_weights

SearchRun = Run[SearchWorkdir, SearchRecord, Setup]


def open_search(options: SearchOptions, cluster: Cluster, progress: Progress) -> SearchRun:
    """Returns the stored search that these options continue, or else a new one."""
    reader = DataReader(options.data, options, columns_of([options.weights]), options.compile_only)
    weights = load_weights(options, reader.dataset, options.child_arch, progress)
    # Copies of held-out images may stay in the target, because its own photos are the test.
    source = replace(reader.dataset.for_search or reader.dataset, validation=None, test=None)
    task = Task(options, reader, weights, cluster, progress, load_target(options, source))
    # A search of so many `samples` gives the same policy whatever the number of cores.
    seconds: Any = options.budget or PRETRAINED.budget
    flops = (
        LAPTOP_FLOPS if options.samples and not options.budget else flops_within(seconds, cluster)
    )
    preset = task.defaults(options.preset_name, flops, cuts_test=_cuts_test(options, task))

    def ask(stored: SearchRecord | None) -> Request[SearchConfig]:
        # The moves follow from the shape of the child's images, which a stored search keeps.
        own = replace(preset, image_size=stored.settings.image_size) if stored else preset
        request = _request(method_for(options), options, task, own)
        if not stored:
            return request
        if _keeps_method(stored, options):
            with suppress(InputError):  # The options do not suit that method.
                request = _request(stored.settings.method, options, task, own)
        return _continuing(stored, request, options)

    def set_up(
        request: Request[SearchConfig], _: SearchWorkdir, stored: SearchRecord | None
    ) -> tuple[SearchRecord, Setup]:
        data = task.data(request.config, stored.pixel_scale if stored else None)
        source = os.fspath(options.data) if isinstance(options.data, str | os.PathLike) else ""
        names = task.dataset.name, source, data.class_names, weights.source if weights else ""
        record = SearchRecord(
            settings=request.config,
            chosen=tuple(sorted(request.chosen)),
            data=data.fingerprint,
            table=reader.table,
            inputs=SearchInputs(*names),
            pixel_scale=data.scale,
        )
        return record, task.setup(data, options.children_per_device)

    run = open_run(SearchWorkdir, options.workdir, ask, set_up, is_new=options.compile_only)
    _check_length(run, options)
    return run


def _request(
    method: str, options: SearchOptions, task: Task, preset: SearchConfig
) -> Request[SearchConfig]:
    """Returns the preset, with a method's defaults and then the options applied."""
    config = METHODS[method].configure(replace(preset, method=method), options, task)
    if options.tpu:
        size, children = config.samples_per_update, options.children_per_device or 1
        size = round_up_to_devices(size, task.cluster, children)
        config = replace(config, samples_per_update=size)
    if options.budget or options.samples:  # Each takes the place of the other's default.
        config = replace(config, samples=0, budget=None)
    given = task.given() | _operations(options, config)
    chosen = {"preset", *given, *task.implied(config.preset)}
    return Request(
        name=f"search-{task.dataset.name}-{config.preset}-seed{given.get('seed', config.seed)}",
        config=override(config, given),
        chosen=frozenset(chosen if config.cuts_test else {*chosen, "cuts_test"}),
        free=frozenset({"samples", "verdict_seeds"}),
        kept=frozenset({"budget", "samples_per_update"} if options.workdir else ()),
        has_code=bool(given.get("custom_operations")),
    )


def _keeps_method(stored: SearchRecord, options: SearchOptions) -> bool:
    """A stored search keeps its method if that was the default then, or if its folder is named."""
    was_default = not {"strategy", "reward"}.intersection(stored.chosen)
    return not options.strategy and (was_default or bool(options.workdir))


def _continuing(
    stored: SearchRecord, request: Request[SearchConfig], options: SearchOptions
) -> Request[SearchConfig]:
    """Returns the request with what a stored search keeps: its cut, its length and its child."""
    old, asked = stored.settings, flatten(request.config)
    if options.samples and not METHODS[old.method].takes_samples:
        raise InputError(
            f"this search is {old.strategy}, so `samples` cannot extend it. For so many trials, "
            'give `strategy="ppo"`, and another `workdir` if you named one'
        )
    if options.verdict_seeds != 0 and not old.cuts_test:
        used = (
            "chose by all labeled target photos" if old.target else "trained on all of its images"
        )
        raise InputError(
            f"this search had `verdict_seeds=0` and {used}, so none is left "
            "for a verdict. Keep `verdict_seeds=0`, or choose another `workdir`"
        )
    kept = {"cuts_test": old.cuts_test, "samples": request.config.samples or old.samples}
    for name, (setting, allowed) in differences(old, stored.config).items():
        if name in request.chosen - request.free and asked[name] != allowed:
            raise InputError(
                f"the budget of this search changed {name} to {allowed}, so it cannot go on with "
                f"{asked[name]}; choose another `workdir`"
            )
        kept.setdefault(name, setting)  # The user may name what the budget chose.
    # In a named folder, a budget may change until it has ended. Beside `samples` it has no effect.
    is_open = options.workdir and options.budget and (options.samples or not stored.config.samples)
    free = request.free | {"budget"} if is_open else request.free
    # A search without extras has none to exclude.
    chosen = request.chosen if old.extras else request.chosen - {"extras"}
    return replace(request, config=override(request.config, kept), chosen=chosen, free=free)


def _operations(options: SearchOptions, defaults: SearchConfig) -> dict[str, tuple[str, ...]]:
    if options.operations is None and not options.exclude:
        return {}
    names = operation_set(defaults.operations if options.operations is None else options.operations)
    own = [name for name in names if isinstance(name, Operation)]
    excluded = operation_set(options.exclude or (), own)
    excluded += ("ZoomIn", "ZoomOut") if "Zoom" in excluded else ()
    if not (kept := tuple(name for name in names if name not in excluded)):
        reason = "`exclude` leaves no operation" if names else "`operations` is empty"
        raise InputError(f"{reason}, so there is nothing to search")
    ranges = tuple(describe_operation(name) for name in own if name in kept)
    settings = {"operations": kept, "custom_operations": ranges}
    for setting, usual in (("moves", defaults.moves), ("extras", defaults.extras)):
        left = tuple(name for name in usual if name not in excluded and options.operations is None)
        settings |= {setting: left} if left != usual else {}
    return settings


def _cuts_test(options: SearchOptions, task: Task) -> bool:
    """Without a verdict, test images are cut only if the children can spare them."""
    dataset: Dataset = task.dataset
    if task.target:  # With too few labels nothing is cut, so `verdict_seeds` may change later.
        return options.verdict_seeds != 0 or len(task.target.labeled) < FEWEST_LABELS
    if options.verdict_seeds != 0 or dataset.test or dataset.official:
        return True
    preset = PRETRAINED if task.weights else preset_config(options.preset_name, dataset.name)
    count, parts = len(dataset.train), 1 if dataset.validation else 2
    left = count - parts * min(count // HELD_OUT_PARTS, MAX_HELD_OUT)
    return left >= (options.train_size or preset.train_size)


def _check_length(run: SearchRun, options: SearchOptions) -> None:
    config = run.record.config
    if not run.stored:
        if options.budget and options.samples:
            raise InputError("`budget` takes the place of `samples` in a new search; give only one")
    elif not (config.samples or config.budget):
        raise InputError(f"the run in {run.workdir.path} has no length; give `samples` or `budget`")
    elif any(trial.trial >= config.samples > 0 for trial in run.workdir.trial_log(config).trials):
        run.workdir.refuse_changes({"samples": (run.stored.config.samples, config.samples)})
