"""One run's model in a form that holds no row of the pool.

A pool places a new row among its own rows. This form has the centres of groups of rows in their
stead, and is fitted to give what the run gives on the whole pool.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from torchbudget.pool.auto import graph
from torchbudget.pool.auto.features import (
    MAX_NODES,
    Pool,
    Sphere,
    Weights,
    distinct,
    rbf_kernel,
)
from torchbudget.pool.auto.scaling import Columns, TermWeights, Vectors
from torchbudget.pool.auto.sparse import Sparse, count_rows

SMALLEST_GROUP = 10
_N_CENTRES = 2000  # or two a group: its mean, and others scattered about that
_SHARPNESS = 0.5  # of the kernel, beside the pool's own
_REG = 1e-3
_ROWS_AN_AXIS = 4
_MORE_A_ROW = 4  # points between neighbours
_PART_ROWS = 1024


class Compact(NamedTuple):
    columns: Columns | Vectors | None
    terms: TermWeights | None
    straight: Columns | None
    sphere: Sphere
    centres: Tensor  # [centres, components + 1], on the sphere
    gamma: Tensor
    column_weights: Tensor  # each is [..., heads]
    term_weights: Tensor
    centre_weights: Tensor
    bias: Tensor

    @classmethod
    def of(cls, pool: Pool, x: Tensor | Sparse, weights: Weights) -> Self:
        """Take a pool on the CPU, its rows, and one run's weights."""
        mapping, cpu, n_rows = pool.mapping, torch.device("cpu"), count_rows(x)
        sample = graph.fixed_noise(n_rows, 1, cpu)[:, 0].argsort()[:MAX_NODES]
        by_axis, by_curve = weights.dense[0].tensor_split([mapping.linear.shape[1]])
        none = by_axis[:0]
        exact = cls(
            *(mapping.columns, mapping.terms, mapping.straight, mapping.sphere),
            centres=mapping.curved.nodes[:0],
            gamma=mapping.curved.gamma * _SHARPNESS,
            column_weights=mapping.linear @ by_axis if mapping.columns else none,
            term_weights=weights.terms[0],
            centre_weights=none,
            bias=by_curve[-1] * 0,
        )
        placed = exact._points(x, sample)
        groups = _groups(placed)
        own = exact._without_rows(x, sample, groups)
        points = own._points(x, sample)
        # What the linear parts leave to fit: at the pool's rows, and between neighbouring ones.
        targets = weights.margins(pool.features)[sample, 0] - own._margins(x, sample)
        ends, share = _between_neighbours(points)
        theirs = _mixed(placed, ends, share).split(_PART_ROWS)
        between = [mapping.curved_parts(part) @ by_curve[:-1] + by_curve[-1] for part in theirs]
        centres = _centres(points, groups)
        points = torch.cat([points, _mixed(points, ends, share)])
        fitted = _ridge(points, torch.cat([targets, *between]), centres, own.gamma)
        return own._replace(centres=centres, centre_weights=fitted[:-1], bias=fitted[-1])

    def __call__(self, x: Tensor | Sparse) -> Tensor:
        """Return [rows, heads]."""
        x = Sparse.of(x, self.bias.device) if self.terms else x
        return self._margins(x, torch.arange(count_rows(x), device="cpu"))

    def _margins(self, x: Tensor | Sparse, rows: Tensor) -> Tensor:
        margins = self.bias.repeat(len(rows), 1)
        for some, out in zip(rows.split(_PART_ROWS), margins.split(_PART_ROWS), strict=True):
            if len(self.centres):
                kernel = rbf_kernel(self._points(x, some), self.centres, self.gamma)
                out += kernel @ self.centre_weights
            if columns := self.straight or self.columns:
                out += columns.of(x, some) @ self.column_weights
            if self.terms:
                out += self.terms.of(x, some).times(self.term_weights)
        return margins

    def _points(self, x: Tensor | Sparse, rows: Tensor) -> Tensor:
        scaling = self.columns or self.terms
        assert scaling
        return torch.cat([self.sphere(scaling.of(x, some)) for some in rows.split(_PART_ROWS)])

    def _without_rows(self, x: Tensor | Sparse, sample: Tensor, groups: Tensor) -> Self:
        """Keep no row's cell, and too few axes to span the rows."""
        columns = self.columns.blurred() if isinstance(self.columns, Columns) else self.columns
        straight = self.straight and self.straight.blurred()
        n_axes = max(len(sample) // _ROWS_AN_AXIS, 1)
        centre, axes = self.sphere.centre[:n_axes].clone(), self.sphere.axes[:, :n_axes].clone()
        if self.terms and not columns:
            # A rare term points to where its few rows lie. Let it point to their groups.
            terms = self.terms.of(x, sample)
            scores = terms.times(axes)
            is_rare = terms.columns.bincount(minlength=terms.width) < SMALLEST_GROUP
            coarse = terms.transposed().times(_means(scores, groups)[groups])
            axes[is_rare] = (coarse / scores.square().sum(0).clamp_min(1e-100))[is_rare]
        sphere = Sphere(centre, axes, self.sphere.height)
        return self._replace(columns=columns, straight=straight, sphere=sphere)


def _between_neighbours(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return pairs of near points [n, 2], and a share of the way between them [n, 1]."""
    n_more = min(_MORE_A_ROW * len(points), MAX_NODES - len(points))
    first = torch.arange(n_more, device=points.device) % len(points)
    near = graph.nearest(points[: max(n_more, 1)], points).nodes
    noise = graph.fixed_noise(n_more, 2, points.device) + 0.5
    second = near[first, (noise[:, 0] * near.shape[1]).long()]
    return torch.stack([first, second], 1), 0.25 + noise[:, 1:] / 2


def _mixed(points: Tensor, ends: Tensor, share: Tensor) -> Tensor:
    return normalize(points[ends[:, 0]].lerp(points[ends[:, 1]], share))


def _ridge(points: Tensor, targets: Tensor, centres: Tensor, gamma: Tensor) -> Tensor:
    """Return the weights of the kernels around the centres, and then the intercept."""
    moments = points.new_zeros(len(centres) + 1, len(centres) + 1)
    sums = points.new_zeros(len(centres) + 1, targets.shape[1])
    for some, wanted in zip(points.split(_PART_ROWS), targets.split(_PART_ROWS), strict=True):
        design = pad(rbf_kernel(some, centres, gamma), (0, 1), value=1)
        moments.addmm_(design.T, design)
        sums.addmm_(design.T, wanted)
    moments.diagonal()[:-1].add_(_REG)
    return torch.linalg.solve(moments, sums)


def _groups(points: Tensor) -> Tensor:
    """Halve the points again and again along their main direction. Return each one's group."""
    points, place = distinct(points)
    least = max(SMALLEST_GROUP, len(points) // _N_CENTRES)
    waiting = [torch.arange(len(points), device=points.device)]
    groups, n_groups = torch.zeros_like(waiting[0]), 0
    while waiting:
        members = waiting.pop()
        if len(members) < 2 * least:
            groups[members], n_groups = n_groups, n_groups + 1
            continue
        centred = points[members] - points[members].mean(0)
        along = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        cut = int((along < 0).sum().clamp(least, len(members) - least))
        waiting += members[along.argsort(stable=True)].tensor_split([cut])
    return groups[place]


def _means(values: Tensor, groups: Tensor) -> Tensor:
    counts = groups.bincount()
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, values)
    return sums / counts[:, None]


def _centres(points: Tensor, groups: Tensor) -> Tensor:
    means = _means(points, groups)
    spread = (points - means[groups]).square().mean().sqrt()
    n_centres = min(_N_CENTRES, (1 + _MORE_A_ROW) * len(points))
    more = means.repeat(max(n_centres // len(means) - 1, 1), 1)
    noise = graph.fixed_noise(len(more), more.shape[1], more.device) * 12**0.5  # of variance 1
    return normalize(torch.cat([means, more + noise * spread]))
