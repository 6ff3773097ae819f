"""Several classes from one set of reads: linear discriminant analysis.

Each column has a mean for each class, and all classes share the residuals' covariance Ψ. The
margins are then log-probabilities, up to a constant.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.engines.moments import formulas
from torchbudget.engines.moments import parts as at
from torchbudget.engines.moments.formulas import ratio
from torchbudget.engines.moments.parts import ClassSums
from torchbudget.engines.moments.solvers import covariance
from torchbudget.engines.moments.solvers.columns import Sums
from torchbudget.engines.moments.solvers.covariance import Gaussian, Table

# The spread of a column's class means counts that of all columns as this many reads a class.
_POOLED_READS = 2.0
_UNSEEN_CLASS = 0.5  # the examples that each class starts with


class _Means(NamedTuple):
    unit: Tensor  # [runs, features]: 1 / the residual's deviation, or 0 if it has not varied
    centre: Tensor  # [runs, features], less the origin
    signal: Tensor  # [runs, features, classes]: each class's mean less the centre, without units
    spread: Tensor  # [runs, features]: the variance of the signals among the classes
    certainty: Tensor  # [runs, features]: the reads that bear on it
    significance: Tensor  # [runs, features]: its χ², brought to mean 0 and variance 1


def grades(state: at.State, class_sums: ClassSums) -> Tensor:
    means, table = _regress(state, class_sums), Table.of(state)
    own = _Means(*map(table.own, means))
    products = _residual_products(state, class_sums, *_side_means(table, own))
    signal = own.signal / own.signal.shape[2] ** 0.5
    worth = means.spread.sqrt() + covariance.gains(state, table, own.unit, signal, products)
    return formulas.grade(means.unit, worth, means.certainty)


def solve(*buffers: Tensor) -> Tensor:
    """Return [runs, classes, features + 1], from the buffers of ``Sums`` and ``ClassSums``."""
    return torch.cat(covariance.in_batches(_weights, buffers))


def gaussian(*buffers: Tensor) -> Gaussian:
    return Gaussian(*map(torch.cat, zip(*covariance.in_batches(_gaussian, buffers), strict=True)))


def _regress(sums: Sums | at.State, class_sums: ClassSums) -> _Means:
    counts, totals = class_sums.class_column_sums.unbind(3)
    reads, x, xx = (sums.column_sums[..., which] for which in (at.READS, at.X, at.XX))
    mean = ratio(x, reads)
    apart = totals - counts * mean[..., None]
    between, freedom = ratio(apart**2, counts).sum(2), ((counts > 0).sum(2) - 1).clamp_min(0)
    extent = sums.landmarks[..., at.GREATEST] - sums.landmarks[..., at.LEAST]
    unit = formulas.unit_of(reads - freedom, xx - x * mean, xx - x * mean - between, extent)

    # Between classes, a sum of squares is its degrees of freedom, plus the spread for each read.
    excess = (between * unit**2 - freedom) * (unit > 0)
    evidence = (reads - ratio(counts.square().sum(2), reads)) * (unit > 0)
    overall = (term.sum(1, keepdim=True) for term in (excess, evidence, evidence**2))
    prior, pooled = formulas.slope_prior(*overall), _POOLED_READS * counts.shape[2]
    spread = (excess.clamp_min(0) + pooled * prior) / (evidence + pooled)
    signal = apart * unit[..., None] / (counts + 1 / spread[..., None])
    centre = mean - ratio(ratio((counts * signal).sum(2), reads), unit)
    significance = ratio(excess, (2.0 * freedom).sqrt())
    return _Means(unit, centre, signal, spread, evidence + pooled, significance)


def _weights(*buffers: Tensor) -> Tensor:
    sums, table, own, shares, noise = _fit(buffers, for_weights=True)
    caution = covariance.caution(table.own(sums.column_sums[..., at.READS]))[..., None]
    direction = covariance.solved(noise, own.signal) * caution  # [runs, slots, classes]
    weight = direction * own.unit[..., None]
    centre = table.own(sums.landmarks[..., at.ORIGIN]) + own.centre
    bias = shares.log() - (direction * own.signal / 2 + weight * centre[..., None]).sum(1)
    solution = weight.new_zeros(*bias.shape, sums.slot.shape[1] + 1)
    solution.scatter_(2, table.tracked[:, None].expand(*bias.shape, -1), weight.mT)[..., -1] = bias
    return solution


def _gaussian(*buffers: Tensor) -> Gaussian:
    sums, table, own, shares, noise = _fit(buffers)
    loading = ratio(own.signal, own.unit[..., None]).mT
    mean = (
        table.own(sums.landmarks[..., at.ORIGIN]) + own.centre + (shares[:, None] @ loading)[:, 0]
    )
    target_covariance = shares.diag_embed() - shares[:, None] * shares[..., None]
    residual = covariance.in_raw_units(noise, own.unit)
    widening = noise.diagonal(dim1=1, dim2=2)
    return Gaussian(table.tracked, mean, loading, residual, shares, target_covariance, widening)


def _fit(
    buffers: tuple[Tensor, ...], for_weights: bool = False
) -> tuple[Sums, Table, _Means, Tensor, Tensor]:
    """Return the tracked columns' means, the classes' shares, and Ψ."""
    n_sums = len(Sums._fields)
    sums, class_sums = Sums(*buffers[:n_sums]), ClassSums(*buffers[n_sums:])
    table = Table.of(sums)
    own = _Means(*map(table.own, _regress(sums, class_sums)))
    shares = class_sums.class_counts + _UNSEEN_CLASS
    shares /= shares.sum(1, keepdim=True)
    a, c = _side_means(table, own)
    n, u, v = class_sums.class_pair_sums.unbind(3)
    residuals = (
        _residual_products(sums, class_sums, a, c),
        sums.pair_sums[..., at.XX] - (a * (2 * u - a * n)).sum(2),
        sums.pair_sums[..., at.LOWER_XX] - (c * (2 * v - c * n)).sum(2),
    )
    explained = own.signal * shares.sqrt()[:, None]
    noise = covariance.estimate(
        sums,
        table,
        own.unit,
        explained,
        own.significance,
        residuals,
        for_weights and shares.shape[1] > 2,
    )
    return sums, table, own, shares, noise


def _side_means(table: Table, own: _Means) -> tuple[Tensor, Tensor]:
    """Return each class's mean of a pair's two columns, [runs, pairs, classes]."""
    return table.sides(own.centre[..., None] + ratio(own.signal, own.unit[..., None]))


def _residual_products(
    sums: Sums | at.State, class_sums: ClassSums, a: Tensor, c: Tensor
) -> Tensor:
    n, u, v = class_sums.class_pair_sums.unbind(3)
    return sums.pair_sums[..., at.PRODUCT] - (a * v + c * (u - a * n)).sum(2)
