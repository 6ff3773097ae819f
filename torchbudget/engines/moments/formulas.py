"""AdaptiveMoments' arithmetic for one column or one run. torch, numba and Triton all run this text.

Each column is regressed on y from the reads that it has had: x = intercept + slope·y + residual.
Measuring y in its deviation and x in its residual's makes every prior free of scales and offsets.
Each counts as a fixed number of reads, and so fades. An argument is a float, or a tensor of them.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch as ops

# Added to a residual sum of squares, as a share of the squared range: a few reads may miss a tail.
_RANGE_PRIOR = 0.25
# Up to this much more, where one value outweighs all the rest of many: the tail is then heavy.
_TAIL_PRIOR = 8.0
_READS_TO_SEE_A_TAIL = 30.0
# A slope more than two standard errors from 0 widens its own prior by this share of the excess.
_OWN_PRIOR = 0.5

# A column's merit is its signal plus this many standard errors.
_OPTIMISM = 0.5
# Once it has been read beside others this often, half of this share of its signal gives way to
# what it adds to them. A column's echo counts against a few reads of none.
_COMPANY_FOR_HALF, _JOINT_SHARE, _ECHO_PRIOR = 300.0, 0.6, 30.0
_MOST_OVERLAP = 9.0
# What a column that has never varied keeps of its merit.
_IF_CONSTANT = 0.25
# Merits are ranked as whole numbers, so that equal ones are equal on every backend.
_GRADES_A_UNIT = 2.0**20
_MOST_MERIT = 1000.0
GRADE_BITS = 30
# A tracked column keeps its place until another's grade is a fifth higher.
NEWCOMER, INCUMBENT = 10, 12

_PHASES = 12.0
SHORTEST_PHASE = 16.0
# Only the prices guide the reads until there have been this many a column.
SURVEY_READS = 3.0
# The shortlist is as long as gives each of its pairs this many reads by the end.
_READS_A_PAIR = 20.0
# In it, reads follow the grade, and its square from this many times that of the last column.
_OUTSTANDING = 2.0
# Some reads stay uniform: half of them once that alone would read each pair this often.
_PLENTY_A_PAIR = 30.0
_LEAST_UNIFORM = 0.003
_LOTS = 2.0**30


def ratio(top: Any, bottom: Any) -> Any:
    """Divide, with 0 where the divisor is 0."""
    return ops.where(bottom > 0, top / bottom, 0.0)


def larger(a: Any, b: Any) -> Any:
    return ops.where(a > b, a, b)


def smaller(a: Any, b: Any) -> Any:
    return ops.where(a < b, a, b)


def deviation(count: Any, y: Any, yy: Any) -> Any:
    return ops.sqrt(larger(ratio(yy - y * ratio(y, count), count), 0.0))


def unit_of(reads: Any, squares: Any, residual: Any, extent: Any) -> Any:
    """Return 1 / the residual's deviation, or 0 if the column has not varied."""
    seen_enough = reads * reads / (reads * reads + _READS_TO_SEE_A_TAIL * _READS_TO_SEE_A_TAIL)
    tail = ratio(extent * extent, squares) * seen_enough
    unseen = (_RANGE_PRIOR + _TAIL_PRIOR * tail * tail) * extent * extent
    return ratio(ops.sqrt(larger(reads - 1, 1.0)), ops.sqrt(larger(residual, 0.0) + unseen))


def regress(
    reads: Any, y: Any, yy: Any, x: Any, xy: Any, xx: Any, extent: Any, deviation_y: Any
) -> Any:
    """Return a column's unit, and without units its sums of x·y and of y² about their means."""
    mean_x = ratio(x, reads)
    spread = larger(ratio(yy - y * ratio(y, reads), deviation_y * deviation_y), 0.0)
    joint = ratio(xy - y * mean_x, deviation_y)
    squares = xx - x * mean_x
    # The small term keeps rounding from passing for a fit where y has not varied.
    unit = unit_of(reads, squares, squares - joint * joint / (spread + 1e-3), extent)
    return unit, joint * unit, spread


def testimony(unit: Any, score: Any, spread: Any) -> Any:
    """Return a column's terms in the three sums that ``slope_prior`` takes."""
    evidence = ops.where(unit > 0, spread, 0.0)
    return (score * score - evidence) / (spread + 1), evidence, evidence * evidence


def slope_prior(excess: Any, evidence: Any, squared_evidence: Any) -> Any:
    """Return the slopes' variance beyond noise, or what noise could hide of it."""
    return larger(ratio(excess, evidence), ops.sqrt(2 / (squared_evidence + 1)))


def precision(score: Any, spread: Any, prior: Any) -> Any:
    """Return 1 / the variance of a column's signal, which is its slope without units."""
    surprise = larger(score * score / (spread + 1) - 4, 0.0)
    return spread + 1 / (prior + _OWN_PRIOR * surprise / (spread + 1))


def line(reads: Any, y: Any, x: Any, unit: Any, signal: Any, deviation_y: Any) -> Any:
    """Return a column's intercept and slope, for x and y less their origins."""
    slope = ratio(ratio(signal, unit), deviation_y)
    return ratio(x - slope * y, reads), slope


def residual_product(
    n: Any,
    y: Any,
    yy: Any,
    u: Any,
    uy: Any,
    v: Any,
    vy: Any,
    uv: Any,
    a: Any,
    b: Any,
    c: Any,
    e: Any,
) -> Any:
    """Return Σrs from a pair's sums, for the residuals r = u − a − b·y and s = v − c − e·y."""
    return uv - a * v - b * vy - c * (u - a * n - b * y) - e * (uy - a * y - b * yy)


def echo(products: Any, company: Any) -> Any:
    """Return how a column's residual moves with those of its companions, weighted by their signals.

    What the echo explains of a signal, the others have said already. The rest is one step toward
    Ψ⁻¹·signal, at the cost of one pass over the pairs.
    """
    return products / (company + _ECHO_PRIOR)


def overlap(signals: Any, agreement: Any, echoes: Any) -> Any:
    """Return the echo's multiple that best fits the signals, and what scales the rest to them.

    The arguments are sums of signal², signal·echo and echo², weighted by company.
    """
    multiple = smaller(larger(ratio(agreement, echoes), 0.0), _MOST_OVERLAP)
    rest = signals - multiple * (2 * agreement - multiple * echoes)
    return multiple, ops.sqrt(ratio(signals, larger(rest, 0.0) + 0.01 * signals))


def gain(alone: Any, added: Any, company: Any) -> Any:
    """Return how far a column's merit moves, from the size of its signal to that of its news."""
    return _JOINT_SHARE * company / (company + _COMPANY_FOR_HALF) * (added - alone)


def size(value: Any) -> Any:
    return larger(value, -value)


def grade(unit: Any, worth: Any, certainty: Any) -> Any:
    """Return how much a column may yet be worth, from 1 to 2**GRADE_BITS even if given NaN."""
    merit = larger(worth, 0.0) + _OPTIMISM / ops.sqrt(certainty)
    merit = smaller(ops.where(unit > 0, merit, merit * _IF_CONSTANT), _MOST_MERIT)
    return ops.floor(merit * _GRADES_A_UNIT + 1.5)


def next_phase(
    seen: Any, planned: Any, read: Any, most_read: Any, cost: Any, most_cost: Any
) -> Any:
    """Return the examples expected in all, at the present spending, and in the next phase."""
    by_reads = ops.where(read > 0, most_read / read, most_read + 2)
    growth = ops.where(cost > 0, smaller(most_cost / cost, by_reads), by_reads)
    horizon = smaller(ops.where(seen < planned, planned, 2 * seen), ops.floor(growth * seen + 0.5))
    length = ops.where(seen < planned, smaller(ops.floor(horizon / _PHASES), seen), seen)
    return horizon, larger(length, SHORTEST_PHASE)


def focus(seen: Any, horizon: Any, read: Any, n_columns: Any, n_slots: Any) -> Any:
    """Return the shortlist's length, the odds of a uniform read, and whether all are uniform."""
    reads = read / seen
    n_pairs = horizon * larger(reads * (reads - 1), 1.0)
    length = ops.sqrt(n_pairs / _READS_A_PAIR)
    uniform = n_pairs / (n_columns * n_columns * _PLENTY_A_PAIR)
    # An untracked column gets no weight, so reading it serves only to find a better one.
    length = ops.where(n_slots < n_columns, smaller(length, 0.75 * n_slots), length)
    uniform = ops.where(n_slots < n_columns, smaller(uniform, 0.1), uniform)
    # Early on, less is known, and the list is longer.
    length = ops.floor(length * ops.sqrt(ops.sqrt(horizon / seen))) + 1
    surveying = read + reads * (SHORTEST_PHASE / 2) < SURVEY_READS * n_columns
    return length, uniform + _LEAST_UNIFORM, surveying


def interest(own_grade: Any, last_listed: Any, surveying: Any) -> Any:
    """Return how often to read a column. Outside the shortlist it follows the grade's 8th power."""
    standing = ops.where(surveying, 1.0, own_grade / last_listed)
    fourth = (standing * standing) * (standing * standing)
    return smaller(standing * larger(standing / _OUTSTANDING, 1.0), fourth * fourth)


def lots(share: Any) -> Any:
    """Return a column's lots in the draw. Each gets at least one, even if given NaN."""
    return ops.floor(larger(share, 0.0) * _LOTS + 1.5)


def compiled(jit: Callable[[Any], Any], constant: Callable[[Any], Any], **given: Any) -> Any:
    """Return this module for a kernel. ``given`` holds its ``ops``: sqrt, floor and where."""
    module = ModuleType(__name__)
    names = vars(module)
    names.update(given)
    for name, value in globals().items():
        if isinstance(value, int | float):
            names[name] = constant(value)
        elif isinstance(value, FunctionType) and value is not compiled:
            names[name] = jit(FunctionType(value.__code__, names))
    return module
