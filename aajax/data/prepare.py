"""Downloads a TFDS dataset and prepares its record files.

That needs TensorFlow, which must not share a process with JAX's accelerators, so `prepare` runs
this file as a script. Only that process changes settings of TFDS. The file imports nothing from
aajax, because aajax may not be installed.
"""

import contextlib
import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Any


def feature_keys(info: Any) -> tuple[str, str] | None:
    """Returns the names of the image and label features, or None if there are no such features."""
    import tensorflow_datasets as tfds

    kinds = tfds.features
    features = dict(info.features.items()) if isinstance(info.features, kinds.FeaturesDict) else {}
    for keys in (list(info.supervised_keys or ()), ["image", "label"]):
        found = [type(features.get(key)) for key in keys if isinstance(key, str)]
        if found == [kinds.Image, kinds.ClassLabel]:
            return keys[0], keys[1]
    return None


def prepare(name: str, data_dir: Path) -> str | None:
    """Prepares a dataset, with progress on stderr. If that fails, returns advice for the user."""
    command = [sys.executable, "-P", __file__, name, str(data_dir)]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode == 0:
        return None
    return result.stdout.strip() or f"Preparing it ended with status {result.returncode}."


def _prepare_here(name: str, data_dir: Path) -> str | None:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    # TFDS has no public setting that keeps a builder from looking in Google Cloud Storage.
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    downloader.MAX_RETRIES = 5  # The default of 10 takes minutes to fail when offline.
    file_format = "array_record" if importlib.util.find_spec("array_record") else "tfrecord"
    builder = None
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format=file_format)
        if feature_keys(builder.info) is None:
            return "It is not a set of images with one class each."
        import tensorflow  # now, to fail before the download and not after it

        if builder.name == "caltech101":
            _sort_listings(tensorflow.io.gfile)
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


def _sort_listings(gfile: Any) -> None:
    """Makes Caltech-101's split the same on every machine.

    Its builder draws the training images with a fixed seed, but from unsorted folder listings.
    """
    listdir, walk = gfile.listdir, gfile.walk
    gfile.listdir = lambda path: sorted(listdir(path))
    gfile.walk = lambda path: ((top, sorted(a), sorted(b)) for top, a, b in sorted(walk(path)))


def _files(builder: Any, data_dir: Path) -> str:
    """Says which files to put where, for a dataset that could not be downloaded."""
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
