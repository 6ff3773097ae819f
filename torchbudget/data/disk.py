"""Where data lies, and how to tell that a file is the one read before."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchbudget.data.source import DataError


class FileStamp(NamedTuple):
    """A file as it is now. Caches take this as their key, so that they notice an edit."""

    path: Path
    size: int
    modified: int
    changed: int


def data_root(root: Path | None) -> Path:
    """Return ``root``, else $TORCHBUDGET_DATA, else the user's cache."""
    chosen = root or os.environ.get("TORCHBUDGET_DATA")
    if not chosen:
        chosen = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torchbudget")
    return Path(chosen).expanduser().absolute()


def stamp(path: Path) -> FileStamp:
    path = Path(path).expanduser().absolute()
    try:
        if path.is_dir():
            raise DataError(f"{path} is a folder, but a file is needed.")
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error
    return FileStamp(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def digest_files(*paths: Path | None) -> str:
    digest = hashlib.sha256()
    for path in filter(None, paths):
        with stamp(path).path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def digest_arrays(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
