"""The variance that a column may be hiding in values that no read has met yet.

A weight fitted to a column's usual values is ruinous at a value a hundred times larger. Its own
reads cannot warn of that, but the other columns' can, as in Good and Turing's estimate of the
unseen: a *jump* is a read so far out that, had it been held out, it would have been such a ruin.
Without jumps nothing here depends on a column's units, unless most columns seem to share one.
"""

import torch
from torch import Tensor

from torchbudget.engines.moments import parts as at
from torchbudget.engines.moments.formulas import ratio

_READS_TO_SEE_A_JUMP = 5
_LARGEST_JUMP = 1e4
# Jumps anywhere in the table count this much against columns with two values, and skewed ones.
_IF_TWO_VALUED, _IF_SKEWED = 24.0, 5.0
_SHARE_OF_A_JUMP = 0.5
_LARGEST_JUMP_OF_A_TAIL = 3.0  # a larger one says no more about the skewed columns
# They count this much against columns up to three times the jumper's former deviation,
_IF_OF_ITS_SIZE, _SIZE_FACTOR = 30.0, 9.0
# and less and less against one that has stayed in place for more reads than this.
_READS_TO_TRUST = 120.0
# With no jump in sight, every column hides a few reads' worth, and one with two values more.
_PLAIN_READS, _TWO_VALUED_READS, _FEW = 10.0, 10.0, 30.0
# A strong signal counts for less in a column whose range is long for its spread.
_IF_STRONG = 2.0
# Columns with two values hide this much more until they show a signal, in standard errors: all of
# them together, or one alone. A run may meet no jump by chance, and noise is not worth the risk.
_IF_UNPROVEN, _PROOF_TOGETHER, _PROOF_ALONE = 15.0, 1.5, 5.5
# Where most of many columns are alike in size, one that is far smaller may be one of them whose
# large values are rare. It hides this share of their variance, short of a strong signal or many
# reads.
_MANY_ALIKE, _ALIKE, _FAR_SMALLER = 16, 10.0, 1000.0  # columns, and two ratios of variances
_IF_FAR_SMALLER, _PROOF_IF_FAR_SMALLER, _READS_IF_FAR_SMALLER = 0.03, 60.0, 400.0


def hidden_variance(
    sums: Tensor,
    landmarks: Tensor,
    unit: Tensor,
    strength: Tensor,
    significance: Tensor,
    compares_sizes: Tensor,
) -> Tensor:
    """Return it in units of the residual's variance, [runs, columns].

    ``sums`` and ``landmarks`` are those columns' own, and ``strength`` is their squared signal.
    ``significance`` has mean 0 and variance 1 where the target has no bearing on a column.
    """
    reads = sums[..., at.READS].clamp_min(1)
    mean = sums[..., at.X] / reads
    squares = (sums[..., at.XX] - sums[..., at.X] * mean).clamp_min(0)
    below, above = mean - landmarks[..., at.LEAST], landmarks[..., at.GREATEST] - mean
    peak = torch.maximum(below, above) ** 2 * reads / (reads - 1).clamp_min(1)
    rest = squares - peak
    # Where the rest is constant, the column would have had no weight, and done no harm.
    is_telling = (rest > 1e-11 * squares) & (reads >= _READS_TO_SEE_A_JUMP)
    leap = (peak / rest).where(is_telling, 0).clamp(max=_LARGEST_JUMP)
    normal = (2 * reads.log() + 4) / (reads - 3).clamp_min(1) * (1 + _FEW / reads)
    jump = (leap - 1.5 * normal).clamp_min(0)

    two_valued = ratio(squares, reads * below * above).clamp(0, 1) ** 8
    skewed = ratio(above - below, above + below) ** 2
    n_suspects = torch.maximum(two_valued, skewed).sum(1, keepdim=True) + 1

    def typical(jump: Tensor) -> Tensor:
        """By roots, so that one wild column does not condemn all the others."""
        return ((jump * reads).sqrt().sum(1, keepdim=True) / n_suspects) ** 2

    # A column that has spanned as much as any jump did, as a bright pixel has, hides none.
    longest = ((above + below) * (jump > 0)).amax(1, keepdim=True)
    has_room = 1 / (1 + ratio(above + below, _SHARE_OF_A_JUMP * longest) ** 8)
    suspicion = torch.maximum(
        _IF_TWO_VALUED * two_valued * has_room * typical(jump),
        _IF_SKEWED * skewed * typical(jump.clamp(max=_LARGEST_JUMP_OF_A_TAIL)),
    )
    by_shape = suspicion / (1 + leap) + two_valued * _TWO_VALUED_READS**2 / (reads + _FEW)
    by_shape *= (squares / reads * unit**2).clamp(max=1) / reads

    by_size = _IF_OF_ITS_SIZE * _spread_by_size(jump, rest.clamp_min(0), squares, reads) * unit**2
    trust = (reads / _READS_TO_TRUST) ** 4
    by_size /= 1 + by_size * trust
    proof = (significance / _PROOF_IF_FAR_SMALLER) ** 6 + (reads / _READS_IF_FAR_SMALLER) ** 6
    doubt = _IF_FAR_SMALLER * _times_smaller(squares / reads)
    by_size += doubt / (1 + doubt * proof)
    by_size = by_size.where(compares_sizes[:, None], 0)
    # The range of n normal reads is about √(6·ln n) deviations.
    tail = (ratio((above + below) ** 2, squares) - 6 * reads.log() / reads).clamp_min(0)
    plain = _IF_STRONG * tail * strength + _PLAIN_READS / (reads + _FEW)
    return by_shape + by_size + plain + _unproven(two_valued, significance) / (1 + trust)


def _times_smaller(variance: Tensor) -> Tensor:
    """Return the usual variance over a column's own where that is suspect, and else 0."""
    usual = variance.topk(variance.shape[1] // 4 + 1).values[:, -1:]
    n_alike = ((variance * _ALIKE > usual) & (variance < usual * _ALIKE)).sum(1, keepdim=True)
    share_a_unit = (n_alike >= _MANY_ALIKE) & (2 * n_alike >= (variance > 0).sum(1, keepdim=True))
    times = ratio(usual, variance).clamp(max=_FAR_SMALLER**4)
    return times.where(share_a_unit & (times > _FAR_SMALLER), 0)


def _unproven(two_valued: Tensor, significance: Tensor) -> Tensor:
    size = two_valued.square().sum(1, keepdim=True).sqrt()
    together = ratio((two_valued * significance).sum(1, keepdim=True), size) / _PROOF_TOGETHER
    proof = torch.maximum(together, significance / _PROOF_ALONE).clamp_min(0)
    return _IF_UNPROVEN * two_valued / (1 + proof**6)


def _spread_by_size(jump: Tensor, rest: Tensor, squares: Tensor, reads: Tensor) -> Tensor:
    """Share each jump's square among the reads of the columns that look as its own did before it.

    The larger the jump, the smaller the columns that it reaches. The result is in raw units.
    """
    before, variance = (rest / reads)[..., None], (squares / reads)[:, None]
    reaches = (variance <= _SIZE_FACTOR * before) & (
        variance * (1 + jump[..., None]) ** 4 >= before
    )
    alike = reaches.double()  # [runs, jumper, column]
    rate = jump * rest / ((alike @ reads[..., None])[..., 0] + reads)
    return (rate[:, None] @ alike)[:, 0]
