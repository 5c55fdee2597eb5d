"""Checksum-verified downloads into the user's cache directory."""

import hashlib
import http.client
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path

from contract_eval.data.files import get_cache_directory, write_atomically
from contract_eval.errors import InputError

_SOCKET_TIMEOUT_SECONDS = 30  # for each connect or read, not for the whole download


def download_to_cache(url: str, sha256: str) -> Path:
    """Return the path of the cached copy of `url`, downloading it if it is missing or corrupt.

    Args:
        url: The file to download.
        sha256: The expected hex digest. A file with another digest is never cached or returned.

    Raises:
        InputError: The download fails or has the wrong digest, or the cache is not writable.
    """
    path = get_cache_directory() / url.rpartition("/")[2]
    if os.access(path, os.R_OK) and _compute_sha256(path) == sha256:
        return path
    remedy = f"download it manually and pass the file, as in --data {path.name}"
    cache_remedy = "set CONTRACT_EVAL_CACHE to a writable directory"
    with write_atomically(path, cache_remedy) as temporary_path:
        with temporary_path.open("wb") as file:
            try:
                with urllib.request.urlopen(url, timeout=_SOCKET_TIMEOUT_SECONDS) as response:
                    shutil.copyfileobj(response, file)
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError):
                    error.close()
                raise InputError(f"{url} could not be downloaded ({error}): {remedy}") from None
        if _compute_sha256(temporary_path) != sha256:
            raise InputError(f"the download of {url} has the wrong SHA-256: retry, or {remedy}")
    return path


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
