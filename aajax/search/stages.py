"""A search from start to end: the probe, the sizing, the updates and the verdict."""

import math
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import flax.serialization

from aajax.cluster.hosts import arrays_from_leader, on_leader
from aajax.errors import InputError
from aajax.files import write_atomically
from aajax.search.arms import give_verdict
from aajax.search.bench import Bench
from aajax.search.budget import Budget
from aajax.search.children import Children, Pace
from aajax.search.plan import SearchPlan
from aajax.search.probe import Probe, grown, run_probe
from aajax.search.record import save_samples
from aajax.search.run import Search
from aajax.search.trials import TrialLog
from aajax.train.progress import Progress, duration
from aajax.train.step import Variables
from aajax.train.workdir import amend_config, stored_config, write_json

ENOUGH_SAMPLES = 100  # a child grows only if the budget still has room for so many


class Stages:
    """Every decision is written to config.json, and a run that resumes follows what is there.

    `fixed` names what the user chose about the child, which is then not grown.
    """

    def __init__(
        self, plan: SearchPlan, workdir: Path, budget: Budget | None, fixed: Collection[str] = ()
    ) -> None:
        self._plan, self._workdir, self._budget, self._fixed = plan, workdir, budget, fixed
        self._children = plan.children()
        self._weights = workdir / "checkpoints/shared.msgpack"
        stored = (stored_config(workdir, "search") or {}).get("probe")
        self._is_probed = stored is not None and on_leader(self._weights.exists)()
        self._finished = len(TrialLog(workdir / "trials.jsonl").trials)

    def run(self, progress: Progress) -> None:
        save_samples(self._workdir, self._plan.data)
        self._announce(progress)
        children = self._rewarded_children(progress)
        config = self._plan.config
        search = Search(config, children, self._workdir)
        if not (samples := config.samples):
            samples = self._size(search, progress)
        progress.begin("search", samples, "children", done=len(search.done))
        search.run_to(samples, progress)
        policy = search.finish()
        if self._budget and self._finished < samples:
            spent = self._budget.seconds - self._budget.left()
            progress.say(f"The search took {spent / 60:.1f} minutes")
        if config.verdict_seeds:
            bench = Bench(config, self._children, self._workdir / "verdict_trials.jsonl")
            verdict = give_verdict(bench, {"found": policy}, progress)
            write_json(self._workdir / "verdict.json", verdict.as_json())

    @cached_property
    def _pace(self) -> Pace:
        return self._children.pace(self._plan.typical)

    def _seconds_for(self, plan: SearchPlan, samples: range, probes: bool) -> float:
        """An estimate. Another plan's child is taken to be slower as it has more arithmetic."""
        seconds = plan.search_rounds(samples) * self._pace.of_a_round(plan.rewarded)
        if probes and plan.config.fine_tune:
            seconds += plan.rounds_for(2) * self._pace.of_a_round(plan.full)
        return seconds * plan.step_flops / self._plan.step_flops

    def _announce(self, progress: Progress) -> None:
        plan, config = self._plan, self._plan.config
        if self._finished:
            progress.table({"resuming": f"{self._finished:,} children are finished"})
        if 0 < config.samples <= self._finished:
            progress.table({"time": "the search itself is finished"})
            return
        least = range(self._finished, config.samples or self._finished + config.samples_per_update)
        seconds = self._seconds_for(plan, least, probes=not self._is_probed)
        if self._budget and not config.samples:
            if seconds > (left := self._budget.left()):
                raise InputError(
                    f"the shortest search needs {duration(seconds - left)} more than --budget "
                    "gives it here; raise that, or lower --child-epochs or --train-size"
                )
            seconds = self._budget.seconds
        progress.table({"time": f"about {duration(seconds)}{self._verdict_time()}"})

    def _verdict_time(self) -> str:
        seconds = len(self._plan.verdict_rounds()) * self._pace.of_a_round(self._plan.full)
        return f", and {duration(seconds)} more for the verdict" if seconds else ""

    def _rewarded_children(self, progress: Progress) -> Children:
        if not self._plan.config.fine_tune:
            return self._children
        while not self._is_probed:
            probe, weights = run_probe(self._plan.config, self._children, progress)
            if not probe.is_too_small:
                progress.say(f"The child scores {probe.describe()}")
            elif self._grow(probe, progress):
                continue
            on_leader(write_atomically)(self._weights, flax.serialization.to_bytes(weights))
            amend_config(self._workdir, "search", probe=asdict(probe))
            self._is_probed = True
        return self._children.inheriting(self._plan.rewarded, self._shared_weights())

    def _grow(self, probe: Probe, progress: Progress) -> bool:
        """Or says what it would take. Only a budget that is yet to be spent may buy it."""
        config, budget = self._plan.config, self._budget
        progress.say(probe.warning(config))
        larger = self._plan.for_config(grown(config, self._fixed) or grown(config) or config)
        seconds = self._seconds_for(larger, range(ENOUGH_SAMPLES), probes=True)
        may_grow = grown(config, self._fixed) and not config.samples and not self._finished
        if not (may_grow and budget and seconds < budget.left()):
            child = larger.config
            progress.say(
                f"Going on with it. A larger child needs --child-arch={child.child_arch} "
                f"--child-epochs={child.child.epochs} --budget={math.ceil(seconds / 60) + 1}m."
            )
            return False
        self._plan, self._children = larger, larger.children()
        del self._pace
        amend_config(self._workdir, "search", settings=asdict(larger.config))
        name = larger.config.describe_child()
        progress.say(f"Growing it to {name} within the budget{self._verdict_time()}")
        return True

    def _shared_weights(self) -> Variables:
        like = self._plan.learner.state_shapes(self._plan.data.train.images.shape[1:]).variables

        def read() -> Variables:
            try:
                return flax.serialization.from_bytes(like, self._weights.read_bytes())
            except (ValueError, TypeError, AttributeError) as error:
                raise InputError(
                    f"cannot read {self._weights}; delete it to have it trained again ({error})"
                ) from None

        return arrays_from_leader(read, like)

    def _size(self, search: Search, progress: Progress) -> int:
        assert self._budget
        config, update = self._plan.config, self._plan.config.samples_per_update
        updates = self._budget.left() / self._seconds_for(self._plan, range(update), probes=False)
        guess = len(search.done) + update * max(math.ceil(updates), 2)
        progress.begin("search", guess, "children (a guess)", done=len(search.done))
        samples = self._budget.size(search, update, progress)
        amend_config(self._workdir, "search", settings=asdict(replace(config, samples=samples)))
        progress.say(f"The budget has room for {samples:,} samples")
        return samples
