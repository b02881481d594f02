"""`metrics.jsonl`, and its copy for TensorBoard."""

from pathlib import Path
from typing import Any

import jax

from aajax.errors import InputError
from aajax.files import in_bucket
from aajax.train.lines import append_lines, recover_lines, replace_lines


class Metrics:
    """Lines after `step` are dropped on opening, since a resumed run will write them again."""

    def __init__(self, workdir: Path, step: int, tensorboard: bool) -> None:
        self._path = workdir / "metrics.jsonl"
        self._board = _tensorboard_writer(workdir, step) if tensorboard else None
        self.records = [record for record in recover_lines(self._path) if record["step"] <= step]
        replace_lines(self._path, self.records)

    def append(self, record: dict[str, Any]) -> None:
        append_lines(self._path, [record])
        self.records.append(record)
        if self._board is not None:
            tags = {"loss": "train/loss", "learning_rate": "train/learning_rate"}
            tags |= {name: f"{record.get('split')}/{name}" for name in ("top1", "top5")}
            for name in tags.keys() & record.keys():
                self._board.add_scalar(tags[name], record[name], record["step"])

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def _tensorboard_writer(workdir: Path, step: int) -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise InputError('--tensorboard needs its extra: pip install ".[tensorboard]"') from None
    if in_bucket(workdir):
        raise InputError("--tensorboard needs a workdir on a file system, not in a bucket")
    if jax.process_index() > 0:
        return None
    return SummaryWriter(
        str((workdir / "tensorboard").resolve()), purge_step=step + 1, flush_secs=10
    )
