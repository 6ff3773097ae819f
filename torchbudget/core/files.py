"""Files that are whole or absent, and that tell when they are damaged.

This module imports neither torch nor anything that only POSIX has.
"""

import json
import os
import platform
import re
import shutil
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

StrPath = str | os.PathLike[str]

_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_DRAFT = re.compile(r"\.tmp-(?:(?P<machine>[0-9a-f]{8})-(?P<process>[0-9]{1,9})-)?[0-9a-f]{32}")
_ABANDONED_AFTER_SECONDS = 24 * 3600


class DamagedError(Exception):
    """A file is cut short, or does not match its checksum."""


class Bundle(NamedTuple):
    """The content of one safetensors file."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def checksum(self) -> str:
        return _checksum(json.dumps(self.header), self.arrays)


@contextmanager
def replacing(
    path: StrPath, *, private: bool = False, scratch: Path | None = None
) -> Iterator[Path]:
    """Yield a file to write, which then takes the place of ``path`` at once.

    A failure or a kill leaves the old file. Only its owner can read a ``private`` file.
    The draft lies beside ``path``, or in ``scratch``, whose readers can then read the file too.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():  # a pipe is written to, and not replaced
        yield path
        return
    final = path.resolve()
    # A draft has a folder of its own, since some libraries make temporary files beside it.
    folder = (scratch or final.parent) / f".tmp-{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex}"
    draft = folder / final.name
    try:
        final.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        clear_litter(folder.parent)
        folder.mkdir(0o700 if private else 0o777)
        draft.touch()
        like = scratch or (final if final.exists() else draft)
        mode = 0o600 if private else stat.S_IMODE(like.stat().st_mode) & 0o666
        yield draft
        _sync(draft, os.O_RDWR)  # Windows syncs only what is open for writing
        draft.chmod(mode)  # safetensors writes 0600, whatever the umask
        draft.replace(final)
        with suppress(OSError):  # Windows and some network drives cannot sync a folder
            _sync(final.parent, os.O_RDONLY)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_whole(path: StrPath, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as draft:
        draft.write_bytes(content)


def clear_litter(folder: Path) -> None:
    """Delete the drafts that killed writers left in a folder."""
    for path in folder.glob(".tmp-*"):
        with suppress(OSError):  # another process was quicker, or it is another user's
            if not _is_abandoned(path):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def write_bundle(
    path: StrPath, bundle: Bundle, *, private: bool = False, scratch: Path | None = None
) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
    header = json.dumps(bundle.header)
    with replacing(path, private=private, scratch=scratch) as draft:
        try:
            save_file(arrays, draft, {"header": header, "crc32": _checksum(header, arrays)})
        except SafetensorError as error:  # which is how it reports a full disk
            raise OSError(f"cannot write {path}: {error}") from error


def read_bundle(path: StrPath) -> Bundle:
    path = Path(path).expanduser()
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


def _is_abandoned(path: Path) -> bool:
    name = _DRAFT.fullmatch(path.name)
    if name is None:
        return False
    if name["process"] is None:  # an earlier release left it
        return True
    # Elsewhere than on POSIX, signal 0 would interrupt the process.
    if name["machine"] == _MACHINE and os.name == "posix":
        try:
            os.kill(int(name["process"]), 0)
        except ProcessLookupError:
            return True
    return time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    total = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {list(array.shape)}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, total)
    return f"{total:08x}"


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
