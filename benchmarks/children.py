"""Where a quick search's time goes on a CPU: devices, augmentation, and the loop around children.

python benchmarks/children.py DATASET
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
from measuring import medians

import aajax
from aajax.data.batches.reduced import search_data
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster, copy_to_each, use_every_core
from aajax.runs.progress import Progress
from aajax.search.children.rounds import pad_policy
from aajax.search.children.setup import Setup
from aajax.search.children.training import Children
from aajax.search.config import preset_config
from aajax.search.methods.ppo.fine_tune import FineTuneConfig, train_shared_weights
from aajax.search.methods.ppo.learning import PPO, QUICK_PPO
from aajax.search.runner import TrialRunner
from aajax.search.space import SearchSpace
from aajax.search.trials import TrialLog

UPDATES = 6


def devices_pay(children: Children) -> None:
    """A single device may use every core."""
    config, setup = children.config, children.setup

    def one_round(own: Children) -> None:
        own.fit([own.sample_policy] * own.slots, [0], lambda _: None).scores("validation")

    rounds = {
        n: partial(one_round, Children(config, replace(setup, cluster=setup.cluster.at_most(n))))
        for n in (1, children.slots)
    }
    hourly = {devices: 3600 * devices / seconds for devices, seconds in medians(rounds, 3).items()}
    for devices, count in hourly.items():
        print(
            f"{devices} device(s): {count:,.0f} full children an hour, "
            f"{count / hourly[1]:.2f} times one"
        )


def augmentation_costs(children: Children) -> None:
    """It is timed alone, so it is charged for a dispatch that it shares within a step."""
    batch = children.setup.data.train.images[: children.train_step.optimizer.batch_size]
    policy, devices = pad_policy(children.sample_policy, children.config), children.cluster.devices
    arguments = copy_to_each((batch, policy, jax.random.PRNGKey(0)), devices)
    augment = jax.pmap(aajax.augment, devices=devices)
    alone = medians({"": lambda: augment(*arguments).block_until_ready()})[""]
    step = min(replace(children).timing.step for _ in range(3))
    print(f"augmentation: {1e3 * alone:.2f} ms of a {1e3 * step:.2f} ms step, {alone / step:.1%}")


def loop_costs(children: Children) -> None:
    """All that is not a child: the controller, PPO, building policies and writing the log."""
    config, spans = children.config, []
    scorer = FineTuneConfig().scorer(children, train_shared_weights(children, Progress())[1])
    score = scorer.score

    def timed(*arguments: Any) -> list[float | None]:
        start = time.perf_counter()
        rewards = score(*arguments)
        spans.append(time.perf_counter() - start)
        return rewards

    scorer.score = timed  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        controller = PPO(SearchSpace(config.operations), QUICK_PPO, seed=0)
        runner = TrialRunner(config, controller, TrialLog(Path(folder) / "log"))
        runner.run(scorer, config.samples_per_update, Progress())  # compiles
        spans.clear()
        start = time.perf_counter()
        runner.run(scorer, UPDATES * config.samples_per_update, Progress())
        added = time.perf_counter() - start - sum(spans)
    print(f"the loop: {added:.2f} s on {sum(spans):.1f} s of children, {added / sum(spans):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="as for --dataset")
    use_every_core()
    dataset = load_dataset(parser.parse_args().dataset)
    config = preset_config("quick", dataset.name)
    children = Children(
        config, Setup(search_data(dataset, config.train_size, None), Cluster.found())
    )
    devices_pay(children)
    augmentation_costs(children)
    loop_costs(children)


if __name__ == "__main__":
    main()
