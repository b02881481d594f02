"""Where a quick search's time goes on a CPU: devices, augmentation, and the loop around children.

python benchmarks/children.py DATASET
"""

import argparse
import tempfile
import time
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
from aajax.search.children import Score
from aajax.search.config import preset_config
from aajax.search.core import SearchCore
from aajax.search.plan import SearchPlan
from aajax.search.rewards import FineTuneReward
from aajax.search.strategies import build_strategy
from aajax.search.trials import TrialLog

UPDATES = 6


def devices_pay(plan: SearchPlan) -> None:
    """A single device may use every core."""
    config, cluster = plan.config, plan.cluster
    plans = {n: SearchPlan(config, plan.data, cluster.at_most(n)) for n in (1, plan.slots)}
    rounds = {
        devices: partial(each.children.train, [plan.sample_policy] * devices, [0], "validation")
        for devices, each in plans.items()
    }
    hourly = {devices: 3600 * devices / seconds for devices, seconds in medians(rounds, 3).items()}
    for devices, children in hourly.items():
        print(
            f"{devices} device(s): {children:,.0f} full children an hour, "
            f"{children / hourly[1]:.2f} times one"
        )


def augmentation_costs(plan: SearchPlan) -> None:
    """It is timed alone, so it is charged for a dispatch that it shares within a step."""
    batch = plan.data.train.images[: plan.train_step.optimizer.batch_size]
    arguments = copy_to_each(
        (batch, plan.sample_policy, jax.random.PRNGKey(0)), plan.cluster.devices
    )
    augment = jax.pmap(aajax.augment, devices=plan.cluster.devices)
    alone = medians({"": lambda: augment(*arguments).block_until_ready()})[""]
    step = min(plan.children.measure_timing(plan.sample_policy).step for _ in range(3))
    print(f"augmentation: {1e3 * alone:.2f} ms of a {1e3 * step:.2f} ms step, {alone / step:.1%}")


def loop_costs(plan: SearchPlan) -> None:
    """All that is not a child: the controller, PPO, building policies and writing the log."""
    config, reward, spans = plan.config, FineTuneReward(plan.config), []
    reward.prepare(plan, None, Progress())
    train = reward.children.train

    def timed(*arguments: Any, **options: Any) -> list[Score | None]:
        start = time.perf_counter()
        scores = train(*arguments, **options)
        spans.append(time.perf_counter() - start)
        return scores

    reward.children.train = timed  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as folder:
        core = SearchCore(config, build_strategy(config), TrialLog(Path(folder) / "log"))
        core.run(reward, config.samples_per_update, Progress())  # compiles
        spans.clear()
        start = time.perf_counter()
        core.run(reward, UPDATES * config.samples_per_update, Progress())
        added = time.perf_counter() - start - sum(spans)
    print(f"the loop: {added:.2f} s on {sum(spans):.1f} s of children, {added / sum(spans):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="as for --dataset")
    use_every_core()
    dataset = load_dataset(parser.parse_args().dataset)
    config = preset_config("quick", dataset.name)
    plan = SearchPlan(config, search_data(dataset, config.train_size, None), Cluster.found())
    devices_pay(plan)
    augmentation_costs(plan)
    loop_costs(plan)


if __name__ == "__main__":
    main()
