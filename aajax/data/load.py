"""From the text of `--dataset` to a dataset."""

from pathlib import Path

from aajax.data.dataset import Dataset
from aajax.data.demo import load_demo
from aajax.data.npz import load_npz
from aajax.errors import InputError


def load_dataset(spec: str, data_dir: Path | None = None, skip_unreadable: bool = False) -> Dataset:
    if spec == "demo":
        return load_demo()
    path = Path(spec).expanduser()
    if path.is_file():
        return load_npz(path)
    raise InputError(f"--dataset={spec} is not an .npz file or demo.")
