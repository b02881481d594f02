"""What a search's workdir says, read without disturbing a run that is still writing it."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from aajax.data.reduced import SearchData
from aajax.data.splits import stratified_order
from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import write_atomically
from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.probe import Probe
from aajax.search.selection import select
from aajax.search.trials import Trial, best_first, read_trials
from aajax.search.verdict import Verdict
from aajax.train.workdir import read_config

SAMPLES = 3  # training images, on which a report shows the policy


@dataclass(frozen=True, eq=False)
class Record:
    """`images` are a few of the user's own, of the classes in `labels`."""

    dataset: str
    source: str  # what --dataset was
    fingerprint: dict[str, str]
    config: SearchConfig
    trials: list[Trial]
    probe: Probe | None
    verdict: Verdict | None
    images: np.ndarray
    labels: list[str]

    @classmethod
    def read(cls, workdir: Path) -> Self:
        stored, verdict = read_config(workdir, "search"), None
        trials = read_trials(workdir / "trials.jsonl")
        try:
            if (path := workdir / "verdict.json").exists():
                verdict = Verdict.from_json(json.loads(path.read_bytes()))
            path = workdir / "samples.npz"
            samples: Any = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
            images, labels = samples["images"], samples["labels"]
        except Exception as error:  # damage surfaces from zipfile and NumPy as many kinds of error
            raise InputError(
                f"cannot read {path}; the search's command writes it again ({error})"
            ) from None
        return cls(
            dataset=stored["inputs"]["dataset"],
            source=stored["inputs"]["source"],
            fingerprint=stored["data"],
            config=SearchConfig.from_settings(stored["settings"]),
            trials=trials,
            probe=Probe(**stored["probe"]) if "probe" in stored else None,
            verdict=verdict,
            images=images,
            labels=[stored["inputs"]["class_names"][label] for label in labels],
        )

    @property
    def is_finished(self) -> bool:
        return 0 < self.config.samples <= len(self.trials)

    @property
    def policy(self) -> Policy | None:
        """The result, or what it would be if the search ended now."""
        if not best_first(self.trials):
            return None
        table = select(self.trials, self.config.pooled, self.config.composed)
        return Policy.from_sub_policies(table, self.config.scale)

    @property
    def warning(self) -> str | None:
        return self.probe.warning(self.config) if self.probe and self.probe.is_too_small else None


@on_leader
def save_samples(workdir: Path, data: SearchData) -> None:
    chosen, content = stratified_order(data.train.labels)[:SAMPLES], io.BytesIO()
    np.savez(content, images=data.train.images[chosen], labels=data.train.labels[chosen])
    write_atomically(workdir / "samples.npz", content.getvalue())
