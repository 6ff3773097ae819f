"""Minimise wᵀAw − 2bᵀw in L1 balls, by following the lasso's piecewise linear path.

One path serves every radius. It is a few hundred dependent steps, so it runs on the host.
"""

import numpy as np

from torchbudget.engines import dense, host
from torchbudget.engines.host import Array

# Added to A's diagonal, as a share of it: the path is then unique where A is singular.
_JITTER = 1e-11
# A pull this small, even for the column of least scale, leaves nothing to explain.
_NEGLIGIBLE = 1e-8
_MOST_TURNS_A_COLUMN = 50


@host.kernel
def follow(a: Array, b: Array, radii: Array, out: Array) -> None:
    """Fill ``out`` [radii, d] for ascending radii. A's diagonal must be positive."""
    d = len(b)
    factor = np.empty((d, d))  # Cholesky's, of A on the active columns
    active, sign = np.empty(d, np.int64), np.zeros(d)
    weight, pull = np.zeros(d), b.copy()
    half, direction, drift = np.empty(d), np.empty(d), np.empty(d)
    level, target_scale, least_scale = 0.0, 0.0, np.inf
    for j in range(d):
        level, scale = max(level, abs(b[j])), np.sqrt(a[j, j])
        target_scale, least_scale = max(target_scale, abs(b[j]) / scale), min(least_scale, scale)
    floor = _NEGLIGIBLE * target_scale * least_scale

    n = n_done = 0
    norm, left, left_sign = 0.0, -1, 0.0
    for _ in range(_MOST_TURNS_A_COLUMN * (d + 1)):
        growth = _find_direction(factor, half, n, direction)
        for j in range(d):
            drift[j] = 0.0
        dense.combine_rows(drift, a, active, direction, n)

        # Every active column's pull is ±level. Lower it until one joins, one leaves, or it is 0.
        step, joins, leaves, side = level, -1, -1, 0.0
        for j in range(d):
            if sign[j] == 0:
                for s in (1.0, -1.0):
                    closing, gap = 1 - s * drift[j], max(level - s * pull[j], 0.0)
                    just_left = j == left and s == left_sign
                    if closing > 0 and gap < closing * min(step, level - floor) and not just_left:
                        step, joins, side = gap / closing, j, s
        for i in range(n):
            s = sign[active[i]]
            if s * direction[i] < 0 and s * weight[active[i]] < -s * direction[i] * step:
                step, joins, leaves = max(-weight[active[i]] / direction[i], 0.0), -1, i

        is_last = joins < 0 and leaves < 0
        while n_done < len(radii) and (is_last or radii[n_done] <= norm + step * growth):
            part = min(step, (radii[n_done] - norm) / growth) if n else 0.0
            for j in range(d):
                out[n_done, j] = weight[j]
            for i in range(n):
                out[n_done, active[i]] += part * direction[i]
            n_done += 1
        if n_done == len(radii):
            return

        level, norm, left = level - step, 0.0, -1
        dense.add_scaled(pull, 0, -step, drift, 0, d)
        for i in range(n):
            weight[active[i]] += step * direction[i]
            norm += abs(weight[active[i]])
        if joins >= 0:
            active[n], sign[joins] = joins, side
            _append(factor, a, active, n)
            n += 1
            _solve_half(factor, sign, active, n - 1, n, half)
        else:
            left, left_sign = active[leaves], sign[active[leaves]]
            weight[left] = sign[left] = 0.0
            _remove(factor, active, leaves, n)
            n -= 1
            _solve_half(factor, sign, active, leaves, n, half)
    for unreached in range(n_done, len(radii)):
        out[unreached, 0] = np.nan


@host.helper
def _solve_half(factor: Array, sign: Array, active: Array, start: int, n: int, half: Array) -> None:
    """Renew ``half`` = factor⁻¹·signs from entry ``start`` on."""
    for i in range(start, n):
        half[i] = (sign[active[i]] - dense.dot(factor, i * len(factor), half, 0, i)) / factor[i, i]


@host.helper
def _find_direction(factor: Array, half: Array, n: int, direction: Array) -> float:
    """Solve A·direction = signs on the active columns; return how fast the L1 norm grows."""
    for i in range(n):
        direction[i] = half[i]
    for i in range(n - 1, -1, -1):
        direction[i] /= factor[i, i]
        dense.add_scaled(direction, 0, -direction[i], factor, i * len(factor), i)
    return dense.dot(half, 0, half, 0, n)


@host.helper
def _append(factor: Array, a: Array, active: Array, n: int) -> None:
    d, j = len(factor), active[n]
    for i in range(n):
        factor[n, i] = (a[j, active[i]] - dense.dot(factor, i * d, factor, n * d, i)) / factor[i, i]
    unexplained = max(a[j, j] - dense.dot(factor, n * d, factor, n * d, n), 0.0)
    factor[n, n] = np.sqrt(unexplained + _JITTER * a[j, j])


@host.helper
def _remove(factor: Array, active: Array, place: int, n: int) -> None:
    """Take out one row, and rotate the factor back into a triangle."""
    for i in range(place, n - 1):
        active[i] = active[i + 1]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for j in range(place, n - 1):
        length = np.hypot(factor[j, j], factor[j, j + 1])
        cos, sin = factor[j, j] / length, factor[j, j + 1] / length
        for i in range(j, n - 1):
            first, second = factor[i, j], factor[i, j + 1]
            factor[i, j], factor[i, j + 1] = cos * first + sin * second, cos * second - sin * first
