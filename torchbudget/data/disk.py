"""Find and open data files, and tell whether one is the file that was read before."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from torchbudget.core.memory import free_bytes
from torchbudget.data.source import DataError

# What the libraries raise on a file that is cut short, or is not what its name says.
_STREAM_FAULTS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
READ_FAULTS = (*_STREAM_FAULTS, ValueError)
_PIECE = 2**25
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSED = (*_OPENERS, ".zip")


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


@contextmanager
def blaming(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Put a failure to read, or any of these faults, down to the file.

    A fault as general as ValueError is named only around a library's call: it could be ours.
    """
    faults += _STREAM_FAULTS
    try:
        yield
    except DataError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not text in the encoding expected ({error}). "
            'Set `encoding`, for instance to "cp1252" or "utf-16".'
        ) from error
    except faults as error:
        raise DataError(f"{path} cannot be read: {error}") from error


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, decompressed as its suffix says. Faults in reading it become a DataError."""
    with blaming(path), ExitStack() as stack:
        with blaming(path, ValueError, RuntimeError):
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                file = archive.open(_only_member(archive, path))
            else:
                file = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
        yield stack.enter_context(file)


@contextmanager
def opened_seekable(path: Path) -> Iterator[IO[bytes]]:
    """Open a file as ``opened`` does, and unpack a compressed one into memory."""
    with opened(path) as file:
        if path.suffix.lower() not in COMPRESSED:
            yield file
            return
        unpacked = io.BytesIO()
        while piece := file.read(_PIECE):
            unpacked.write(piece)
            check_room(2 * unpacked.tell(), path, "Use a part of the file.")
        unpacked.seek(0)
        yield unpacked


@contextmanager
def opened_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    with opened(path) as file, io.TextIOWrapper(file, encoding or "utf-8-sig") as text:
        yield text


def read_text(path: Path, encoding: str | None, errors: str = "strict") -> str:
    with opened_seekable(path) as file:
        return file.read().decode(encoding or "utf-8", errors).removeprefix("\ufeff")


def starts_with_a_mark(path: Path) -> bool:
    """Whether a file says that it is UTF-8, by a byte-order mark, as those that we write do."""
    if not path.expanduser().is_file():
        return False
    with opened(path.expanduser()) as file:
        return file.read(3) == codecs.BOM_UTF8


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX/")]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files. Unpack the one that you want.")
    return names[0]


def check_room(n_bytes: int, what: object, way_out: str) -> None:
    """Refuse to build data that cannot fit in memory."""
    if n_bytes > (free := free_bytes(torch.device("cpu"))):
        raise DataError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            + way_out
        )
