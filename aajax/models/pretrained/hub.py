"""A checkpoint's files on the Hugging Face Hub, kept in huggingface_hub's own cache."""

import hashlib
import re
from pathlib import Path

from huggingface_hub import (
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from aajax.errors import InputError, first_line, short_repr

_TIMEOUT_SECONDS = 10
_FAILURES = (errors.HTTPError, errors.OfflineModeIsEnabled, errors.HFValidationError)
_NOT_LOCAL = "there is no such file or folder"


class HubRepository:
    """Downloads files on demand. If the Hub does not give them, it reads only the cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._obstacle: str | None = None
        # One request without retries. A download would retry for half a minute with no network.
        try:
            url = hf_hub_url(name, "config.json", revision=revision)
            get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        except errors.RemoteEntryNotFoundError:
            pass  # `find` reports the missing file
        except errors.RevisionNotFoundError:
            self._obstacle = f"the model has no branch, tag or commit {short_repr(revision)}"
        except errors.HFValidationError:
            raise InputError(f"{_NOT_LOCAL}, and it is not a valid Hugging Face name") from None
        except _FAILURES as error:
            self._obstacle = _explain(error)

    def find(self, name: str) -> Path | None:
        """The local path of one of the repository's files, or None if it has no such file."""
        path = self._cached(name) if self._obstacle else self._download(name)
        if not path:
            return None
        self._revision = path.parent.name  # so that all files come from the same commit
        if _is_damaged(path):
            if not self._obstacle:
                self._download(name, again=True)
            if self._obstacle or _is_damaged(path):
                raise InputError(
                    f"the cached copy of {name} is damaged: it does not match its checksum. "
                    f"Delete {path.resolve()}, and run this again with a connection to Hugging Face"
                )
        return path

    def _download(self, name: str, again: bool = False) -> Path | None:
        try:
            path = hf_hub_download(self._name, name, revision=self._revision, force_download=again)
            return Path(path)
        except errors.RemoteEntryNotFoundError:
            return None
        except (*_FAILURES, errors.LocalEntryNotFoundError, RuntimeError) as error:
            raise InputError(f"the download of {name} failed: {first_line(error)}") from error

    def _cached(self, name: str) -> Path | None:
        found = try_to_load_from_cache(self._name, name, revision=self._revision)
        if found is None:
            raise InputError(self._obstacle)
        return Path(found) if isinstance(found, str) else None  # the cache also records absence


def _is_damaged(path: Path) -> bool:
    """The cache links to a file that is named for its SHA-256, or for its SHA-1 if it is small."""
    name = path.readlink().name if path.is_symlink() else ""
    if not re.fullmatch("[0-9a-f]{64}|[0-9a-f]{40}", name):
        return False

    def digest(start: bytes) -> str:
        new = hashlib.sha256 if len(name) == 64 else hashlib.sha1
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: new(start)).hexdigest()

    # Git hashes a header before the content.
    return name != digest(b"") and name != digest(b"blob %d\0" % path.stat().st_size)


def _explain(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return (
            "the model is gated. Accept its terms on its Hugging Face page, "
            "and log in with the command: hf auth login"
        )
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{_NOT_LOCAL}, and Hugging Face offers no such model (HTTP "
            f"{error.response.status_code}). Check the spelling. For a private model, "
            "log in with the command: hf auth login"
        )
    offline = isinstance(error, errors.OfflineModeIsEnabled)
    return (
        f"{_NOT_LOCAL}, the model is not in the cache, and Hugging Face cannot be reached "
        f"({'HF_HUB_OFFLINE is set' if offline else first_line(error)}). "
        "Connect once to download it, or give the path of a local copy"
    )
