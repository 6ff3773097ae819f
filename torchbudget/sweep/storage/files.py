"""Files that are whole or absent, that tell when they are damaged, and that lock."""

import fcntl
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from torchbudget.sweep.errors import SweepError


class DamagedError(Exception):
    """A file is cut short, or does not match its checksum."""


class Bundle(NamedTuple):
    """The content of one safetensors file."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def checksum(self) -> str:
        return _checksum(json.dumps(self.header), self.arrays)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message for the user."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SweepError(
            f"cannot write {path}: {cause}. Finished runs are safe. "
            "Mend that and run the same command again, or choose another directory."
        ) from error


@contextmanager
def replacing(path: Path, scratch: Path) -> Iterator[Path]:
    """Yield a file in ``scratch`` to write, which then takes the place of ``path`` at once."""
    temporary = scratch / f".tmp-{uuid.uuid4().hex}"
    try:
        with explained(path):
            yield temporary
            # safetensors writes mode 0600, which would shut out the rest of a shared project.
            temporary.chmod(scratch.stat().st_mode & 0o666)
            _sync(temporary)
            temporary.replace(path)
            _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_bundle(path: Path, bundle: Bundle, scratch: Path) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
    header = json.dumps(bundle.header)
    with replacing(path, scratch) as temporary:
        save_file(arrays, temporary, {"header": header, "crc32": _checksum(header, arrays)})


def read_bundle(path: Path) -> Bundle:
    path.open("rb").close()  # safetensors would report a file that is not ours to read as missing
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged ({error})") from error
    if metadata.get("crc32") != _checksum(metadata.get("header", ""), arrays):
        raise DamagedError(f"{path} is damaged (its checksum does not match)")
    return Bundle(json.loads(metadata["header"]), arrays)


def file_checksum(path: Path) -> str | None:
    if not path.exists():
        return None
    total = 0
    with path.open("rb") as file:
        while piece := file.read(2**22):
            total = zlib.crc32(piece, total)
    return f"{total:08x}"


class Lock:
    """An advisory lock, which the system gives up when its process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with explained(path):
            self._file = path.open("a+b")

    def take(self, *, shared: bool = False, wait: bool = False) -> bool:
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        try:
            fcntl.flock(self._file, mode)
        except BlockingIOError:
            return False
        except OSError as error:
            raise SweepError(
                f"cannot lock {self.path}: {error.strerror}. Use a file system with flock."
            ) from error
        return True

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    total = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {list(array.shape)}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, total)
    return f"{total:08x}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
