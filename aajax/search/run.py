"""The search's loop: ask for policies, train a child with each, log, and tell the rewards."""

from pathlib import Path

import flax.serialization

from aajax.distributed.hosts import on_leader
from aajax.files import write_atomically
from aajax.policy.table import Policy
from aajax.search.children import Children
from aajax.search.config import SearchConfig
from aajax.search.ppo import PPO
from aajax.search.rounds import for_children, train_rounds
from aajax.search.selection import select
from aajax.search.space import SearchSpace
from aajax.search.strategies import build_strategy
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.train.progress import Progress


class Search:
    """A search in its workdir. Whatever the log there already holds is not trained again."""

    def __init__(self, config: SearchConfig, children: Children, workdir: Path):
        self._config, self._children, self._workdir = config, children, workdir
        space = SearchSpace(config.operations)
        self._strategy = build_strategy(config.strategy, space, config.controller, config.seed)
        self._told = 0
        self._log = TrialLog(workdir / "trials.jsonl")
        self.done = {trial.trial: trial for trial in self._log.trials}

    def run_to(self, samples: int, progress: Progress) -> None:
        """Runs or replays updates. Only a last call may end part of the way through one."""
        config, done = self._config, self.done
        if len(done) < samples:  # that of a shorter search would be out of date
            on_leader((self._workdir / "verdict.json").unlink)(missing_ok=True)
        for numbers in updates_of(range(self._told, samples), config):
            planned = [self._plan(number) for number in numbers if number not in done]
            policies = [for_children(trial.sub_policies, config) for trial in planned]
            for finished in train_rounds(
                self._children, planned, policies, "validation", self._log, progress
            ):
                done |= {trial.trial: trial for trial in finished}
                best = max(trial.reward for trial in done.values())
                latest = " ".join(f"{trial.reward:.1%}" for trial in finished[:4])
                progress.advance(len(finished), f"latest {latest}, best {best:.1%}")
            self._strategy.tell(
                [done[n].sub_policies for n in numbers], [done[n].reward for n in numbers]
            )
            self._told = numbers.stop

    def finish(self) -> Policy:
        """The result, which it writes to policy.json."""
        table = select(self._log.trials, self._config.pooled, self._config.composed)
        policy = Policy.from_sub_policies(table, self._config.scale)
        self._save(policy)
        return policy

    def _plan(self, number: int) -> Trial:
        config = self._config
        update = number // config.samples_per_update
        return Trial(
            trial=number,
            update=update,
            stage="search",
            epochs=config.rewarded.epochs,
            seed=child_seed(config, number),
            sub_policies=self._strategy.ask(derive_seed(config.seed, "policy", number)),
        )

    @on_leader
    def _save(self, policy: Policy) -> None:
        if isinstance(self._strategy, PPO):
            weights = flax.serialization.to_bytes(self._strategy.params)
            write_atomically(self._workdir / "checkpoints/controller.msgpack", weights)
        policy.save(self._workdir / "policy.json")


def child_seed(config: SearchConfig, trial: int) -> int:
    """Fine-tunes all see the same batches, so their rewards differ by their policies alone."""
    return derive_seed(config.seed, "child", 0 if config.fine_tune else trial)


def updates_of(numbers: range, config: SearchConfig) -> list[range]:
    """The numbers of each update's trials."""
    size = config.samples_per_update
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
