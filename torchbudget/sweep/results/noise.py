"""How far a mean over seeds may lie from the truth, by the luck of the seeds and of the test rows.

More seeds average their own luck away, but not that of the rows which they have in common.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtridf, stdtrit

from torchbudget.sweep.measures import N_BLOCKS

LEVEL = 0.05
# Where seeds split one table, a row that one learns from is a test row of another. The luck of two
# such rows together counts both ways round and the blocks see one: so twice, and more for threes.
_UNSEEN = 2.5


class Noise(NamedTuple):
    """Each is [samples], and NaN where the noise cannot be told."""

    deviation: np.ndarray  # the standard error of the mean
    freedom: np.ndarray  # its degrees of freedom
    of_table: np.ndarray  # the part of that error which lies in a table that the seeds split

    def half_width(self, widening: np.ndarray | float = 1.0) -> np.ndarray:
        """Return half of the 95% interval, or of one that misses ``widening`` times as seldom."""
        return -stdtrit(self.freedom, LEVEL / 2 / widening) * self.deviation

    def p(self, distance: np.ndarray) -> np.ndarray:
        """Return the chance of a mean at least this far from the truth, on either side."""
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where((distance <= 0) & (self.deviation >= 0), 0, distance / self.deviation)
        return 2 * stdtr(self.freedom, -t)


class Rows(NamedTuple):
    """The test rows behind some samples. Each is [samples]."""

    number: np.ndarray  # of one seed, or NaN
    overlap: np.ndarray  # the share of one seed's that another seed has too
    keep_blocks: np.ndarray  # whether a row is in the same block for every seed that has it
    # At most the variance that they give a score, or NaN. It stands in for the blocks where the
    # seeds share all their rows.
    bound: np.ndarray


def noise_of(scores: np.ndarray, blocks: np.ndarray, rows: Rows) -> Noise:
    """Return the noise of each sample's mean over seeds.

    Args:
        scores: [samples, seeds], with NaN for a seed that a sample lacks.
        blocks: [samples, seeds, blocks]: the same on blocks of the test rows, or NaN.
    """
    has = ~np.isnan(scores)
    n_seeds = np.where(has.sum(1) > 1, has.sum(1), np.nan)
    mean = np.nansum(scores, 1) / n_seeds
    of_seeds = np.nansum((scores - mean[:, None]) ** 2, 1) / (n_seeds - 1)
    correlation, is_split = _correlation(rows.overlap), (rows.overlap > 0) & (rows.overlap < 1)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        of_rows, in_common = _of_blocks(blocks, has, n_seeds)
        of_table = is_split * np.where(rows.keep_blocks, _UNSEEN * in_common, correlation * of_rows)
        shared = np.maximum(in_common, of_table)
        # A seed's score varies at least by the luck of its rows that is its own.
        own = np.maximum(of_seeds, of_rows - shared) / n_seeds

        lacks = np.isnan(of_rows)
        of_seeds = _with_some_spread(of_seeds, mean, n_seeds)
        own = np.where(lacks, of_seeds / n_seeds, own)
        of_table = np.where(lacks, of_seeds * correlation / (1 - correlation), of_table)
        shared = np.where(lacks, np.where(rows.overlap < 1, of_table, rows.bound), shared)

        variance = own + shared
        by_blocks = np.where(lacks & (rows.overlap < 1), 0, np.nan_to_num(shared / variance))
    # Banerjee's rule, which weighs the squares of the two t's. Welch's errs often with few seeds.
    t = stdtrit([n_seeds - 1, np.fmin(rows.number, N_BLOCKS) - 1], 1 - LEVEL / 2)
    mixed = stdtridf(1 - LEVEL / 2, np.sqrt((1 - by_blocks) * t[0] ** 2 + by_blocks * t[1] ** 2))
    freedom = np.where(by_blocks > 0, mixed, n_seeds - 1)
    deviation = np.where(np.isfinite(variance) & (freedom > 0), np.sqrt(variance), np.nan)
    return Noise(deviation, freedom, np.sqrt(of_table))


def holm(p: np.ndarray) -> np.ndarray:
    """Return by how much Holm's method multiplies each p, for the number of those that exist."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    steps, widening = np.arange(len(order), 0, -1), np.ones(len(p))
    corrected = np.maximum.accumulate(p[order] * steps)
    widening[order] = np.divide(corrected, p[order], out=steps.astype(float), where=p[order] > 0)
    return widening


def half_width(deviation: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return half of the 95% interval of a mean of independent values. One value gives NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return stdtrit(count - 1, 1 - LEVEL / 2) * deviation / np.sqrt(count)


def _of_blocks(
    blocks: np.ndarray, has: np.ndarray, n_seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance that its test rows give one seed's score, and the seeds' covariance."""
    luck = np.where(has[..., None], blocks - blocks.mean(2, keepdims=True), 0)
    scale = N_BLOCKS * (N_BLOCKS - 1) * n_seeds
    squares, of_sums = np.einsum("isb,isb->i", luck, luck), (luck.sum(1) ** 2).sum(1)
    return squares / scale, np.maximum((of_sums - squares) / (scale * (n_seeds - 1)), 0)


def _correlation(overlap: np.ndarray) -> np.ndarray:
    """Return that of two seeds' scores where they split one table, for want of blocks.

    Nadeau and Bengio take the overlap ``f`` itself. Pairs of rows can raise it to ``2 f (1 - f)``.
    """
    return np.where(overlap < 1, np.maximum(overlap, 2 * overlap * (1 - overlap)), 0)


def _with_some_spread(variance: np.ndarray, mean: np.ndarray, n_seeds: np.ndarray) -> np.ndarray:
    """Where all seeds give one value, return the variance at which t agrees with the sign test."""
    t = stdtrit(n_seeds - 1, 0.5**n_seeds)
    return np.where(variance <= (1e-9 * mean) ** 2, n_seeds * (mean / t) ** 2, variance)
