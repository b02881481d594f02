"""`Searcher`: the search as an ask-and-tell object, with no workdir."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import flax.linen as nn

from aajax.data.load import Data, load_dataset
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy
from aajax.runs.arguments import check_arguments
from aajax.runs.progress import Progress
from aajax.search.config import BAYESIAN, preset_config, search_request
from aajax.search.core import SearchCore, best_policy
from aajax.search.plan import SearchPlan
from aajax.search.rewards import FunctionReward, build_reward
from aajax.search.strategies import Strategy, build_strategy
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
        if strategy == BAYESIAN:
            raise InputError(f'`strategy="{BAYESIAN}"` probes its own children; call `search`')
        given = {"strategy": strategy, "operations": operations, "scale": str(scale).lower()}
        arguments = check_arguments(given | {"seed": seed % 2**31}, scale=SCALES)
        config = search_request(arguments, preset_config("quick", "")).config
        self._config = replace(config, pooled=0, composed=False, seed=seed)
        self._core = SearchCore(self._config, build_strategy(self._config, strategy), TrialLog())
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
        self._waiting |= (asked := self._core.ask(count))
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
        self._core.record(told, values, None)
        self._core.tell(list(told))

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
        if not best_first(self._core.log.trials):
            raise InputError("no policy has had a finite reward yet")
        return best_policy(self._core.log.trials, self._config)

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
        self._core.run(FunctionReward(self._config, reward), samples, Progress())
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
        task, own = Task(load_dataset(dataset)), self._config
        cluster = Cluster(Cluster.found().local_devices)
        given = {"child_arch": model, "child_epochs": epochs, "child_learning_rate": learning_rate}
        arguments = check_arguments(given | {"image_size": image_size})
        config = search_request(arguments, task.defaults("quick", arguments, cluster)).config
        config = replace(config, operations=own.operations, scale=own.scale, seed=own.seed)
        plan = SearchPlan(config, task.data(config), cluster, module=model)
        check = (reward := build_reward(config)).prepare(plan, None, Progress())
        if check and (warning := check.warning(config)):
            warnings.warn(warning, stacklevel=2)
        self._config = config
        self._core.run(reward, samples, Progress())
        return self.best()
