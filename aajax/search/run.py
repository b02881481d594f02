"""The search itself: sample policies, train a child with each, log, and update the controller."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

import flax.serialization

from aajax.cluster import preemption
from aajax.cluster.hosts import on_leader
from aajax.errors import DivergedError, PreemptedError
from aajax.files import write_atomically
from aajax.policy.table import Policy
from aajax.search.children import Children
from aajax.search.config import SearchConfig
from aajax.search.ppo import PPO
from aajax.search.space import SUB_POLICIES, SearchSpace, Table
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.search.verdict import Verdict, judge, plan_verdict
from aajax.train.progress import Progress
from aajax.train.workdir import write_json

JOINED = 5  # the best policies, whose sub-policies make up the result

Work = TypeVar("Work")


class Search:
    """A search in its workdir. Whatever the logs there already hold is not trained again."""

    def __init__(self, config: SearchConfig, children: Children, workdir: Path):
        self._config, self._children, self._workdir = config, children, workdir
        self._space = SearchSpace(config.operations)
        self.log = TrialLog(workdir / "trials.jsonl")
        self._verdict_log = TrialLog(workdir / "verdict_trials.jsonl")

    def seconds_a_round(self) -> float:
        """An estimate, from timing a few steps. A round trains a child in every slot."""
        return self._children.estimate_seconds(as_child_policy(self._space.random(0), self._config))

    def rounds_left(self) -> int:
        done = {trial.trial for trial in self.log.trials}
        left = ([n for n in update if n not in done] for update in updates_of(self._config))
        return sum(len(self._rounds(numbers)) for numbers in left)

    def find_policy(self, progress: Progress) -> Policy:
        """Runs or replays every update, and writes the result to policy.json."""
        config = self._config
        controller = PPO(self._space, config.controller, derive_seed(config.seed, "controller"))
        done = {trial.trial: trial for trial in self.log.trials}
        progress.begin("search", config.samples, "children", done=len(done))
        if len(done) < config.samples:  # those of a shorter search would be out of date
            on_leader((self._workdir / "verdict.json").unlink)(missing_ok=True)
        for update, numbers in enumerate(updates_of(config)):
            planned = [self._plan(controller, update, n) for n in numbers if n not in done]
            for trials in self._rounds(planned):
                finished = self._train(trials, "validation", self.log, progress)
                done |= {trial.trial: trial for trial in finished}
                best = max(trial.reward for trial in done.values())
                latest = " ".join(f"{trial.reward:.1%}" for trial in finished[:4])
                progress.advance(len(finished), f"latest {latest}, best {best:.1%}")
            controller.tell(
                [done[n].sub_policies for n in numbers], [done[n].reward for n in numbers]
            )
        policy = Policy.from_sub_policies(join_best(list(done.values())), config.scale)
        self._save(controller, policy)
        return policy

    def give_verdict(self, found: Policy, progress: Progress) -> Verdict:
        """Trains fresh children, scores them on the test images, and writes verdict.json."""
        planned = plan_verdict(self._config, found.sub_policies)

        def logged(plan: Trial) -> Trial | None:
            same = (t for t in self._verdict_log.trials if t.finished(0) == plan.finished(0))
            return next(same, None)

        missing = [plan for plan in planned if not logged(plan)]
        progress.begin("verdict", len(planned), "children", done=len(planned) - len(missing))
        for trials in self._rounds(missing):
            progress.advance(len(self._train(trials, "test", self._verdict_log, progress)))
        verdict = judge([trial for plan in planned if (trial := logged(plan))])
        write_json(self._workdir / "verdict.json", verdict.as_json())
        return verdict

    def _rounds(self, work: list[Work]) -> list[list[Work]]:
        size = self._children.slots
        return [work[start : start + size] for start in range(0, len(work), size)]

    def _plan(self, controller: PPO, update: int, number: int) -> Trial:
        seed = self._config.seed
        return Trial(
            trial=number,
            update=update,
            stage="search",
            epochs=self._config.child.epochs,
            seed=derive_seed(seed, "child", number),
            sub_policies=controller.ask(derive_seed(seed, "policy", number)),
        )

    def _train(
        self,
        trials: Sequence[Trial],
        split: Literal["validation", "test"],
        log: TrialLog,
        progress: Progress,
    ) -> list[Trial]:
        def on_progress(share: float) -> None:
            if preemption.poll():
                raise PreemptedError(f"with {len(self.log.trials):,} trials saved")
            progress.working(share * len(trials))

        on_progress(0)
        accuracies = self._children.train(
            [as_child_policy(trial.sub_policies, self._config) for trial in trials],
            [trial.seed for trial in trials],
            split,
            on_progress=on_progress,
        )
        finished = [trial.finished(each) for trial, each in zip(trials, accuracies, strict=True)]
        log.append(finished)
        for trial in finished:
            if trial.status == "diverged":
                progress.say(f"{trial.stage} child {trial.trial} diverged and scores 0")
        return finished

    @on_leader
    def _save(self, controller: PPO, policy: Policy) -> None:
        weights = flax.serialization.to_bytes(controller.params)
        write_atomically(self._workdir / "checkpoints/controller.msgpack", weights)
        policy.save(self._workdir / "policy.json")


def updates_of(config: SearchConfig) -> list[range]:
    """The numbers of each update's trials."""
    numbers, size = range(config.samples), config.samples_per_update
    return [numbers[start : start + size] for start in numbers[::size]]


def as_child_policy(table: Table, config: SearchConfig) -> Policy:
    """With its rows repeated up to the result's size, so that one compilation serves all."""
    rows = table * (JOINED * SUB_POLICIES // len(table))
    return Policy.from_sub_policies(rows, config.scale, operations=config.operations)


def join_best(trials: Sequence[Trial]) -> Table:
    """The sub-policies of the best trials, best first. The earlier trial wins a tie."""
    ranked = sorted((t for t in trials if t.status == "ok"), key=lambda t: (-t.reward, t.trial))
    if not ranked:
        raise DivergedError("every child diverged, so there is no policy; try another --child-arch")
    return [row for trial in ranked[:JOINED] for row in trial.sub_policies]
