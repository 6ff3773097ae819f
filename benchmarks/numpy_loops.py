"""One run of each engine's learner as a plain NumPy loop. Each returns its weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def aer(x: Any, y: Any, radius: float, lam: float, k: int = 4) -> Any:
    generator, d, half = np.random.default_rng(0), x.shape[1], k // 2
    w, total, rank = np.zeros(d), np.zeros(d), np.arange(1, d + 1)
    for t, (row, target) in enumerate(zip(x, y, strict=True), 1):
        mass = np.abs(w).cumsum()
        drawn = np.minimum(mass.searchsorted(generator.random(half) * mass[-1]), d - 1)
        guess = mass[-1] * (np.sign(w[drawn]) @ row[drawn]) / half
        read = generator.choice(d, half, replace=False)
        w *= 1 - 1 / t
        w[read] -= 2 / (lam * t) * (guess - target) * d / half * row[read]
        size = np.abs(w)
        if size.sum() > radius:
            cut = ((np.sort(size)[::-1].cumsum() - radius) / rank).max()
            w = np.sign(w) * np.maximum(size - cut, 0)
        total += w
    return total / len(y)


def ss(x: Any, y: Any, threshold: float = math.inf, reg: float = 1.0) -> Any:
    inverse, w, stored = np.eye(x.shape[1]) / reg, np.zeros(x.shape[1]), 0
    for t, (row, label) in enumerate(zip(x, y, strict=True), 1):
        gain, margin = inverse @ row, w @ row
        spread = 1 + gain @ row
        if stored < 10 or stored * (margin / spread) ** 2 <= threshold * (row @ row) * math.log(t):
            w += (label - margin) / spread * gain
            inverse -= np.outer(gain / spread, gain)
            stored += 1
    return w


def dual_ss(x: Any, y: Any, threshold: float) -> Any:
    """SS on SciPy CSR rows, with the inverse of I + Gram over the stored rows."""
    kept: list[int] = []
    stored, inverse, coefficients = x[:0], np.zeros((0, 0)), np.zeros(0)
    for t, label in enumerate(y, 1):
        row = x[[t - 1]].toarray()[0]
        products, norm = stored @ row, row @ row
        gain, margin = inverse @ products, coefficients @ products
        spread = 1 + norm - gain @ products
        if len(kept) < 10 or len(kept) * (margin / spread) ** 2 <= threshold * norm * math.log(t):
            border = np.append(-gain, 1)
            inverse = np.pad(inverse, (0, 1)) + np.outer(border / spread, border)
            coefficients = np.append(coefficients, 0) + (label - margin) / spread * border
            kept.append(t - 1)
            stored = x[kept]
    return stored.T @ coefficients


def paa(x: Any, y: Any, beta: float) -> Any:
    w, coins = np.zeros(x.shape[1]), np.random.default_rng(0).random(len(y))
    for t, (row, label) in enumerate(zip(x, y, strict=True)):
        margin = w @ row
        if t < 10 or coins[t] < beta / (beta + abs(margin)):
            w += min(1, max(0, 1 - label * margin) / (row @ row)) * label * row
    return w


# By engine and learner.
LOOPS: dict[tuple[str, str], Callable[..., Any]] = {
    ("gradient", "AER"): aer,
    ("primal", "SS"): ss,
    ("primal", "RLS"): ss,
    ("dual", "SS"): dual_ss,
    ("first-order", "PAA"): paa,
}
