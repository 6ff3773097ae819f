"""What the Triton kernels share: launching, float64 scalars and random words.

Reals reach a kernel in tensors: a Python float argument or a bare assignment would be float32.
"""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from torchbudget.engines.block import Block

# Annotations inside kernels. Triton evaluates them, and accepts only its own names.
Value: TypeAlias = tl.tensor  # a scalar, a tile or a pointer
Parts: TypeAlias = tl.tuple  # a named tuple of those

WARP = 32
# The architectures where a float64 `tl.dot` is a matrix instruction: the A100's and the H100's.
FLOAT64_MMA = (80, 90)
_REGISTERS_A_PROGRAM, _REGISTERS_A_THREAD = 2**16, 255
INFINITY = tl.constexpr(float("inf"))


def launch(kernel: Any, grid: tuple[int, ...], block: Block, *arguments: Any, **shape: Any) -> None:
    """Queue a kernel on the block's device. Every kernel takes the block first."""
    with torch.cuda.device_of(block.y):
        kernel[grid](block, *arguments, **options(**shape))


def architecture(block: Block) -> int:
    """Return the compute capability of the block's card, such as 86."""
    if triton.knobs.runtime.interpret:
        return FLOAT64_MMA[-1]
    with torch.cuda.device_of(block.y):
        return triton.runtime.driver.active.get_current_target().arch


def most_registers(warps: int) -> int:
    """Return all that a thread can have. Left to itself, the assembler spills to use fewer."""
    return min(_REGISTERS_A_PROGRAM // (warps * WARP), _REGISTERS_A_THREAD)


def options(warps: int, registers: int | None = None) -> dict[str, int | None]:
    """``registers`` caps a thread's registers, in place of the assembler's own choice."""
    return {
        "num_warps": warps,
        "maxnreg": registers,
        # Pipelining would move a loop's loads ahead of its barriers.
        "num_stages": 1,
        # A product fused into a sum's first addition is rounded in one thread and not in its
        # partner. Threads would then hold different values of one scalar, and branch apart.
        "enable_fp_fusion": False,
    }


def constants(part: Any) -> Any:
    """Return a named tuple whose fields a kernel is compiled for."""
    return type(part)(*(tl.constexpr(int(item)) for item in part))


def of_runs(part: Any, runs: slice) -> Any:
    """Return views of some runs of a named tuple of [runs, ...] tensors."""
    return type(part)(*(item[runs] for item in part))


@triton.jit
def real(value: tl.constexpr) -> Value:
    return tl.full((), value, tl.float64)


@triton.jit
def is_finite(value: Value) -> Value:
    return tl.abs(value) < INFINITY


@triton.jit
def pick(values: Value, chosen: Value) -> Value:
    """Return the one entry, or row, where ``chosen`` is true. The others may be NaN."""
    return tl.sum(tl.where(chosen, values, 0), 0)


@triton.jit
def words(seed: Value, step: Value, slot: Value) -> Value:
    """Return the words of ``philox.words`` as int64. ``step`` and ``slot`` broadcast together."""
    step, slot = tl.broadcast(step, slot)
    # A 64-bit counter would select another generator.
    low, high, group = step.to(tl.uint32), (step >> 32).to(tl.uint32), (slot >> 2).to(tl.uint32)
    w0, w1, w2, w3 = tl.philox(seed, low, high, group, group * 0)
    odd = (slot & 1) == 1
    return tl.where((slot & 2) == 0, tl.where(odd, w1, w0), tl.where(odd, w3, w2)).to(tl.int64)


@triton.jit
def uniform(word: Value) -> Value:
    return (word.to(tl.float64) + 0.5) * real(2.0**-32)


@triton.jit
def below(word: Value, bound: Value) -> Value:
    return ((word * bound) >> 32).to(tl.int32)
