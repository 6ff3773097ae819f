"""Choose the columns that explain a sample's targets, within a count and a budget."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.core.prices import PriceList, within
from torchbudget.prediction.sample import Sample

# A column with less than this share of its variance unexplained repeats the chosen ones.
_REDUNDANT = 1e-9
# A gain below this share of the target's variance is rounding.
_NO_GAIN = 1e-13
# Under a budget, the search also starts from each of this many of the most telling columns.
_STARTS = 8
# Added to the variance within classes, which is 0 for a column that gives the class away.
_SPREAD_FLOOR = 1e-6


class Search(NamedTuple):
    """What is left to explain once the free columns are read, and the limits on the rest."""

    a: Tensor  # [columns, columns]: their covariances
    b: Tensor  # [outputs, columns]: their covariances with the targets
    least_gain: float
    listed: PriceList
    k: int
    budget: float

    def explained(self, columns: list[int]) -> float:
        b = self.b[:, columns].T
        return float((b * torch.linalg.solve(self.a[columns][:, columns], b)).sum())

    def mask(self, columns: list[int]) -> Tensor:
        bought = torch.zeros_like(self.listed.is_free)
        bought[columns] = True
        return bought

    def can_add(self, bought: Tensor) -> Tensor:
        """Return the columns [..., columns] that still fit the budget beside those ``bought``."""
        bills = self.listed.bill(bought)[..., None] + self.listed.next_prices(bought)
        return within(bills, self.budget)


def begin(sample: Sample, listed: PriceList, k: int, budget: float) -> tuple[list[int], Search]:
    """Return the free columns that are worth reading, and the search for the others."""
    a, b, least_gain = sample.correlation, sample.covariance, _NO_GAIN * sample.target_variance
    search = Search(a, b, least_gain, listed.among(sample.columns), min(k, len(a)), budget)
    is_free = search.listed.is_free
    if not is_free.any():
        return [], search
    free = forward(search._replace(k=int(is_free.sum()), least_gain=0), [], among=is_free)
    spanned = torch.linalg.solve(a[free][:, free], a[free])
    a, b = a - a[:, free] @ spanned, b - b[:, free] @ spanned
    return free, search._replace(a=a * ~is_free * ~is_free[:, None], b=b * ~is_free)


def forward(
    search: Search, start: list[int], per_price: bool = False, among: Tensor | None = None
) -> list[int]:
    """Go on from ``start``, each time with the column that most lowers the squared error."""
    a, chosen = search.a, list(start)
    factor = a.new_zeros(search.k, len(a))  # Cholesky's, pivoted on the chosen columns
    pull, unexplained = search.b.clone(), a.diagonal().clone()
    for n in range(search.k):
        if n == len(chosen):
            gain = _gain(pull, unexplained)
            is_open = (gain > search.least_gain) & (True if among is None else among)
            if search.budget < math.inf:
                is_open &= search.can_add(search.mask(chosen))
            if not is_open.any():
                break
            if per_price:
                gain = gain / search.listed.next_prices(search.mask(chosen)).clamp_min(1e-100)
            chosen.append(int(gain.where(is_open, -1).argmax()))
        column = chosen[n]
        length = unexplained[column].sqrt()
        factor[n] = (a[column] - factor[:n, column] @ factor[:n]) / length
        pull -= factor[n] * (pull[:, column, None] / length)
        unexplained -= factor[n] ** 2
    return chosen


def best_subset(search: Search) -> list[int]:
    """Return a set that no one swap or addition improves, the best of several under a budget."""
    starts = [forward(search, [])]
    if search.budget < math.inf:
        # Cheap columns first can leave no room for a dear one, and a dear one none for them.
        gain = _gain(search.b, search.a.diagonal()) * search.can_add(search.mask([]))
        best = gain.argsort(descending=True, stable=True)[: _STARTS if search.k else 0]
        firsts: list[list[int]] = [[], *best[gain[best] > search.least_gain, None].tolist()]
        starts += [forward(search, first, per_price=True) for first in firsts]
    distinct = {frozenset(columns): columns for columns in starts}.values()
    return max((_exchange(search, columns) for columns in distinct), key=search.explained)


def _exchange(search: Search, columns: list[int]) -> list[int]:
    """Swap one column for another, the best swap first, until none lowers the squared error."""
    a, b, best, most_explained = search.a, search.b, columns, -math.inf
    while columns:
        inverse = torch.linalg.inv(a[columns][:, columns])
        weight, spanned = b[:, columns] @ inverse, inverse @ a[columns]
        if (explained := float((weight * b[:, columns]).sum())) <= (
            most_explained + search.least_gain
        ):
            break
        best, most_explained = columns, explained
        # Row i: what each column has left to explain, and to explain it with, once i is dropped.
        freed = spanned / inverse.diagonal()[:, None]
        pull = (b - weight @ a[columns])[:, None] + freed * weight[..., None]
        unexplained = a.diagonal() - (spanned * a[columns]).sum(0) + freed * spanned
        change = _gain(pull, unexplained) - (weight.square().sum(0) / inverse.diagonal())[:, None]
        change[:, columns] = -math.inf
        if search.budget < math.inf:
            kept = search.mask(columns).repeat(len(columns), 1)
            kept[range(len(columns)), columns] = False
            change = change.where(search.can_add(kept), -math.inf)
        place, column = divmod(int(change.argmax()), len(a))
        if change[place, column] <= search.least_gain:
            break
        columns = [*columns[:place], column, *columns[place + 1 :]]
        if search.budget < math.inf:
            columns = forward(search, columns, per_price=True)
    return best


def nested_fits(sample: Sample, columns: list[int]) -> tuple[Tensor, Tensor]:
    """Return slopes [n + 1, outputs, n] and levels [n + 1, outputs] on the first t of n columns.

    They are least squares, or for classes linear discriminant analysis: with few columns, least
    squares never predicts a class that lies between two others.
    """
    a, b = sample.correlation[columns][:, columns], sample.covariance[:, columns]
    identity = torch.eye(len(columns), dtype=a.dtype, device=a.device)
    level = sample.target_mean.expand(len(columns) + 1, -1)
    if sample.is_one_hot:
        level = level.clamp_min(1e-12)
        class_means = b / level[0, :, None]
        a, b = a - b.T @ class_means + _SPREAD_FLOOR * identity, class_means
    whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(a), identity, upper=False)
    along = whiten @ b.T
    if sample.is_one_hot:
        level = level.log() - _running_sum(along.square()) / 2
    return _running_sum(along[..., None] * whiten[:, None]), level


def explained_shares(sample: Sample, columns: list[int]) -> Tensor:
    """Return the share [n + 1] of the targets' variance that the first t of n columns explain."""
    factor = torch.linalg.cholesky(sample.correlation[columns][:, columns])
    along = torch.linalg.solve_triangular(factor, sample.covariance[:, columns].T, upper=False)
    return _running_sum(along.square().sum(1)) / max(sample.target_variance, 1e-300)


def _running_sum(terms: Tensor) -> Tensor:
    return torch.cat([terms.new_zeros(1, *terms.shape[1:]), terms.cumsum(0)])


def _gain(pull: Tensor, unexplained: Tensor) -> Tensor:
    return (pull.square().sum(0) / unexplained).where(unexplained > _REDUNDANT, 0)
