"""Learners whose d × d sums do not depend on the penalty, so that a grid can share them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeOptions, AttributeTrace
from torchbudget.attributes.solved import SolvedLearner
from torchbudget.core import memory, saving
from torchbudget.core.inputs import quick_view
from torchbudget.core.learner import Footprint
from torchbudget.core.settings import PerRun
from torchbudget.engines.block import Block
from torchbudget.engines.moments.parts import LARGEST_VALUE


class Lesson(NamedTuple):
    """What each group has to learn from in one call."""

    leader: Tensor  # [groups]: one of its runs
    rows: Tensor  # [groups, steps], without the skipped steps
    length: Tensor  # [groups]: how many of those rows it can pay for


class GroupedLearner(SolvedLearner):
    """Runs that have read the same cells form a group, with one set of sums.

    ``_sums`` names the sums, whose first axis is the group. A group splits when its runs part.
    """

    _sums: tuple[str, ...]
    _least_piece = 1024  # each piece costs a pass over every group's sums

    group: Tensor  # [runs], int64

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[AttributeOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        self._add_state("group", dtype=torch.int64)

    def _reads(self) -> Tensor:
        """Return the price of an example, [runs]."""
        raise NotImplementedError

    def _draw_settings(self) -> list[Tensor]:
        """Return the settings [runs] that decide which cells are read."""
        return []

    def _columns(self, runs: Tensor, step: Tensor) -> Tensor:
        """Return what is read at ``step`` [runs, steps], counted from 1, padded with -1."""
        raise NotImplementedError

    def _add(self, block: Block, lesson: Lesson) -> Tensor:
        """Add each group's rows, up to the first that is unusable; return how many were added."""
        raise NotImplementedError

    def _columns_after(self) -> Callable[[int], Sequence[int]]:
        """Return a quick way to the only run's next columns, from its count of examples."""
        raise NotImplementedError

    def _group_step_seconds(self) -> float:
        raise NotImplementedError

    def _step_seconds(self, block: Block) -> float:
        lesson = torch.stack([self.group, block.stream, block.target, *self._draw_settings()])
        return self._group_step_seconds() * lesson.unique(dim=1).shape[1] / self.n_runs

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        n_groups = len(state[self._sums[0]])
        shapes = {name: (n_groups, *getattr(self, name).shape[1:]) for name in self._sums}
        saving.check_shapes(state, shapes)
        if state["group"].unique().tolist() != list(range(n_groups)):
            raise saving.StateError("this state is damaged: group does not number its sums.")

    def _advance(self, block: Block, fault: Tensor, trace: bool) -> AttributeTrace | None:
        is_row, reads = block.order >= 0, self._reads()
        affordable = (self.max_attributes - self.attributes_read) // reads
        affordable = affordable.clamp_min(0) * (~self.diverged & (fault[:, 0] < 0))
        length = torch.minimum(affordable, is_row.sum(1)[block.stream])
        learnt = torch.zeros_like(length)
        if length.any():
            leader = self._regroup(block, length)
            without_skips = block.order.gather(1, (~is_row).byte().argsort(dim=1, stable=True))
            rows = without_skips[block.stream[leader], : int(length.max())].clamp_min(0)
            learnt = self._add(block, Lesson(leader, rows, length[leader]))[self.group]
            stopped = (learnt < length).nonzero().flatten()
            if len(stopped):
                self._mark(
                    block, fault, stopped, rows[self.group[stopped], learnt[stopped]], learnt
                )
        record = self._trace(block, learnt) if trace else None
        self.examples_seen += learnt
        self.attributes_read += learnt * reads
        return record

    def _regroup(self, block: Block, length: Tensor) -> Tensor:
        """Split the groups whose runs are about to read different cells; return a run of each."""
        lesson = [length, block.stream, block.target, *self._draw_settings()]
        group = self.group
        for key in reversed(lesson):
            rank = (key * (length > 0)).unique(return_inverse=True)[1]
            group = (group * self.n_runs + rank).unique(return_inverse=True)[1]
        runs = torch.arange(self.n_runs, device=self.device)
        leader = runs.new_zeros(int(group.max()) + 1).scatter_reduce_(0, group, runs, "amax")
        if len(leader) > len(getattr(self, self._sums[0])):
            what = f"{type(self).__name__}'s moments for {len(leader):,} streams"
            memory.require(len(leader) * self._group_bytes(), self.device, what)
            for name in self._sums:
                setattr(self, name, getattr(self, name).index_select(0, self.group[leader]))
            self.group.copy_(group)
        return leader

    def _mark(self, block: Block, fault: Tensor, runs: Tensor, row: Tensor, learnt: Tensor) -> None:
        """Say why each of these runs stopped at its row."""
        columns = self._columns(runs, (self.examples_seen + learnt + 1)[runs, None])[:, 0]
        broken = ~block.x[row[:, None], columns].isfinite() & (columns >= 0)
        column = columns.gather(1, broken.byte().argmax(1, keepdim=True))[:, 0]
        fault[runs] = torch.stack([row, column], 1).where(broken.any(1, keepdim=True), -1)
        self.diverged[runs] = ~broken.any(1)

    def _trace(self, block: Block, learnt: Tensor) -> AttributeTrace:
        is_row = (block.order >= 0)[block.stream]
        count = is_row.cumsum(1)
        runs = torch.arange(self.n_runs, device=self.device)
        columns = self._columns(runs, self.examples_seen[:, None] + count)
        was_read = is_row & (count <= learnt[:, None])
        margin = block.y.new_full(count.shape, torch.nan)
        return AttributeTrace(margin, columns.where(was_read[..., None], -1))

    def _add_sums(self, name: str, *shape: int) -> None:
        """Register a buffer of zeros for the one group that all runs start in."""
        what = f"{type(self).__name__}'s {name} {list(shape)}"
        memory.require(8 * torch.Size(shape).numel(), self.device, what)
        self.register_buffer(name, self._solution.new_zeros(1, *shape))

    def _group_bytes(self) -> int:
        return sum(getattr(self, name)[0].nbytes for name in self._sums)

    def _footprint(self, n_steps: int) -> Footprint:
        return Footprint(self._solution[0].nbytes, self._group_bytes())

    def _select_buffers(self, buffers: dict[str, Tensor], runs: Tensor) -> dict[str, Tensor]:
        kept, group = self.group[runs].unique(return_inverse=True)
        sums = {name: buffers[name][kept] for name in self._sums}
        rest = {name: value for name, value in buffers.items() if name not in sums}
        return super()._select_buffers(rest, runs) | sums | {"group": group}

    def _bind_row(self, block: Block) -> tuple[Callable[[], Sequence[int]], Callable[[], None]]:
        columns_after, reads = self._columns_after(), int(self._reads())
        counters = self.examples_seen, self.attributes_read, self.diverged
        columns = torch.arange(reads, device=self.device)
        seen, read, diverged, cap, chosen = map(
            quick_view, (*counters, self.max_attributes, columns)
        )
        has_kernel = self.device.type == "cpu" and self.backend != "reference"

        def wanted() -> Sequence[int]:
            if diverged[0] or read[0] + reads > cap[0]:
                return []
            found = columns_after(int(seen[0]))
            if has_kernel and not isinstance(found, range):
                chosen[:] = found
            return found

        if not has_kernel:
            return wanted, functools.partial(self._advance_row, block)
        from torchbudget.engines import host
        from torchbudget.engines.moments.cpu_rows import RowState, add_row

        sums = [getattr(self, name)[0] for name in reversed(self._sums)] + [block.y[0, :0]]
        state = RowState(*counters, columns, sums[0], sums[1], block.y.new_empty(reads + 1))
        return wanted, host.bind(add_row, block, state)


def usable_length(peak: Tensor, y: Tensor, length: Tensor) -> Tensor:
    """Cut each length at the first step whose ``peak`` [groups, steps] or y is out of range."""
    is_usable = torch.maximum(peak, y.abs()) <= LARGEST_VALUE
    return torch.minimum(length, is_usable.cumprod(1).sum(1))
