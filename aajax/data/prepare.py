"""Downloads a TFDS dataset and writes it as ArrayRecord.

That needs TensorFlow, which must not share a process with JAX's accelerators, so `prepare` runs
this file as a script. It imports nothing from aajax, which need not be installed.
"""

import contextlib
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def import_tfds() -> ModuleType:
    """TFDS, kept from asking Google Cloud Storage about datasets."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def feature_keys(info: Any) -> tuple[str, str] | None:
    """The names of the image and of its class, if `info` is of a classification dataset."""
    kinds = import_tfds().features
    features = dict(info.features.items()) if isinstance(info.features, kinds.FeaturesDict) else {}
    for keys in (list(info.supervised_keys or ()), ["image", "label"]):
        found = [type(features.get(key)) for key in keys if isinstance(key, str)]
        if found == [kinds.Image, kinds.ClassLabel]:
            return keys[0], keys[1]
    return None


def prepare(name: str, data_dir: Path) -> str | None:
    """Shows its progress on stderr. Returns what the user should do, if it fails."""
    command = [sys.executable, "-P", __file__, name, str(data_dir)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode == 0:
        return None
    return result.stdout.strip() or f"Preparing it ended with status {result.returncode}."


def _prepare_here(name: str, data_dir: Path) -> str | None:
    tfds = import_tfds()
    from tensorflow_datasets.core.download import downloader

    downloader.MAX_RETRIES = 5  # its 10 take minutes to fail when offline
    builder = None
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
        if feature_keys(builder.info) is None:
            return "It is not a set of images with one class each."
        import tensorflow  # noqa: F401  (to fail before the download rather than after it)

        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except tfds.core.registered.DatasetNotFoundError:
        return "tensorflow-datasets knows no dataset of that name."
    except ImportError as error:
        if error.name != "tensorflow":
            return f"Preparing it failed: {error}"
        return 'Preparing it needs TensorFlow: pip install ".[tfds]"' + _files(builder, data_dir)
    except Exception as error:  # each builder fails in its own way
        reason = str(error).strip().partition("\n")[0]
        return f"Preparing it failed ({type(error).__name__}: {reason})" + _files(builder, data_dir)
    return None


def _files(builder: Any, data_dir: Path) -> str:
    """What to put where, for a dataset that cannot simply be downloaded."""
    manual = data_dir / "downloads" / "manual"
    if builder is None:
        return ""
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        instructions = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        return f"\nIt must be downloaded by hand: {instructions.replace('manual_dir', str(manual))}"
    files = [f"\n  {info.filename} from {url}" for url, info in (builder.url_infos or {}).items()]
    return f"\nWithout a connection, put these in {manual}:{''.join(files[:10])}" if files else ""


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        advice = _prepare_here(sys.argv[1], Path(sys.argv[2]))
    if advice:
        print(advice)
        sys.exit(1)
