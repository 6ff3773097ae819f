"""``strategy="auto"`` on ``model="auto"``: the rows that would teach that model the most."""

import torch
from torch import Tensor

from torchbudget.pool.auto.least_squares import Rows
from torchbudget.pool.auto.model import FIRST_SETTING, PoolFit, fit_rows
from torchbudget.pool.draws import highest, part_of, uniform_draws
from torchbudget.pool.ledger import Ledger, packed

MOST_CANDIDATES = 1000
_MANY_CLASSES, _COVERING_A_CLASS = 5, 3
_ROUND = 100  # picks from one draw of candidates
_CANDIDATES = 500  # early on. Later they are fewer, and so the more doubtful
_CANDIDATES_A_PICK, _CANDIDATES_A_SEARCH = 4, 20  # at least
_EARLY = 100  # labels, after which picks turn from covering the pool to the classes' borders
_DOUBTFUL = 0.1  # the share of the pool that counts as near a border, early on
_SEARCHING = 0.15  # the share of picks that look for a missing class
_LOPSIDED = 0.25  # with less of the pool outside its commonest class, fewer rows are near a border
_DOUBT_IN_CHOICE = 0.5  # the power of a candidate's weight by which its gain is multiplied


def n_covering(model: PoolFit) -> int:
    """Return how many first rows are better chosen to cover the pool, as ``Auto`` does.

    With few classes the search for a rare one matters more, and a guess needs no covering.
    """
    n_classes = 0 if model.features.guess else model.n_classes or 0
    return _COVERING_A_CLASS * n_classes * (n_classes >= _MANY_CLASSES)


def by_gap(ledger: Ledger, seed: Tensor, counts: Tensor, model: PoolFit) -> Ledger:
    """Release 0.1's "margin", which went by the margins and not by the probabilities."""
    n_rows = len(model.features.dense)
    gaps = _gaps(model)[0] * (model.labels.n_classes_seen > 1)[:, None]
    gaps += 1e-9 * uniform_draws(ledger, seed, n_rows)
    return ledger.asking(highest(-gaps.masked_fill(ledger.is_taken(n_rows), torch.inf), counts))


def by_variance(
    ledger: Ledger, seed: Tensor, counts: Tensor, model: PoolFit, more_classes: bool = False
) -> Ledger:
    """Ask for the rows that would most lower the variance of the doubtful ones.

    While a class is missing, some picks search the whole pool for it; all do, until two are seen.
    """
    searching, doubt = torch.zeros_like(counts), None
    if model.n_classes:
        seen = model.labels.n_classes_seen
        share = _SEARCHING * ((seen < model.n_classes) | more_classes).double()
        searching = part_of(counts, share.masked_fill(seen < 2, 1), ledger)
        doubt = _gaps(model) if (searching < counts).any() else None
    for searches, left in ((False, counts - searching), (True, searching)):
        while left.any():
            now = left.clamp_max(_ROUND)
            ledger, left = _round(ledger, seed, now, model, doubt, searches), left - now
    return ledger


def _round(
    ledger: Ledger,
    seed: Tensor,
    counts: Tensor,
    model: PoolFit,
    doubt: tuple[Tensor, Tensor] | None,
    searches: bool,
) -> Ledger:
    n_rows = len(model.features.dense)
    taken, uniform = ledger.is_taken(n_rows), uniform_draws(ledger, seed, n_rows)
    sizes, interest = torch.full_like(counts, _CANDIDATES), torch.zeros_like(uniform)
    if doubt and not searches:
        early = (_EARLY / model.labels.used.sum(1).double()).clamp_max(1)
        sizes, interest = (sizes * early).long(), _interest(*doubt, taken, early, counts)
    sizes = sizes.maximum(
        counts * (_CANDIDATES_A_SEARCH if searches else _CANDIDATES_A_PICK)
    ).clamp_max(MOST_CANDIDATES)
    # Even in a small pool some rows sit out, so that seeds give different runs.
    sizes = sizes.minimum((~taken).sum(1) * 9 // 10).maximum(counts) * (counts > 0)
    gumbel = -(-uniform.log()).log()
    drawn = highest((interest + gumbel).masked_fill(taken, -torch.inf), sizes)
    used, places = drawn >= 0, drawn.clamp_min(0)

    setting = (
        model.setting.new_tensor(FIRST_SETTING).expand(len(seed), -1) if searches else model.setting
    )
    candidates = Rows(model.features, drawn, used, setting[:, :4])
    # Rows that are out for labelling count as known, so that two batches hold no near-copies.
    is_same = not searches and torch.equal(ledger.rows, model.labels.rows)
    fit = model.fit if is_same else fit_rows(model.features, ledger.rows, setting)
    importance = used.double()
    if searches:  # a small cluster may be the missing class, so size counts for less
        crowding = (
            candidates.inner(candidates).sub_(FIRST_SETTING[3]).mul_(used[:, None]).norm(dim=2)
        )
        importance = importance / crowding.clamp_min(1e-9)
    # The last term breaks ties between copies in a way that rounding cannot.
    bonus = (_DOUBT_IN_CHOICE * interest + 1e-6 * gumbel).gather(1, places).where(used, -torch.inf)
    chosen = most_informative(
        fit.covariance(candidates), importance, bonus, setting[:, 4], int(counts.max())
    )
    rows = drawn.gather(1, chosen)
    wanted = torch.arange(rows.shape[1], device=rows.device) < counts[:, None]
    return ledger.asking(packed(rows.masked_fill(~wanted, -1)))


def _interest(
    gaps: Tensor, minority: Tensor, taken: Tensor, early: Tensor, counts: Tensor
) -> Tensor:
    """Return each row's log weight, which falls by 1 over the gaps of the doubtful rows.

    Those are few where one class holds nearly the whole pool, or once there are many labels.
    """
    n_free = (~taken).sum(1)
    share = _DOUBTFUL * early**2 * (minority / _LOPSIDED).clamp_max(1)
    n_doubtful = (share * n_free).long().maximum(counts).minimum(n_free).clamp_min(1)
    gaps = gaps.round(decimals=9)  # copies of a row must share a rank
    least = gaps.masked_fill(taken, 1e9).sort().values
    span = least.gather(1, n_doubtful[:, None] - 1) - least[:, :1]
    # By their gaps alone, the many rows of a common class would crowd out the few near a rare one.
    by_rank = torch.searchsorted(least, gaps).double() / n_doubtful[:, None]
    return -torch.maximum((gaps - least[:, :1]) / (span + 1e-6), by_rank)


def most_informative(
    covariance: Tensor, importance: Tensor, bonus: Tensor, reg: Tensor, n: int
) -> Tensor:
    """Return n places [runs, n]. Each lowers the variance most, given those before it.

    A row's effect on the variance does not depend on its label.
    """
    runs, chosen = torch.arange(len(bonus), device=bonus.device), []
    variance = covariance.diagonal(dim1=1, dim2=2)
    reach = (covariance.square() @ importance[:, :, None])[:, :, 0]
    for _ in range(n):
        spread = variance.clamp_min(0) + reg[:, None]
        best = ((reach.clamp_min(1e-12) / spread).log() + bonus).argmax(1)
        root = covariance[runs, best] / spread[runs, best, None].sqrt()
        weighted = root * importance
        overlap = (weighted[:, None] @ covariance)[:, 0]
        reach += root * (root * (root * weighted).sum(1, keepdim=True) - 2 * overlap)
        covariance.baddbmm_(root[:, :, None], root[:, None], alpha=-1)
        bonus = bonus.scatter(1, best[:, None], -torch.inf)
        chosen.append(best)
    return torch.stack(chosen, 1)


def _gaps(model: PoolFit) -> tuple[Tensor, Tensor]:
    """Return the gap between each row's two best margins [runs, rows], and the share of the rows
    that are not predicted as the commonest class [runs]."""
    margins = model.predictor(model.features)
    best, predicted = margins.max(2, keepdim=True)
    second = margins.scatter_(2, predicted, -torch.inf).amax(2)
    predicted = predicted[:, :, 0].T
    counts = predicted.new_zeros(margins.shape[1:]).scatter_add_(
        1, predicted, torch.ones_like(predicted)
    )
    return (best[:, :, 0] - second).T.contiguous(), 1 - counts.amax(1).double() / len(margins)
