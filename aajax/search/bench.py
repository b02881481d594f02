"""Policies side by side: full children that differ in nothing but their policy."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from aajax.policy.table import Policy
from aajax.search.children import Children, SplitName
from aajax.search.config import SearchConfig
from aajax.search.rounds import for_children, train_rounds
from aajax.search.space import MAGNITUDES
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.train.progress import Progress

Arms = Mapping[str, Sequence[Policy]]  # for each name, the policy of each repeat


class Bench:
    """Children that its log already holds are not trained again."""

    def __init__(self, config: SearchConfig, children: Children, log: Path) -> None:
        self.config, self._children, self._log = config, children, TrialLog(log)

    def accuracies(
        self, arms: Arms, split: SplitName, stage: str, progress: Progress
    ) -> dict[str, list[float]]:
        """Repeat i of every arm has the same seed, so differences between arms are paired."""
        config = self.config
        rewards = {_identity(trial): trial.reward for trial in self._log.trials}
        wanted: dict[str, list[Trial]] = {name: [] for name in arms}
        missing: list[Trial] = []
        policies = []
        for name, repeats in arms.items():
            for repeat, policy in enumerate(repeats):
                seed = derive_seed(config.seed, split, repeat)
                number = len(self._log.trials) + len(missing)
                arm = name + _reading(policy, config)
                trial = Trial(number, repeat, arm, config.child.epochs, seed, policy.sub_policies)
                wanted[name].append(trial)
                if _identity(trial) not in rewards:
                    missing.append(trial)
                    policies.append(for_children(policy, config))
        total = sum(map(len, arms.values()))
        progress.begin(stage, total, "children", done=total - len(missing))
        for finished in train_rounds(self._children, missing, policies, split, self._log, progress):
            rewards |= {_identity(trial): trial.reward for trial in finished}
            progress.advance(len(finished))
        return {name: [rewards[_identity(t)] for t in trials] for name, trials in wanted.items()}


def _reading(policy: Policy, config: SearchConfig) -> str:
    """What, beside its rows, tells a policy from another of the same name."""
    if (policy.scale, policy.bins, policy.draws) == (config.scale, MAGNITUDES, 1):
        return ""
    return f" ({policy.scale} scale, {policy.bins} bins, {policy.draws} draws)"


def _identity(trial: Trial) -> tuple[object, ...]:
    return trial.stage, trial.seed, trial.epochs, str(trial.sub_policies)
