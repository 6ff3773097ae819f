"""What the two Triton forms of the sampled-gradient learners share.

A form is four functions. ``enter`` reads a run's state, ``draw`` picks columns for some slots,
``update`` takes a step, and ``settle`` leaves the state in global memory up to date.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torchbudget.engines import gradient
from torchbudget.engines.gpu import Parts, Value, real

AER, AERR, AELR = map(tl.constexpr, (gradient.AER, gradient.AERR, gradient.AELR))
MOMENT_FLOOR = tl.constexpr(gradient.MOMENT_FLOOR)
READS_BEFORE_DOUBLING = tl.constexpr(gradient.READS_BEFORE_DOUBLING)
# Past this multiple of the ball, magnitudes are measured from the largest, lest they swallow it.
WILD = tl.constexpr(1024)
# Below this, a series gives 1 − exp(−u) more exactly than the subtraction does.
SMALL_EXPONENT = tl.constexpr(1 / 64)
RENEWAL_TILE = tl.constexpr(128)


class Layout(NamedTuple):
    """The columns, padded and cut into groups of consecutive ones. Both are powers of two."""

    groups: Any
    width: Any


class Run(NamedTuple):
    """One run's constants, and pointers to its vectors."""

    n_features: Any
    radius: Any
    iterate: Any
    weight_sum: Any
    square_sum: Any
    read_count: Any
    second_moment: Any
    boost: Any  # its square root: 0 until the second phase


@triton.jit
def load(vector: Value, columns: Value, run: Run) -> Value:
    return tl.load(vector + columns, columns < run.n_features, 0)


@triton.jit
def store_pair(
    first: Value, first_values: Value, second: Value, second_values: Value, columns: Value, run: Run
) -> None:
    # The thread that writes a column need not be the one that read it, or the next to read it.
    tl.debug_barrier()
    tl.store(first + columns, first_values, columns < run.n_features)
    tl.store(second + columns, second_values, columns < run.n_features)
    tl.debug_barrier()


@triton.jit
def mass_of(weight: Value, columns: Value, for_x: tl.constexpr, run: Run, variant: Parts) -> Value:
    """Return the columns' shares of the draws that estimate x, or of those that estimate w·x."""
    mass = weight * weight if variant.rule == AERR else tl.abs(weight)
    if variant.two_phase:
        boost = load(run.boost, columns, run)
        if for_x:
            mass = boost if variant.rule == AERR else boost * boost
        else:
            mass = tl.where(boost == 0, mass, tl.abs(weight) * boost)
    return mass


@triton.jit
def signed(size: Value, like: Value) -> Value:
    """Give a size that is not negative another number's sign bit."""
    sign = like.to(tl.int64, bitcast=True) >> 63 << 63
    return (size.to(tl.int64, bitcast=True) | sign).to(tl.float64, bitcast=True)


@triton.jit
def clipped(move: Value) -> Value:
    return tl.minimum(tl.maximum(move, -1), 1)


@triton.jit
def hyperbolic(theta: Value, shift: Value) -> Parts:
    """Return sinh θ and cosh θ, both times 2·exp(−shift)."""
    large, u = tl.exp(tl.abs(theta) - shift), 2 * tl.abs(theta)
    series = 1 - u * real(1 / 7)
    for power in tl.static_range(6, 1, -1):
        series = 1 - u * real(1 / power) * series
    gap = tl.where(u < SMALL_EXPONENT, u * series, 1 - tl.exp(-u))
    return signed(large * gap, theta), large * (2 - gap)


@triton.jit
def count_reads(run: Run, columns: Value, x: Value, for_x: Value) -> None:
    # A repeated column adds equal amounts, and the barrier orders the steps: no sum can vary.
    tl.debug_barrier()
    tl.atomic_add(run.square_sum + columns, x * x, for_x, sem="relaxed", scope="cta")
    tl.atomic_add(run.read_count + columns, real(1), for_x, sem="relaxed", scope="cta")


@triton.jit
def moments_are_due(run: Run, seen: Value, half: Value, n_examples: Value) -> Value:
    doubled = ((seen & (seen - 1)) == 0) & (seen * half >= run.n_features * READS_BEFORE_DOUBLING)
    return tl.where(n_examples > 0, seen == tl.maximum(n_examples // 10, 1), doubled)


@triton.jit
def _moments(run: Run, columns: Value) -> Value:
    return load(run.square_sum, columns, run) / tl.maximum(load(run.read_count, columns, run), 1)


@triton.jit
def renew_moments(run: Run) -> None:
    tl.debug_barrier()
    mean = real(0)
    for start in range(0, run.n_features, RENEWAL_TILE):
        mean += tl.sum(_moments(run, start + tl.arange(0, RENEWAL_TILE))) / run.n_features
    for start in range(0, run.n_features, RENEWAL_TILE):
        columns = start + tl.arange(0, RENEWAL_TILE)
        moment = tl.where(mean > 0, _moments(run, columns) / mean, 0) + real(MOMENT_FLOOR)
        store_pair(run.second_moment, moment, run.boost, tl.sqrt(moment), columns, run)
