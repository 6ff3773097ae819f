"""The locks by which workers share a directory. Reading a sweep needs none."""

import importlib
from pathlib import Path
from typing import Any, Self

from torchbudget.sweep.errors import SweepError, explained


class Lock:
    """An advisory lock, which the system gives up when its process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with explained(path):
            self._file = path.open("a+b")

    def take(self, *, shared: bool = False, wait: bool = False) -> bool:
        fcntl = require_flock()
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def require_flock() -> Any:
    try:
        return importlib.import_module("fcntl")
    except ImportError:
        raise SweepError(
            "running a sweep needs POSIX file locks (fcntl), which this system lacks. On Windows, "
            "run it under WSL; its results can be read anywhere."
        ) from None


def is_locked(path: Path) -> bool:
    try:
        fcntl = require_flock()
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, SweepError) as error:
        return isinstance(error, BlockingIOError)
    return False
