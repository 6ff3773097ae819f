"""Classes as Gaussians with one covariance, or a linear regression: smooth, and from moments."""

from functools import cache
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbudget.prediction.acquirer.goals import Stakes

State: TypeAlias = tuple[Tensor, ...]

# A column with less than this share of its variance unexplained repeats those read.
_REDUNDANT = 1e-9
_CUTS = 13  # of a column's range, to find what a read saves
_IMAGINED = 64  # rows of each class, to find what several reads save


class Moments(NamedTuple):
    """A quantity is 0 to 1 of its span, and stands as the probability of a second class."""

    tracked: Tensor  # [tracked]: the columns that the model knows
    shares: Tensor  # [classes]
    means: Tensor  # [classes, tracked]; for a quantity, the means and the covariances with it
    within: Tensor  # [tracked, tracked]: the covariance, within a class if there are any
    limits: Tensor  # [2, tracked]: values are clipped to these


class Gaussian:
    """A node's state is each class's log chance, and the columns' moments given the reads."""

    def __init__(self, moments: Moments, n_features: int) -> None:
        self.moments, n = moments, len(moments.tracked)
        self.node_bytes = 8 * n * (3 * len(moments.shares) + 32) + 8 * n_features
        self.slot = moments.tracked.new_full((n_features,), -1)
        self.slot[moments.tracked] = torch.arange(n, device=self.slot.device)
        self.least_variance = _REDUNDANT * moments.within.diagonal()
        self.varies = (self.slot >= 0) & (self._tells() | ((moments.within != 0).sum(0) > 1))[
            self.slot
        ]

    def start(self) -> State:
        _, shares, means, within, _ = self.moments
        # The last is Cholesky's factor of the covariance, which gains a row with each read.
        parts = self._first_verdict(shares), means, within.diagonal(), within[:0]
        return tuple(part[None] for part in parts)

    def observe(self, state: State, column: Tensor, value: Tensor) -> State:
        verdict, means, variance, factor = state
        slot, nodes = self.slot[column], torch.arange(len(column), device=column.device)
        own = variance[nodes, slot]
        is_news = (slot >= 0) & ~value.isnan() & (own > self.least_variance[slot])
        per_unit = own.rsqrt().where(is_news, 0)[:, None]
        value = value.clamp(*self.moments.limits[:, slot]).where(is_news, 0)
        row = self.moments.within[slot] - (factor[nodes, :, slot][:, None] @ factor)[:, 0]
        row *= per_unit
        score, change = self._news(value[:, None], means[nodes, :, slot], per_unit)
        means = means + score[..., None] * row[:, None]
        return (
            verdict + change,
            means,
            variance - row.square(),
            torch.cat([factor, row[:, None]], 1),
        )

    def probabilities(self, state: State) -> Tensor:
        return state[0].softmax(1)

    def at_once(self, columns: Tensor, values: Tensor) -> Tensor:
        """Return the probabilities after these columns of rows ``values`` [rows, columns]."""
        _, shares, means, within, limits = self.moments
        slot = self.slot[columns]
        slot, values = slot[slot >= 0], values[:, slot >= 0]
        centre = self._centre()[slot]
        values = (values.clamp(*limits[:, slot]) - centre).nan_to_num(0)
        apart = means[:, slot] - self._origin(centre)
        return self._after(
            values, apart, torch.linalg.solve(within[slot][:, slot], apart.T), shares
        )

    def gains(self, state: State, stakes: Stakes) -> Tensor:
        """Return what each column [nodes, features] is worth, if it gives a result."""
        _, means, variance, _ = state
        per_unit = variance.rsqrt().where(variance > self.least_variance, 0)
        return self._gains(means, per_unit[:, None], stakes)[:, self.slot] * self.varies

    def savings(self, state: State, stakes: Stakes, columns: Tensor) -> Tensor:
        """Return what the first 1, 2, … of these columns [nodes, n] save together.

        Weak columns can change a decision that no two of them could.
        """
        _, means, _, factor = state
        slot, is_known = self.slot[columns].clamp_min(0), self.varies[columns]
        read = factor.take_along_dim(slot[:, None], 2)
        within = self.moments.within[slot[..., None], slot[:, None]]
        unit = within.diagonal(dim1=1, dim2=2).rsqrt() * is_known
        within = (within - read.mT @ read) * unit[:, None] * unit[..., None]
        within.diagonal(dim1=1, dim2=2).add_(1e-6)
        means = stakes.of(means).take_along_dim(slot[:, None], 2)
        apart = ((means - means[:, :1]) * unit[:, None]).mT
        whitened = torch.linalg.solve_triangular(
            torch.linalg.cholesky_ex(within).L, apart, upper=False
        )
        whitened = whitened.nan_to_num(0)  # [nodes, n, classes]
        noise = _normal_draws(columns.shape[1], columns.device)[..., None]
        imagined = (whitened[:, :, None] + noise).flatten(2)[:, :, None]  # in each class in turn
        evidence = (whitened[..., None] * (imagined - whitened[..., None] / 2)).cumsum(1)
        after = (evidence + stakes.shares.log()[:, None, :, None]).softmax(2)
        assert stakes.regret is not None
        saved = -(stakes.regret[:, None] @ after).amin(2).clamp_max(0)
        return (saved.unflatten(2, (_IMAGINED, -1)).mean(2) * stakes.shares[:, None]).sum(2)

    def imagine(self, n_rows: int, n_features: int) -> Tensor:
        """Return rows that follow the model, with NaN in the columns that it does not know."""
        tracked, _, _, within, _ = self.moments
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(n_rows, len(tracked), generator=generator, device="cpu").to(within)
        rows = within.new_full((n_rows, n_features), torch.nan)
        rows[:, tracked] = self._means_of(n_rows) + noise @ torch.linalg.cholesky_ex(within).L.T
        return rows

    # What differs for a quantity.

    def _tells(self) -> Tensor:
        return (self.moments.means != self.moments.means[0]).any(0)

    def _first_verdict(self, shares: Tensor) -> Tensor:
        return shares.log()

    def _centre(self) -> Tensor:
        return self.moments.shares @ self.moments.means

    def _origin(self, centre: Tensor) -> Tensor:
        return centre

    def _means_of(self, n_rows: int) -> Tensor:
        _, shares, means, *_ = self.moments
        steps = torch.arange(0.5, n_rows, device=shares.device).double() / n_rows
        return means[torch.searchsorted(shares.cumsum(0) / shares.sum(), steps)]

    def _news(self, value: Tensor, means: Tensor, per_unit: Tensor) -> tuple[Tensor, Tensor]:
        score = (value - means) * per_unit
        # −score²/2, less what all classes share: that part would swamp the rest, or overflow.
        apart = (means.mean(1, keepdim=True) - means) * per_unit
        return score, -apart * (score.mean(1, keepdim=True) + apart / 2)

    def _after(self, values: Tensor, apart: Tensor, slopes: Tensor, shares: Tensor) -> Tensor:
        return (values @ slopes - (apart.T * slopes).sum(0) / 2 + shares.log()).softmax(1)

    def _gains(self, means: Tensor, per_unit: Tensor, stakes: Stakes) -> Tensor:
        means, shares = stakes.of(means), stakes.in_doubt().shares[..., None]
        apart = (means - (shares * means).sum(1, keepdim=True)) * per_unit
        between = (shares * apart.square()).sum(1)
        if stakes.regret is not None:
            low, high = apart.amin(1, keepdim=True) - 3, apart.amax(1, keepdim=True) + 3
            steps = torch.linspace(0, 1, _CUTS, dtype=low.dtype, device=low.device)
            below = torch.special.ndtr(
                low[..., None].lerp(high[..., None], steps) - apart[..., None]
            )
            chances = pad(pad(below, (1, 0)), (0, 1), value=1.0).diff()
            return stakes.worth(chances.flatten(2)).unflatten(1, (-1, _CUTS + 1)).sum(2)
        # Both are what a linear estimate from the column would gain.
        if stakes.is_binary:
            return 2 * shares.prod(1) * between / (1 + between)
        return between.log1p() / 2


class Regression(Gaussian):
    """A read moves the covariances with the quantity as it would move means on seeing 0."""

    def probabilities(self, state: State) -> Tensor:
        return torch.cat([1 - state[0], state[0]], 1)

    def _tells(self) -> Tensor:
        return self.moments.means[1] != 0

    def _first_verdict(self, shares: Tensor) -> Tensor:
        return shares[1:]

    def _centre(self) -> Tensor:
        return self.moments.means[0]

    def _origin(self, centre: Tensor) -> Tensor:
        return torch.stack([centre, 0 * centre])

    def _means_of(self, n_rows: int) -> Tensor:
        return self.moments.means[:1]

    def _news(self, value: Tensor, means: Tensor, per_unit: Tensor) -> tuple[Tensor, Tensor]:
        score = (pad(value, (0, 1)) - means) * per_unit
        return score, -score.prod(1, keepdim=True)

    def _after(self, values: Tensor, apart: Tensor, slopes: Tensor, shares: Tensor) -> Tensor:
        return self.probabilities((values @ slopes[:, 1:] + shares[1],))

    def _gains(self, means: Tensor, per_unit: Tensor, stakes: Stakes) -> Tensor:
        return 2 * (means[:, 1] * per_unit[:, 0]).square()


@cache
def _host_draws(n: int) -> Tensor:
    points = torch.quasirandom.SobolEngine(n).draw(_IMAGINED, dtype=torch.float64)
    return torch.special.ndtri(points.T + 0.5 / _IMAGINED)


def _normal_draws(n: int, device: torch.device) -> Tensor:
    """Return evenly spread draws [n, imagined], the same in every call."""
    return _host_draws(n).to(device)
