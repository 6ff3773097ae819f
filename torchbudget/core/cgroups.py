"""The limits that a container or a Slurm job puts on this process. psutil sees the machine's."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# For versions 2 and 1: the limit, the use, and the prefix of a statistic that counts child groups.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def free_bytes() -> float:
    """Return what the tightest group still allows, or infinity."""
    free = math.inf
    for group in _groups("memory"):
        for limit, use, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                left = int((group / limit).read_text()) - int((group / use).read_text())
                words = (group / "memory.stat").read_text().split()
                counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                # Cached files count as use, but give way.
                cached = sum(counts.get(f"{prefix}{kind}active_file", 0) for kind in ("", "in"))
                free = min(free, max(left + cached, 0))
    return free


def cores() -> float:
    """Return the tightest quota of processor time, in cores, or infinity."""
    least = math.inf
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                least = min(least, quota / period if quota > 0 else math.inf)
    return least


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_MOUNT / controllers / group for group in (own, *own.parents))
