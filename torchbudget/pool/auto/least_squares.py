"""Regularised least squares with real targets, on some rows of a pool in each run.

It is the samplers' model, P = (reg·I + Σxxᵀ)⁻¹ and w = P·Σyx, solved afresh rather than updated
row by row: a label can then be corrected, and the order of the answers cannot matter.
"""

import torch
from torch import Tensor

from torchbudget.pool.auto.features import LINEAR, Features, Weights
from torchbudget.pool.auto.sparse import Sparse


class Rows:
    """Rows [runs, n] of a pool, with each part of the features scaled by the root of its ``mix``.

    A row that is not ``used`` is all zeros, and so changes no fit.
    """

    def __init__(self, features: Features, rows: Tensor, used: Tensor, mix: Tensor) -> None:
        rows = rows.clamp_min(0)
        self.used, self.mix, self.part = used, mix, features.part
        self.scale = mix[:, features.part].sqrt()
        dense = features.dense.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        self.dense = dense.mul_(used[:, :, None]).double().mul_(self.scale[:, None])
        self.terms: list[Sparse] = [features.terms.take(r) for r in rows] if features.terms else []

    def inner(self, other: "Rows") -> Tensor:
        """Return the products, [runs, n, other's n]."""
        return self._with_terms(self.dense @ other.dense.mT, other)

    def grams(self) -> Tensor:
        """Return these rows' products with each other in each part, [parts, runs, n, n]."""
        widths = self.part.bincount(minlength=self.mix.shape[1]).tolist()
        grams = torch.stack([part @ part.mT for part in self.dense.split(widths, 2)])
        self._with_terms(grams[LINEAR], self)
        return grams

    def _with_terms(self, products: Tensor, other: "Rows") -> Tensor:
        if self.terms:
            terms = torch.stack([a.inner(b) for a, b in zip(self.terms, other.terms, strict=True)])
            both = self.used[:, :, None] & other.used[:, None]
            products += terms.mul_(both).mul_(self.mix[:, LINEAR, None, None])
        return products


class Fit:
    """One factorisation, in the dual form or, once the rows outnumber the features, the primal."""

    def __init__(self, rows: Rows, reg: Tensor) -> None:
        self.rows, self.reg = rows, reg[:, None, None]
        self.is_dual = bool(rows.terms) or rows.dense.shape[1] <= rows.dense.shape[2]
        matrix = rows.inner(rows) if self.is_dual else rows.dense.mT @ rows.dense
        matrix.diagonal(dim1=1, dim2=2).add_(reg[:, None])
        self.factor = torch.linalg.cholesky(matrix)

    def weights(self, targets: Tensor) -> Weights:
        """Return the weights for targets [runs, n, heads], on the features before their mix."""
        rows, duals = self.rows, self.duals(targets)
        dense = rows.dense.mT @ duals * rows.scale[:, :, None]
        if not rows.terms:
            return Weights(dense, dense[:, :0])
        terms = [part.transposed().times(own) for part, own in zip(rows.terms, duals, strict=True)]
        return Weights(dense, torch.stack(terms) * rows.mix[:, LINEAR, None, None])

    def left_out(self, targets: Tensor) -> Tensor:
        """Return each row's margins from a fit to all the others."""
        return targets - self.duals(targets) / self._precision()[:, :, None]

    def covariance(self, others: Rows) -> Tensor:
        """Return reg·x'Px for each pair of these rows; its diagonal is their variance."""
        if not self.is_dual:
            solved = self._solved(others.dense.mT)
            return self.reg * (solved.mT @ solved)
        solved = self._solved(self.rows.inner(others))
        return others.inner(others).baddbmm_(solved.mT, solved, alpha=-1)

    def _solved(self, right: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, right, upper=False)

    def duals(self, targets: Tensor) -> Tensor:
        """Return (Gram + reg·I)⁻¹ targets."""
        targets = targets * self.rows.used[:, :, None]
        if self.is_dual:
            return torch.cholesky_solve(targets, self.factor)
        dense = self.rows.dense
        return (targets - dense @ torch.cholesky_solve(dense.mT @ targets, self.factor)) / self.reg

    def _precision(self) -> Tensor:
        """The diagonal of (Gram + reg·I)⁻¹."""
        if self.is_dual:
            return torch.cholesky_inverse(self.factor).diagonal(dim1=1, dim2=2).clone()
        leverage = self._solved(self.rows.dense.mT).square_().sum(1)
        return (1 - leverage) / self.reg[:, 0]
