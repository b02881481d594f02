"""Does aajax help on photos from somewhere else? Real pairs of domains, by balanced accuracy.

    python benchmarks/shifts.py DATA --workdir=runs/shifts

DATA has the folders that `PAIRS` names, each with a folder for each class. Half of a target's
photos are given without labels, and the other half is the test. The same command resumes, and ends
with the table. To use more cores, start it once for each of several `--sources`.
"""

import argparse
import csv
import io
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from aajax.distributed.hardware import find_cluster
from aajax.files import write_atomically
from aajax.runs.progress import Progress
from aajax.search import search
from aajax.search.methods.features.bank import FeatureBank
from aajax.train import TrainedModel, train
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from aajax.train.recipes import fine_tune_epochs
from aajax.train.unlike import LEAST_IMAGES

PAIRS = {
    "pacs/photo": ("pacs/cartoon", "pacs/art_painting"),
    "pacs/art_painting": ("pacs/cartoon",),
    "aerial/scale1_near": ("aerial/scale3", "aerial/scale4_far"),
    "aerial/scale4_far": ("aerial/scale1_near",),
    "blood_cells/barcelona": ("blood_cells/bccd", "blood_cells/cellavision_blog"),
    "flowers17/train": ("flowers17/test",),  # no shift: a target must do no harm
}
CONTROLS = ("none", "trivialaugment")
SKEWS = ("even", "lacking", "half")  # as it is; without two classes; one class is half of it
HELD_OUT = 0.25  # of a source
SAMPLE, SAMPLES = 50, 20  # of held-out source photos, for false alarms


@dataclass(frozen=True)
class Photos:
    files: np.ndarray
    names: np.ndarray  # of their classes

    @classmethod
    def of(cls, folder: Path) -> "Photos":
        files = sorted(folder.resolve().glob("*/*.*"))
        return cls(np.array(list(map(str, files))), np.array([each.parent.name for each in files]))

    def __getitem__(self, chosen: np.ndarray) -> "Photos":
        return Photos(self.files[chosen], self.names[chosen])

    def cut(self, share: float, seed: int) -> tuple["Photos", "Photos"]:
        """Returns this share of each class, and the rest."""
        order = np.random.RandomState(seed).permutation(len(self.files))
        each = (order[self.names[order] == name] for name in np.unique(self.names))
        first = np.concatenate([own[: round(share * len(own))] for own in each])
        return self[first], self[np.setdiff1d(order, first)]


def halves(photos: Photos, skew: str, seed: int) -> tuple[list[str], Photos]:
    """Returns the files that are given without labels, and the test photos."""
    (given, test), random = photos.cut(0.5, seed), np.random.RandomState(seed)
    classes = random.permutation(np.unique(photos.names))
    if skew == "lacking":
        given, test = (each[~np.isin(each.names, classes[:2])] for each in (given, test))
    if skew == "half":
        large = np.flatnonzero(given.names == classes[0])
        others = random.permutation(np.flatnonzero(given.names != classes[0]))
        given = given[np.concatenate([large, others[: len(large)]])]
    return given.files.tolist(), test


def balanced_accuracy(model: TrainedModel, test: Photos) -> float:
    answers = np.array(model.class_names)[model.predict(test.files.tolist()).argmax(axis=1)]
    recalls = [np.mean(answers[test.names == name] == name) for name in np.unique(test.names)]
    return 100 * float(np.mean(recalls))


@contextmanager
def sharing_features(file: Path) -> Iterator[None]:
    """Searches from one source with one seed compute the same features. This does that once."""
    known, compute = dict(np.load(file)) if file.exists() else {}, FeatureBank.chunk

    def chunk(bank: FeatureBank, start: int, columns: list[int]) -> np.ndarray:
        if new := [column for column in columns if f"{start} {column}" not in known]:
            each = zip(new, compute(bank, start, new).swapaxes(0, 1), strict=True)
            known.update({f"{start} {column}": own for column, own in each})
        return np.stack([known[f"{start} {column}"] for column in columns], axis=1)

    with mock.patch.object(FeatureBank, "chunk", chunk):
        yield
    np.savez(content := io.BytesIO(), **known)
    write_atomically(file, content.getvalue())


class Experiment:
    """The runs from one source with one seed. Each result is a file, and is measured once."""

    def __init__(self, flags: argparse.Namespace, source: str, seed: int) -> None:
        self.flags, self.seed = flags, seed
        self.folder = flags.workdir / f"{_short(source)}-seed{seed}"
        self.source = flags.data / source
        self.targets = {_short(name): flags.data / name for name in PAIRS[source]}
        self.table = self.folder / "source.csv"

    def write_table(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.held_out, rest = Photos.of(self.source).cut(HELD_OUT, self.seed)
        self.count = len(rest.files)
        csv.writer(text := io.StringIO()).writerow(["file", "label", "split"])
        for split, photos in (("train", rest), ("val", self.held_out)):
            rows = zip(photos.files, photos.names, strict=True)
            csv.writer(text).writerows((*row, split) for row in rows)
        write_atomically(self.table, text.getvalue().encode())

    def run(self, skews: list[str]) -> None:
        self.write_table()
        for control in CONTROLS:
            self._measure(control, self._score_control, policy=control)
        for target, skew in ((target, skew) for skew in skews for target in self.targets):
            given, test = halves(Photos.of(self.targets[target]), skew, self.seed)
            found, score = self.folder / f"search-{target}-{skew}", partial(self._score, test)
            if len(given) < LEAST_IMAGES:  # A search refuses so few.
                found = "none"
            elif not (found / "policy.json").exists():
                with sharing_features(self.folder / "features.npz"):
                    # It ends long before its budget, so a busy machine changes no result.
                    search(self.table, target=given, budget="2h", workdir=found, **self._shared)
            if skew == "even":
                self._measure(f"policy-{target}-{skew}", score, policy=found)
            self._measure(f"both-{target}-{skew}", score, policy=found, target=given)

    def result(self, name: str) -> Any:
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    @property
    def _shared(self) -> dict[str, Any]:
        flags = self.flags
        return {"weights": flags.weights, "image_size": flags.image_size, "seed": self.seed}

    def _measure(self, name: str, score: Callable[[TrainedModel], Any], **options: Any) -> None:
        if self.result(name) is None:
            if self.flags.length != 1:
                epochs = fine_tune_epochs(self.count, self.flags.length - 1e-9)
                epochs += epochs // 2 * self._trains_on_target(options)  # as by default
                options |= {"epochs": epochs, "batch_size": 16}
            workdir = self.folder / name
            model = train(self.table, workdir=workdir, **self._shared, **options)
            write_atomically(self.folder / f"{name}.json", json.dumps(score(model)).encode())
            shutil.rmtree(workdir)

    def _trains_on_target(self, options: dict[str, Any]) -> bool:
        """Photos that are like the training photos are left out."""
        if "target" not in options:
            return False
        asked = TrainOptions(self.table, **self._shared, **options)
        return bool(open_training(asked, find_cluster(), Progress()).setup.target)

    def _score(self, test: Photos, model: TrainedModel) -> float:
        return balanced_accuracy(model, test)

    def _score_control(self, model: TrainedModel) -> dict[str, Any]:
        random, files = np.random.RandomState(self.seed), self.held_out.files
        samples = (random.permutation(files)[:SAMPLE].tolist() for _ in range(SAMPLES))
        scores: dict[str, Any] = {"false alarms": sum(bool(model.is_unlike(s)) for s in samples)}
        for target, folder in self.targets.items():
            for skew in SKEWS:
                given, test = halves(Photos.of(folder), skew, self.seed)
                scores[f"{target}-{skew}"] = balanced_accuracy(model, test)
                scores[f"notice-{target}-{skew}"] = bool(model.is_unlike(given))
        return scores


def report(flags: argparse.Namespace) -> None:
    """Prints a table for each skew. A pair counts the seeds for which all of its runs are done."""
    for skew in SKEWS:
        arms = ("policy", "both") if skew == "even" else ("both",)
        print(f"\n| {skew} | seeds | {' | '.join((*CONTROLS, *arms))} | notices |")
        gains = []
        for source in flags.sources:
            runs = [Experiment(flags, source, seed) for seed in flags.seeds]
            for target in runs[0].targets:
                done = [run for run in runs if run.result(f"both-{target}-{skew}") is not None]
                if not done:
                    continue
                key = f"{target}-{skew}"
                controls = [np.mean([run.result(c)[key] for run in done]) for c in CONTROLS]
                ours = np.array([[run.result(f"{arm}-{key}") for run in done] for arm in arms])
                gain = ours.mean(axis=1) - max(controls)
                cells = [f"{each:.1f}" for each in controls]
                cells += [
                    f"{a:.1f} ({b:+.1f})" for a, b in zip(ours.mean(axis=1), gain, strict=True)
                ]
                notices = sum(run.result("none")[f"notice-{key}"] for run in done)
                print(f"| {source} to {target} | {len(done)} | {' | '.join(cells)} | {notices} |")
                gains += [gain] * (not source.startswith("flowers17"))
        if gains:
            print(f"Gains on {len(gains)} shifts: mean {np.mean(gains, axis=0).round(1)}", end="")
            print(f", lowest {np.min(gains, axis=0).round(1)}")
    every = (Experiment(flags, s, seed) for s in flags.sources for seed in flags.seeds)
    alarms = [plain["false alarms"] for run in every if (plain := run.result("none"))]
    print(f"\nFalse alarms: {sum(alarms)} of {SAMPLES * len(alarms)}")


def _short(name: str) -> str:
    return name.split("/")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--workdir", type=Path, required=True, help="one for each set of flags")
    parser.add_argument("--weights", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--length", type=float, default=0.6, help="as a share of train's default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sources", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--skews", nargs="*", choices=SKEWS, default=list(SKEWS))
    parser.add_argument("--report", action="store_true", help="only print what is done")
    flags = parser.parse_args()
    for seed in () if flags.report else flags.seeds:
        for source in flags.sources:
            Experiment(flags, source, seed).run(flags.skews)
    report(flags)


if __name__ == "__main__":
    main()
