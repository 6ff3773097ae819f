"""The samplers on CUDA. Nothing here reads a tensor's values, so the host never waits.

The primal form at small d is one launch a block. Everything else takes the blocked form.
"""

from functools import partial
from typing import NamedTuple

import triton
import triton.language as tl

from torchbudget.engines import gpu
from torchbudget.engines.block import Block
from torchbudget.engines.sampler import Record, Settings, State, Variant, gpu_blocked, reference
from torchbudget.engines.sampler.gpu_deciding import compiled_for
from torchbudget.engines.sampler.gpu_rows import Sizes
from torchbudget.engines.sampler.gpu_scans import fused_steps, lengths

WIDEST_FUSED = 64
MOST_HEADS = 256  # a window's margins are one tile; more classes run as plain torch
SCRATCH_BYTES = 2**30  # runs go in groups, so that a window's temporaries stay near this
_LEAST_DOT = 16  # the shortest side that tl.dot takes


class Shape(NamedTuple):
    size: int  # rows in a window
    warps: int


def fused_shape(n_features: int, n_heads: int, variant: Variant, architecture: int) -> Shape | None:
    """Return as few warps as hold P with no spills, or None where the blocked form must serve."""
    has_mma = architecture in gpu.FLOAT64_MMA  # without it, a product's operands fill the registers
    if n_heads > 1:
        return Shape(32 if has_mma else 16, 4) if max(n_features, n_heads) <= _LEAST_DOT else None
    if n_features <= _LEAST_DOT:
        return Shape(32 if has_mma else 16, 2 if variant.delayed or not has_mma else 1)
    if not has_mma:
        return Shape(16, 4) if n_features <= 32 else None
    return Shape(32, 4 if n_features <= 32 else 8) if n_features <= WIDEST_FUSED else None


def scan_shape(n_heads: int) -> Shape:
    return Shape(64, 4 if n_heads == 1 else 8) if n_heads <= 64 else Shape(16, 8)


def _advance(
    form: str, block: Block, settings: Settings, state: State, record: Record, variant: Variant
) -> None:
    (n_runs, n_heads), n_features = state.weights.shape[:2], block.x.shape[1]
    sizes = Sizes(n_features, n_heads, tl.constexpr(block.is_sparse))
    fuses = form == "primal" and not block.is_sparse
    if n_heads > MOST_HEADS:
        getattr(reference, form)(block, settings, state, record, variant)
    elif fuses and (shape := fused_shape(n_features, n_heads, variant, gpu.architecture(block))):
        size, warps = shape
        width = max(triton.next_power_of_2(n_features), _LEAST_DOT)
        tiles = size, width, 1 if n_heads == 1 else _LEAST_DOT
        constants, *rule = compiled_for(settings, variant)
        parts = settings, state, record, constants, sizes, *rule
        arguments, registers = (*parts, *tiles, *lengths(block, record)), gpu.most_registers(warps)
        gpu.launch(fused_steps, (n_runs,), block, *arguments, warps=warps, registers=registers)
    else:
        _advance_in_groups(form, block, (settings, state, record), variant, sizes)


def _advance_in_groups(
    form: str, block: Block, parts: tuple[Settings, State, Record], variant: Variant, sizes: Sizes
) -> None:
    size, warps = scan_shape(sizes.n_heads)
    n_runs, n_streams, capacity = len(block.stream), len(block.order), parts[1].stored_norm.shape[1]
    keep_sparse, copy_bytes = block.is_sparse and form != "primal", 8 * size * sizes.n_features
    by_stream = keep_sparse and n_streams < n_runs and n_streams * copy_bytes <= SCRATCH_BYTES
    # A window's temporaries are alive until the next one's have been made.
    n_copies = 0 if by_stream else 6 if form == "primal" else 2
    per_run = n_copies * copy_bytes + 8 * size * (8 * capacity + 4 * size + 4 * sizes.n_heads)
    per_run += 12 * capacity**2  # the dual form's factor, as a square and on its way back
    group = max(SCRATCH_BYTES // per_run, 1)
    group = group - group % 16 or group  # Triton compiles anew for pointers aligned differently
    for start in range(0, n_runs, group):
        runs = slice(start, start + group)
        some = block._replace(stream=block.stream[runs], target=block.target[runs])
        settings, state, record = (gpu.of_runs(part, runs) for part in parts)
        call = gpu_blocked.Call(
            some, settings, state, record, variant, sizes, size, warps, keep_sparse, by_stream
        )
        getattr(gpu_blocked, form)(call)


primal = partial(_advance, "primal")
dual = partial(_advance, "dual")
first_order = partial(_advance, "first_order")
