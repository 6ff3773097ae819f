"""Ψ, the covariance of the tracked columns' residuals, from the reads that they had together."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments.formulas import ratio
from torchbudget.engines.moments.parts import READS, State, count_slots
from torchbudget.engines.moments.solvers import cells_a_batch, definite, tails
from torchbudget.engines.moments.solvers.columns import Sums

# A pair's own variances count against this many reads of the columns' overall ones.
_VARIANCE_PRIOR = 8.0
# In fitting the correlations' prior, a pair counts in full from about this many reads.
_WELL_READ = 15.0
# That prior has its fitted strength at this many columns in play. With more it has less, since the
# barrier below then tells a shared factor from noise better than any one pair can.
_FULL_PRIOR_AT = 16.0
# It also fades for a pair with more reads than this, which may be an exception to it.
_READS_TO_STAND_ALONE = 100.0
_SHARED_FACTOR = 0.3
# The weight of the log-determinant barrier, for each column in play.
_BARRIER = 0.35
# With several classes and more than this many columns in play, the eigenvalues that are only noise
# form a band. They are levelled, by a narrower barrier on a lowered spectrum and a floor under it.
# These three are in units of the barrier's root, and apply in full from half as many columns more.
_BAND_FROM, _NARROWING, _LOWERING, _FLOOR = 128.0, 0.47, 1.3, 0.2
_WIDENING = 2.0  # of all of Ψ then, or the probabilities would be far too sure
# A few close reads can understate a column's spread any amount. At this many it gets half its
# weight, and with fewer none.
_FEW_READS = 5.0
_IMPLAUSIBLE = 1e30  # for a sum of correlations


class Gaussian(NamedTuple):
    """``x[columns] = mean + (target − target_mean) @ loading + noise``, in raw units."""

    columns: Tensor  # [runs, slots], int64: the tracked ones
    mean: Tensor  # [runs, slots]
    loading: Tensor  # [runs, targets, slots]
    residual: Tensor  # [runs, slots, slots]: the noise's covariance, positive definite
    target_mean: Tensor  # [runs, targets]
    target_covariance: Tensor  # [runs, targets, targets]
    widening: Tensor  # [runs, slots]: each noise's variance, over that which the reads show


class Table(NamedTuple):
    """The layout of the table of pairs."""

    tracked: Tensor  # [runs, slots]: the column in each slot
    high: Tensor  # [pairs]: each pair's slots
    low: Tensor

    @classmethod
    def of(cls, sums: Sums | State) -> "Table":
        n_slots = count_slots(sums.pair_sums)
        pairs = torch.tril_indices(n_slots, n_slots, -1, device=sums.slot.device)
        return cls(sums.slot.topk(n_slots).indices.flip(1), *pairs)

    def own(self, by_column: Tensor) -> Tensor:
        """Take the tracked columns of [runs, features, ...]."""
        runs = torch.arange(len(self.tracked), device=self.tracked.device)
        return by_column[runs[:, None], self.tracked]

    def sides(self, by_slot: Tensor) -> tuple[Tensor, Tensor]:
        return by_slot.index_select(1, self.high), by_slot.index_select(1, self.low)

    def symmetric(self, by_pair: Tensor) -> Tensor:
        n = self.tracked.shape[1]
        lower = by_pair.new_zeros(len(by_pair), n * n).index_copy_(
            1, self.high * n + self.low, by_pair
        )
        return lower.view(-1, n, n) + lower.view(-1, n, n).mT


def in_batches(work: Callable[..., Any], buffers: Sequence[Tensor]) -> list[Any]:
    """Apply it to some runs at a time. The buffers start with those of ``Sums``."""
    sums = Sums(*buffers[: len(Sums._fields)])
    cells = sum(buffer[0].numel() for buffer in buffers) // 5
    n_runs = max(cells_a_batch(sums.slot.device) // cells, 1)
    return [work(*some) for some in zip(*(part.split(n_runs) for part in buffers), strict=True)]


def estimate(
    sums: Sums,
    table: Table,
    unit: Tensor,
    signal: Tensor,
    significance: Tensor,
    residuals: tuple[Tensor, Tensor, Tensor],
    levels_noise: bool = False,
) -> Tensor:
    """Return Ψ without units, or NaN for a run whose sums are out of range.

    It minimises ``Σ tᵢ²tⱼ²·(Ψᵢⱼ − correlationᵢⱼ)²/2 − ν·log det Ψ``, where tᵢ²tⱼ² stands for the
    reads of a pair. In that product form the minimum is a function of one matrix.

    Args:
        unit: [runs, slots].
        signal: [runs, slots, targets], whose products are the covariance that the target explains.
        significance: [runs, slots]: how far each column's signal stands out from noise.
        residuals: Each pair's sum of residual products, then of each side's squares, in raw units.
        levels_noise: Suit Ψ to weights for several classes, rather than to a law of the rows.
    """
    (products, high_squares, low_squares), (high_unit, low_unit) = residuals, table.sides(unit)
    # Dividing by the pair's own variances, not by its count, makes a strong correlation precise.
    evidence = (high_squares.clamp_min(0) * high_unit * high_unit + _VARIANCE_PRIOR).sqrt()
    evidence *= (low_squares.clamp_min(0) * low_unit * low_unit + _VARIANCE_PRIOR).sqrt()
    shared = torch.linalg.vecdot(*table.sides(signal))
    own_sums = table.own(sums.column_sums)
    reads = own_sums[..., READS]
    in_play = ratio(reads.sum(1, keepdim=True) ** 2, reads.square().sum(1, keepdim=True))
    strength = (_FULL_PRIOR_AT / in_play).clamp(max=2)
    correlation = table.symmetric(
        _shrunk(products * high_unit * low_unit, evidence - _VARIANCE_PRIOR, shared, strength)
    )
    correlation.diagonal(dim1=1, dim2=2).fill_(1)

    company = table.symmetric(sums.pair_sums[..., READS]).sum(2) + 1
    trust = (company / company.sum(1, keepdim=True).sqrt()).sqrt()
    trust = trust[:, None] * trust[..., None]
    barrier = _BARRIER * (in_play - 1).clamp_min(1e-3)
    # One matrix that is not finite would fail the whole batch.
    is_sound = correlation.abs().sum((1, 2), keepdim=True) < _IMPLAUSIBLE
    band = (2 * in_play / _BAND_FROM - 2).clamp(0, 1) * levels_noise
    scaled, root = (correlation * trust).where(is_sound, 0), barrier.sqrt()
    scaled.diagonal(dim1=1, dim2=2).sub_(_LOWERING * band * root)
    covariance = definite.with_barrier(scaled, barrier * (1 - _NARROWING * band) ** 2)
    covariance.diagonal(dim1=1, dim2=2).add_(_FLOOR * band * root)
    covariance *= (1 + _WIDENING * band[..., None]) / trust
    evidence_of_signal = signal.square().sum(2), significance
    hidden = tails.hidden_variance(
        own_sums, table.own(sums.landmarks), unit, *evidence_of_signal, sums.compares_sizes
    )
    covariance.diagonal(dim1=1, dim2=2).add_(hidden)
    return covariance.where(is_sound, torch.nan)


def gains(state: State, table: Table, unit: Tensor, signal: Tensor, products: Tensor) -> Tensor:
    """Return how far each column's merit moves toward what it adds to the others, [runs, features].

    ``products`` holds each pair's sum of residual products. The rest is as for ``estimate``.
    """
    high_unit, low_unit = table.sides(unit)
    company = table.symmetric(state.pair_sums[..., READS]).sum(2, keepdim=True)
    echo = formulas.echo(table.symmetric(products * high_unit * low_unit) @ signal, company)
    terms = signal * signal, signal * echo, echo * echo
    multiple, scale = formulas.overlap(*((company * t).sum((1, 2), keepdim=True) for t in terms))
    added = (scale * (signal - multiple * echo)).norm(dim=2)
    gain = formulas.gain(signal.norm(dim=2), added, company[..., 0])
    return gain.new_zeros(state.slot.shape).scatter_(1, table.tracked, gain)


def solved(covariance: Tensor, signal: Tensor) -> Tensor:
    """Return Ψ⁻¹·signal, or NaN."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    half = torch.linalg.solve_triangular(factor, signal, upper=False)
    direction = torch.linalg.solve_triangular(factor.mT, half, upper=True)
    return direction.masked_fill(failed[:, None, None] != 0, torch.nan)


def caution(reads: Tensor) -> Tensor:
    """Return the share of its weight that a column keeps."""
    return (reads >= _FEW_READS) / (1 + (_FEW_READS / reads) ** 4)


def in_raw_units(covariance: Tensor, unit: Tensor) -> Tensor:
    scale = (1 / unit).where(unit > 0, 1)
    return covariance * scale[:, None] * scale[..., None]


def _shrunk(products: Tensor, evidence: Tensor, shared: Tensor, strength: Tensor) -> Tensor:
    """Return the correlations, shrunk toward a multiple of ``shared`` = signalᵢ·signalⱼ.

    The multiple is −1 for independent columns, and positive for those that vary along the signal.
    It and the spread about it are fitted to the pairs themselves.
    """

    def weighted_sum(terms: Tensor) -> Tensor:
        return (terms / (evidence + _WELL_READ)).sum(1, keepdim=True)

    multiple = weighted_sum(products * shared) / (weighted_sum(evidence * shared**2) + 0.01)
    expected = shared * multiple.clamp_min(-1).where(multiple < 0, multiple * _SHARED_FACTOR)
    unexpected = products - evidence * expected
    spread = weighted_sum(unexpected**2 - evidence) / (weighted_sum(evidence**2) + 1)
    hidden = (2 / (evidence.square().sum(1, keepdim=True) + 1)).sqrt()
    strength = strength / (1 + (evidence / _READS_TO_STAND_ALONE) ** 2)
    return expected + unexpected / (evidence + strength / torch.maximum(spread, hidden))
