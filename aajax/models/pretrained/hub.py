"""A checkpoint's files on the Hugging Face Hub, kept in huggingface_hub's own cache."""

from pathlib import Path

from huggingface_hub import (
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from aajax.errors import InputError, first_line

_TIMEOUT_SECONDS = 10
_FAILURES = (errors.HTTPError, errors.OfflineModeIsEnabled, errors.HFValidationError)
_NOT_LOCAL = "there is no such file or folder"


class HubRepository:
    """Downloads files on demand. If the Hub does not give them, it reads only the cache."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._revision: str | None = None
        self._obstacle: str | None = None
        # One request without retries. A download would retry for half a minute with no network.
        try:
            get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_TIMEOUT_SECONDS)
        except errors.RemoteEntryNotFoundError:
            pass  # `find` reports the missing file
        except errors.HFValidationError:
            raise InputError(f"{_NOT_LOCAL}, and it is not a valid Hugging Face name") from None
        except _FAILURES as error:
            self._obstacle = _explain(error)

    def find(self, name: str) -> Path | None:
        """The local path of one of the repository's files, or None if it has no such file."""
        path = self._cached(name) if self._obstacle else self._download(name)
        if path:
            self._revision = path.parent.name  # so that all files come from the same commit
        return path

    def _download(self, name: str) -> Path | None:
        try:
            return Path(hf_hub_download(self._name, name, revision=self._revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except (*_FAILURES, errors.LocalEntryNotFoundError, RuntimeError) as error:
            raise InputError(f"the download of {name} failed: {first_line(error)}") from error

    def _cached(self, name: str) -> Path | None:
        found = try_to_load_from_cache(self._name, name, revision=self._revision)
        if found is None:
            raise InputError(self._obstacle)
        return Path(found) if isinstance(found, str) else None  # the cache also records absence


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
