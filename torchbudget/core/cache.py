"""Work that can be done again, kept in files that only their owner can read.

An entry is named by a digest of all that it follows from, and is whole or absent. So processes can
share the cache, and anyone can delete it. ``TORCHBUDGET_CACHE`` names its folder, or is ``off``.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from torchbudget import __version__
from torchbudget.core.files import Bundle, DamagedError, clear_litter, read_bundle, write_bundle

MAX_BYTES = 4 * 10**9  # past this, the entries that were used least lately go
_SUFFIX = ".torchbudget"


def folder() -> Path | None:
    """Return where the cache is, or None if it is off."""
    chosen = os.environ.get("TORCHBUDGET_CACHE", "")
    if chosen.lower() in ("off", "0", "false", "no"):
        return None
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(chosen or Path(home, "torchbudget", "cache")).expanduser()


def name_for(kind: str, *sources: Any) -> str:
    """Name this release's result for some arrays, bytes and values that JSON can hold."""
    digest = hashlib.sha256(__version__.encode())
    for source in sources:
        if isinstance(source, np.ndarray):
            digest.update(f"{source.dtype}{source.shape}".encode())
            source = np.ascontiguousarray(source).reshape(-1).view(np.uint8).data
        elif not isinstance(source, bytes):
            source = json.dumps(source, sort_keys=True).encode()
        digest.update(hashlib.sha256(source).digest())
    return f"{kind}-{digest.hexdigest()[:40]}"


def kept(name: str, compute: Callable[[], Bundle]) -> Bundle:
    """Return an entry, computing and keeping it if it is not there."""
    if (bundle := read(name)) is None:
        write(name, bundle := compute())
    return bundle


def read(name: str) -> Bundle | None:
    if (home := folder()) is None:
        return None
    path = home / f"{name}{_SUFFIX}"
    with suppress(OSError):
        try:
            bundle = read_bundle(path)
        except DamagedError:
            path.unlink()
            return None
        with suppress(OSError):
            os.utime(path)
        return bundle
    return None


def peek(name: str, array: str) -> np.ndarray | None:
    """Return one array of an entry, unchecked, to tell whether the whole is worth reading."""
    with suppress(OSError, SafetensorError), safe_open(f"{folder()}/{name}{_SUFFIX}", "np") as file:
        return file.get_tensor(array)
    return None


def write(name: str, bundle: Bundle) -> None:
    """Keep an entry if there is room. A cache that cannot be written costs only time."""
    n_bytes = sum(array.nbytes for array in bundle.arrays.values())
    if (home := folder()) is None or n_bytes > MAX_BYTES // 2:
        return
    with suppress(OSError):
        write_bundle(home / f"{name}{_SUFFIX}", bundle, private=True)
        shrink(MAX_BYTES)


def names(prefix: str) -> list[str]:
    return [path.stem for path in _entries() if path.name.startswith(prefix)]


def size() -> int:
    return sum(status.st_size for status in _entries().values())


def shrink(n_bytes: int) -> None:
    """Delete entries, and no other file, until they take no more than this."""
    entries = _entries()
    excess = sum(status.st_size for status in entries.values()) - n_bytes
    for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns):
        if excess > 0 or not n_bytes:
            path.unlink(missing_ok=True)
            excess -= entries[path].st_size
    if home := folder():
        clear_litter(home)


def _entries() -> dict[Path, os.stat_result]:
    home, found = folder(), {}
    for path in sorted(home.glob(f"*{_SUFFIX}")) if home else ():
        with suppress(OSError):  # another process has just deleted it
            found[path] = path.stat()
    return found
