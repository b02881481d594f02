"""A search from start to end: the probe, the sizing, the updates and the verdict."""

import math
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import flax.serialization

from aajax.distributed.hosts import arrays_from_leader, on_leader
from aajax.errors import InputError
from aajax.files import write_atomically
from aajax.search.arms import give_verdict
from aajax.search.bench import Bench
from aajax.search.budget import Budget
from aajax.search.children import Children, Pace
from aajax.search.plan import SearchPlan
from aajax.search.probe import grown, run_probe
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
        self._verdict_log = workdir / "verdict_trials.jsonl"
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
            bench = Bench(config, self._children, self._verdict_log)
            verdict = give_verdict(bench, {"found": policy}, progress)
            write_json(self._workdir / "verdict.json", verdict.as_json())

    @cached_property
    def _pace(self) -> Pace:
        """The leader's, so that every host decides alike."""
        own = self._children.pace(self._plan.typical)
        return Pace(*on_leader(lambda: own)())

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
            judged = [each for each in TrialLog(self._verdict_log).trials if each.stage == "found"]
            more = "" if config.verdict_seeds <= len(judged) else self._verdict_time("up to ")
            progress.table({"time": f"the search itself is finished{more}"})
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

    def _verdict_time(self, bound: str = "") -> str:
        seconds = len(self._plan.verdict_rounds()) * self._pace.of_a_round(self._plan.full)
        return f", and {bound}{duration(seconds)} more for the verdict" if seconds else ""

    def _rewarded_children(self, progress: Progress) -> Children:
        if not self._plan.config.fine_tune:
            return self._children
        while not self._is_probed:
            probe, weights = run_probe(self._plan.config, self._children, progress)
            if not probe.is_too_small:
                progress.say(f"The child scores {probe.describe()}")
            else:
                progress.say(probe.warning(self._plan.config))
                if self._grow(progress):
                    continue
                probe = replace(probe, advice=self._advice())
                progress.say(f"Going on with it. {probe.advice}")
            on_leader(write_atomically)(self._weights, flax.serialization.to_bytes(weights))
            amend_config(self._workdir, "search", probe=asdict(probe))
            self._is_probed = True
        return self._children.inheriting(self._plan.rewarded, self._shared_weights())

    def _larger(self) -> tuple[SearchPlan, float]:
        """The plan with the next larger child, and the seconds of a useful search with it."""
        config = self._plan.config
        larger = self._plan.for_config(grown(config, self._fixed) or grown(config) or config)
        return larger, self._seconds_for(larger, range(ENOUGH_SAMPLES), probes=True)

    def _advice(self) -> str:
        larger, seconds = self._larger()
        flags = f"--child-arch={larger.config.child_arch}"
        if larger.config.child != self._plan.config.child:
            flags += f" --child-epochs={larger.config.child.epochs}"
        minutes = math.ceil(seconds / 60) + 1
        return f"A larger child needs a new search with {flags} --budget={minutes}m."

    def _grow(self, progress: Progress) -> bool:
        """Only a budget that is yet to be spent may buy a larger child."""
        config, budget, (larger, seconds) = self._plan.config, self._budget, self._larger()
        may_grow = grown(config, self._fixed) and not config.samples and not self._finished
        if not (may_grow and budget and seconds < budget.left()):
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
        estimate = self._seconds_for(self._plan, range(update), probes=False)
        guess = len(search.done) + update * max(math.ceil(self._budget.left() / estimate), 2)
        progress.begin("search", guess, "children (a guess)", done=len(search.done))
        samples = self._budget.size(search, update, estimate, progress)
        amend_config(self._workdir, "search", settings=asdict(replace(config, samples=samples)))
        progress.say(f"The budget has room for {samples:,} samples")
        return samples
