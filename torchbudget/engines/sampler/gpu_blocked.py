"""The blocked form: matrix products describe a window of rows, a scan decides, products apply."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from torchbudget.engines import gpu
from torchbudget.engines.block import Block
from torchbudget.engines.sampler import (
    ASK,
    Record,
    Settings,
    State,
    Variant,
    gpu_rows,
    gpu_symmetric,
)
from torchbudget.engines.sampler.forms import rbf
from torchbudget.engines.sampler.gpu_deciding import compiled_for
from torchbudget.engines.sampler.gpu_rows import Sizes
from torchbudget.engines.sampler.gpu_scans import Lessons, Products, lengths, scan_window
from torchbudget.engines.sampler.gpu_window import Window, add_rows, stored_rows
from torchbudget.engines.sampler.stored import with_square_factor

_WARPS = 4


class Call(NamedTuple):
    """An engine's call, or its part for a group of runs."""

    block: Block
    settings: Settings
    state: State
    record: Record
    variant: Variant
    sizes: Sizes
    size: int  # rows in a window
    warps: int  # of the scan
    keep_sparse: bool
    by_stream: bool

    def windows(self) -> Iterator[tuple[int, Window]]:
        for first in range(0, self.block.n_steps, self.size):
            layout = self.size, self.keep_sparse, self.by_stream
            yield first, Window(self.block, self.sizes, first, *layout)

    def scan(self, first: int, rows: Tensor, products: Products, second_order: bool) -> Lessons:
        steps = torch.zeros_like(products.margins)
        mix = torch.zeros_like(products.gram) if second_order else products.gram
        lessons = Lessons(steps, mix, *rows.new_full((2, *rows.shape), -1))
        constants, *rule = compiled_for(self.settings, self.variant)
        parts = self.settings, self.state, self.record, constants, self.sizes
        tiles = self.size, triton.next_power_of_2(self.sizes.n_heads), second_order
        arguments: tuple[object, ...] = (
            *parts,
            products,
            lessons,
            rows,
            first,
            *rule,
            *tiles,
        )
        arguments += lengths(self.block, self.record)
        # Few scans share a multiprocessor, so saving registers would gain nothing.
        shape = {"warps": self.warps, "registers": gpu.most_registers(self.warps)}
        gpu.launch(scan_window, (len(rows),), self.block, *arguments, **shape)
        return lessons


def first_order(call: Call) -> None:
    weights = call.state.weights
    for first, window in call.windows():
        products = Products(window.margins(weights), window.gram(), window.norm)
        lessons = call.scan(first, window.rows, products, second_order=False)
        window.add_to(weights, lessons.steps, lessons.places >= 0)
        torch.mean(torch.linalg.vecdot(weights, weights), 1, out=call.state.weight_norm)


def primal(call: Call) -> None:
    weights, inverse = call.state.weights, call.state.inverse
    n_runs, n_features, _ = inverse.shape
    grid = n_runs, triton.cdiv(n_features, gpu_symmetric.TILE.value)

    def launch(kernel: object, *arguments: object) -> None:
        gpu.launch(kernel, grid, call.block, *arguments, n_features, call.size, warps=_WARPS)

    for first, window in call.windows():
        matrices = gpu_symmetric.Matrices(inverse, window.x, torch.empty_like(window.x))
        launch(gpu_symmetric.half_gains, matrices)
        half_gram = matrices.gains @ window.x.mT
        gram = (half_gram + half_gram.mT).contiguous()
        products = Products(window.margins(weights), gram, window.norm)
        lessons = call.scan(first, window.rows, products, second_order=True)
        if call.variant.mode != ASK:
            roots = inverse.new_zeros(window.x.shape)
            launch(gpu_symmetric.stored_roots, matrices, lessons, roots)
            launch(gpu_symmetric.subtract_roots, inverse, lessons.listed, roots)
            weights.baddbmm_(lessons.steps, roots)


def dual(call: Call) -> None:
    with with_square_factor(call.state) as state:
        _dual(call._replace(state=state))


def _dual(call: Call) -> None:
    state, (reg, gamma) = call.state, (call.settings.reg, call.settings.gamma)
    reg, gamma, scale = reg[:, None, None], gamma[:, None, None], reg.rsqrt()[:, None, None]
    stored, before = stored_rows(state), state.dual_weights.clone()
    capacity = state.stored_norm.shape[1]
    slots = torch.arange(capacity, device=reg.device)
    for first, window in call.windows():
        kernel, own, norm = window.times(stored), window.gram(), window.norm
        if call.variant.rbf:
            kernel = rbf(kernel, norm[:, :, None], state.stored_norm[:, None], gamma)
            own = rbf(own, norm[:, :, None], norm[:, None], gamma)
            norm = norm * 0 + 1  # not finite where the row is not
            own.diagonal(dim1=1, dim2=2).copy_(norm)
        solved = kernel @ state.factor.mT
        gram = own.baddbmm_(solved, solved.mT, alpha=-1).div_(reg)
        products = Products(state.dual_weights @ kernel.mT, gram, norm)
        lessons = call.scan(first, window.rows, products, second_order=True)
        if call.variant.mode != ASK:
            # reg·Px for each row, as a combination of the stored rows and itself
            gains = (slots == lessons.places[:, :, None]).double()
            gains.baddbmm_(solved, state.factor, alpha=-1)
            # A row that was not stored may be NaN, which a zero in `mix` would not remove.
            gains.masked_fill_(lessons.places[:, :, None] < 0, 0)
            factor_rows = (lessons.mix @ gains).mul_(scale)
            state.dual_weights.baddbmm_(lessons.steps * scale, factor_rows)
            added = (window.lengths() * (lessons.places >= 0)).int()
            state.stored_length.scatter_add_(1, lessons.places.clamp_min(0), added)
            stored = stored_rows(state)
            new = window.rows, lessons.places, stored.start, window.norm, factor_rows, capacity
            grid = window.rows.shape
            gpu.launch(
                gpu_rows.append_rows, grid, call.block, call.sizes, state, *new, warps=_WARPS
            )
    if not call.variant.rbf:
        add_rows(call.block, state.weights, state.dual_weights - before, stored)
