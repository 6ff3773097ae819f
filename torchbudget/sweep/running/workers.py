"""Who else works on a sweep, which tiles this process tries, and in what order.

A lock on a tile decides who runs it, and dies with its holder. So the order here only spares
workers from meeting: none of it can lose a tile, whatever is killed or restarted.
"""

import functools
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist

from torchbudget.sweep.errors import SweepError


class Shard(NamedTuple):
    number: int  # from 0
    n_shards: int


def parse_shard(shard: str | tuple[int, int] | None) -> Shard:
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else shard
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "0/1" if text is None else str(text))
    if not match or int(match[1]) >= int(match[2]):
        raise SweepError(f"shard = {text!r}: must be i/n with i from 0 to n - 1, such as 0/8.")
    return Shard(int(match[1]), int(match[2]))


def is_leader() -> bool:
    """Return whether this is the one worker that prints."""
    return not _is_under_torchrun() or os.environ["RANK"] == "0"


def n_launched() -> int:
    """Return how many workers torchrun or srun has started, on all hosts."""
    return _stated("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") or 1


def n_local() -> int:
    names = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
    return _stated("LOCAL_WORLD_SIZE", *names) or 1


def local_rank() -> int:
    return _stated("LOCAL_RANK", "SLURM_LOCALID")


def dealt_positions(queue: str, n_tiles: int) -> Iterator[int]:
    """Yield positions in a list of tiles. Under torchrun each goes to one worker."""
    if not _is_under_torchrun():
        yield from range(n_tiles)
        return
    key = f"torchbudget/{os.environ['TORCHELASTIC_RESTART_COUNT']}/{queue}"
    try:
        while (position := _store().add(key, 1) - 1) < n_tiles:
            yield position
    except dist.DistError:
        return  # the store's host has left; the tiles that remain are found by their locks


def _is_under_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()  # some builds lack it


def _stated(*variables: str) -> int:
    """Return the first of these that is set, or 0. Of Slurm's "4(x2),3" it takes the largest."""
    text = next(filter(None, map(os.environ.get, variables)), "")
    return max(map(int, re.findall(r"(?:^|,)([0-9]+)", text)), default=0)


@functools.cache
def _store() -> Any:
    store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=60)))
    return store
