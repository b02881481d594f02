"""`Searcher`: the search as an ask-and-tell object, with no workdir."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import flax.linen as nn

from aajax.checks import checked_choice
from aajax.data.load import Data
from aajax.data.options import TableOptions
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.operations import operation_set
from aajax.policy.table import Policy
from aajax.runs.config import override
from aajax.runs.progress import Progress
from aajax.runs.reading import DataReader
from aajax.search.children.training import Children
from aajax.search.config import QUICK
from aajax.search.methods.ppo.fine_tune import FineTuneConfig, train_shared_weights
from aajax.search.methods.ppo.learning import QUICK_PPO
from aajax.search.methods.ppo.method import QUICK_POOL
from aajax.search.methods.ppo.selection import select
from aajax.search.methods.ppo.strategies import STRATEGIES
from aajax.search.options import ChildOptions, SearchOptions
from aajax.search.runner import Strategy, TrialRunner
from aajax.search.scorers import FunctionScorer
from aajax.search.space import SearchSpace
from aajax.search.task import Task
from aajax.search.trials import TrialLog, best_first


class Searcher:
    """Proposes policies of five sub-policies, and learns from the rewards that you give them.

    Use it to drive the loop yourself. `search` adds a workdir, a budget and a verdict.

    Args:
        strategy: "ppo", "random", "evolution", or an object as for `search`.
        operations: those to choose from; by default the paper's, without SamplePairing.
        scale: what the magnitudes mean.
        seed: the same seed and rewards give the same policies.

    Example:
        >>> from aajax.search import Searcher
        >>> searcher = Searcher("random", operations=["Rotate", "Invert"])
        >>> policies = searcher.ask(8)
        >>> searcher.tell(policies, [policy.probabilities.mean() for policy in policies])
        >>> len(searcher.best().sub_policies)
        25
    """

    def __init__(
        self,
        strategy: str | Strategy = "ppo",
        *,
        operations: Iterable[str] | None = None,
        scale: str = "paper",
        seed: int = 0,
    ) -> None:
        if isinstance(strategy, str):
            checked_choice("strategy", strategy, STRATEGIES)
        options = SearchOptions(
            "", strategy=strategy, operations=operations, scale=str(scale).lower()
        )
        names = operation_set(QUICK.operations if operations is None else options.operations or ())
        if not names:
            raise InputError("`operations` is empty, so there is nothing to search")
        self._config = replace(QUICK, operations=names, scale=str(options.scale), seed=seed)
        if isinstance(strategy, str):
            strategy = STRATEGIES[strategy](SearchSpace(names), QUICK_PPO, seed)
        self._runner, self._pooled = TrialRunner(self._config, strategy, TrialLog()), 0
        self._waiting: dict[int, Policy] = {}

    def ask(self, count: int = 8) -> list[Policy]:
        """Proposes policies. As arguments of a jitted function, they share one compilation.

        Args:
            count: how many.

        Returns:
            The policies, each to be scored and passed to `tell`.

        Example:
            >>> from aajax.search import Searcher
            >>> [len(policy.sub_policies) for policy in Searcher("random").ask(2)]
            [5, 5]
        """
        self._waiting |= (asked := self._runner.ask(count))
        return list(asked.values())

    def tell(self, policies: Sequence[Policy], rewards: Sequence[float]) -> None:
        """Updates the strategy once.

        Args:
            policies: some that `ask` gave, each only once.
            rewards: one for each; higher is better. A reward that is not finite is left out.

        Example:
            >>> from aajax.search import Searcher
            >>> searcher = Searcher("evolution")
            >>> searcher.tell(searcher.ask(2), [0.71, 0.74])
        """
        if len(policies) != len(rewards):
            raise InputError(f"got {len(policies)} policies and {len(rewards)} rewards")
        waiting, told, values = dict(self._waiting), {}, list(map(float, rewards))
        for policy in policies:
            if (number := next((n for n, p in waiting.items() if p == policy), None)) is None:
                raise InputError("tell takes each policy that ask gave, once")
            told[number] = waiting.pop(number)
        self._waiting = waiting
        self._runner.record(told, values, None)
        self._runner.tell(list(told))

    def best(self) -> Policy:
        """The result so far.

        Returns:
            The five best policies, joined. After `run_children`, the result of a PPO search.

        Example:
            >>> from aajax.search import Searcher
            >>> searcher = Searcher("random")
            >>> searcher.tell(policies := searcher.ask(2), [0.1, 0.9])
            >>> searcher.best().sub_policies[:5] == policies[1].sub_policies
            True
        """
        if not best_first(self._runner.log.trials):
            raise InputError("no policy has had a finite reward yet")
        return self._config.policy(select(self._runner.log.trials, self._pooled, composed=True))

    def run(self, reward: Callable[[Policy], float], samples: int) -> Policy:
        """Asks and tells, with your function as the reward.

        Args:
            reward: from a policy to a number; higher is better.
            samples: how many more policies to score.

        Returns:
            What `best` returns.

        Example:
            >>> from aajax.search import Searcher
            >>> policy = Searcher("evolution").run(lambda p: p.probabilities.mean(), samples=64)
            >>> bool(policy.probabilities.mean() > 0.5)
            True
        """
        self._runner.run(FunctionScorer(reward), samples, Progress())
        return self.best()

    def run_children(
        self,
        model: nn.Module,
        dataset: Data,
        samples: int,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        image_size: int | None = None,
    ) -> Policy:
        """Asks and tells, with the `fine_tune` reward and your model as the child.

        Args:
            model: `model(images, train=...)` returns logits for a batch of standardized images.
            dataset: whatever `search` takes as `data`.
            samples: how many more policies to score.
            epochs: of a full-length child; by default the quick preset's.
            learning_rate: likewise. Fine-tunes follow both in proportion.
            image_size: makes the images this many pixels square.

        Returns:
            What `best` returns.

        Example:
            >>> import flax.linen as nn
            >>> from aajax.search import Searcher
            >>> class Linear(nn.Module):
            ...     @nn.compact
            ...     def __call__(self, images, train):
            ...         return nn.Dense(3)(images.reshape(len(images), -1))
            >>> searcher = Searcher("random", operations=["Invert"])
            >>> searcher.run_children(Linear(), "stripes.npz", samples=8, epochs=20).operations
            ('Invert',)
        """
        options = ChildOptions(
            child_arch=model,
            child_epochs=epochs,
            child_learning_rate=learning_rate,
            image_size=image_size,
        )
        reader, own = DataReader(dataset, options, TableOptions()), self._config
        task = Task(options, reader, None, Cluster(Cluster.found().local_devices))
        config = override(task.defaults("quick", 0), task.given())
        config = replace(config, operations=own.operations, scale=own.scale, seed=own.seed)
        children = Children(config, task.setup(task.data(config)))
        check, weights = train_shared_weights(children, Progress())
        if warning := check.warning(config):
            warnings.warn(warning, stacklevel=2)
        fine_tune = FineTuneConfig().scaled(QUICK.child.learning_rate, learning_rate)
        self._pooled = QUICK_POOL
        self._runner.run(fine_tune.scorer(children, weights), samples, Progress())
        return self.best()
