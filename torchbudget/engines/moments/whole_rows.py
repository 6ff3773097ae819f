"""Add whole rows to running means and scatter matrices, with the target as a last column.

Sums are taken about their own means and then pooled (Chan, Golub and LeVeque), so a column's
offset costs no precision. Groups that read mostly the same rows, as folds do, share the products.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.block import Block

_CELLS_A_CHUNK = 2**20
# Below this width, finding the shared rows costs more than their products.
_WIDTH_WORTH_SHARING = 128
_MOST_PARTS = 24
_PANEL = 160


class Moments(NamedTuple):
    size: Tensor  # [groups], float64
    mean: Tensor  # [groups, features + 1]
    scatter: Tensor  # [groups, features + 1, features + 1], about the mean

    def part(self, start: int, stop: int) -> "Moments":
        return Moments(*(field[start:stop] for field in self))


def row_peaks(x: Tensor, rows: Tensor) -> Tensor:
    """Return the largest magnitude in each of these rows, or NaN if it holds one."""
    wanted = rows.flatten().bincount(minlength=len(x)).nonzero().flatten()
    peak = x.new_zeros(len(x))
    for some in wanted.split(max(_CELLS_A_CHUNK // x.shape[1], 1)):
        peak[some] = x.index_select(0, some).abs_().amax(1)
    return peak[rows].double()


def add_rows(block: Block, rows: Tensor, length: Tensor, target: Tensor, moments: Moments) -> None:
    """Add ``rows[g, :length[g]]``, with the targets ``block.y[target[g]]``, to each group g."""
    width = moments.mean.shape[1]
    if width >= _WIDTH_WORTH_SHARING:
        for start, stop, parts, repeats in _overlapping(rows, length, target, len(block.x)):
            y = block.y[target[start]]
            _pool(moments.part(start, stop), _summarise(block.x, y, parts), repeats)
        return
    n_steps = max(min(rows.shape[1], _CELLS_A_CHUNK // width), 1)
    n_groups = max(_CELLS_A_CHUNK // (n_steps * width), 1)
    for start in range(0, len(rows), n_groups):
        groups = slice(start, start + n_groups)
        for step in range(0, int(length[groups].max()), n_steps):
            some = rows[groups, step : step + n_steps]
            z = torch.cat([block.x[some], block.y[target[groups, None], some, None]], 2)
            taken = torch.arange(some.shape[1], device=rows.device) + step < length[groups, None]
            _add_batch(moments.part(start, start + n_groups), z, taken)


def _add_batch(moments: Moments, z: Tensor, taken: Tensor) -> None:
    """Add the taken rows of ``z`` [groups, steps, width], which come first in each group."""
    count, mean, scatter = moments
    added, skipped = taken.sum(1), ~taken[..., None]
    origin = z[:, 0].where(taken[:, :1], mean)
    z.sub_(origin[:, None]).masked_fill_(skipped, 0)
    offset = z.sum(1) / added.clamp_min(1)[:, None]
    z.sub_(offset[:, None]).masked_fill_(skipped, 0)
    shift, share = origin - mean + offset, added / (count + added).clamp_min(1)
    scatter.baddbmm_(z.mT, z)
    scatter.baddbmm_((shift * (count * share)[:, None])[..., None], shift[:, None])
    mean.addcmul_(shift, share[:, None])
    count.add_(added)


def _overlapping(
    rows: Tensor, length: Tensor, target: Tensor, n_rows: int
) -> Iterator[tuple[int, int, tuple[Tensor, ...], Tensor]]:
    """Yield spans of groups, the parts that their rows fall into, and how often each reads each."""
    targets, lengths = target.tolist(), length.tolist()
    start = 0
    while start < len(rows):
        readings: list[Tensor] = []
        label = rows.new_zeros(n_rows)  # a row's part, or 0 if no group of the span reads it
        for group in range(start, len(rows)):
            own = rows[group, : lengths[group]]
            reading = own.bincount(minlength=n_rows)
            if readings and (
                targets[group] != targets[start] or 2 * label[own].count_nonzero() <= len(own)
            ):
                break
            code = label * (reading.max() + 1) + reading
            is_used = code.bincount() > 0
            is_used[0] = False
            if readings and is_used.sum() > min(2 * len(readings) + 1, _MOST_PARTS):
                break
            label = is_used.cumsum(0)[code]
            readings.append(reading)
        parts = label.argsort(stable=True).split(label.bincount().tolist())[1:]
        if parts:
            repeats = torch.stack(readings)[:, torch.stack([part[0] for part in parts])]
            yield start, start + len(readings), parts, repeats.double()
        start += len(readings)


def _summarise(x: Tensor, y: Tensor, parts: tuple[Tensor, ...]) -> Moments:
    """Return the moments of each part's rows."""
    width = x.shape[1] + 1
    moments = Moments(*(y.new_zeros(len(parts), *[width] * n_axes) for n_axes in range(3)))
    for rows, count, mean, scatter in zip(parts, *moments, strict=True):
        for some in rows.split(max(_CELLS_A_CHUNK // width, _PANEL)):
            # One row more carries what pooling with the earlier chunks adds.
            z = y.new_empty(len(some) + 1, width)
            z[:-1, :-1], z[:-1, -1] = x.index_select(0, some), y[some]
            origin = z[0].clone()
            offset = z[:-1].sub_(origin).mean(0)
            z[:-1].sub_(offset)
            shift, share = origin - mean + offset, len(some) / (count + len(some))
            z[-1] = shift * (count * share).sqrt()
            for top in range(0, width, _PANEL):
                scatter[top : top + _PANEL, top:].addmm_(z[:, top : top + _PANEL].T, z[:, top:])
            mean.addcmul_(shift, share)
            count.add_(len(some))
        for top in range(_PANEL, width, _PANEL):
            scatter[top:, top - _PANEL : top] = scatter[top - _PANEL : top, top:].T
    return moments


def _pool(moments: Moments, parts: Moments, repeats: Tensor) -> None:
    """Add each part to each group ``repeats`` [groups, parts] times."""
    count, mean, scatter = moments
    sizes = torch.cat([count[:, None], repeats * parts.size], 1)  # [groups, 1 + parts]
    means = torch.cat([mean[:, None], parts.mean.expand(len(mean), -1, -1)], 1)
    origin = means[torch.arange(len(mean), device=mean.device), sizes.argmax(1)]
    means -= origin[:, None]
    count.copy_(sizes.sum(1))
    offset = (sizes[..., None] * means).sum(1) / count[:, None]
    spread = (means - offset[:, None]) * sizes.sqrt()[..., None]
    scatter.flatten(1).addmm_(repeats, parts.scatter.flatten(1))
    scatter.baddbmm_(spread.mT, spread)
    mean.copy_(origin + offset)
