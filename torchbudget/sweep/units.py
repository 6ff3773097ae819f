"""Sizes and durations, as people write them."""

import re

from torchbudget.sweep.errors import SweepError

LEAST_MEMORY = 10**6
_UNITS = {"": 1} | {unit: 1000**power for power, unit in enumerate("KMGT", 1)}
_UNITS |= {f"{unit}I": 1024**power for power, unit in enumerate("KMGT", 1)}


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *([KMGT]I?|)B?", str(size).strip().upper())
    if not match or (n_bytes := int(float(match[1]) * _UNITS[match[2]])) < LEAST_MEMORY:
        raise SweepError(f"memory = {size!r}: must be 1MB or more, written like 512MB or 2GB.")
    return n_bytes


def size_text(n_bytes: float) -> str:
    unit = next((unit for unit in "TGM" if n_bytes >= _UNITS[unit]), "K")
    return f"{n_bytes / _UNITS[unit]:,.1f} {unit}B"


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
