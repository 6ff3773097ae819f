"""Our rule for a logistic probe or a network. ``model="auto"`` goes on to ``variance.py``."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchbudget.pool.strategies.uherding import herd
from torchbudget.pool.strategy import PoolStrategy

_CANDIDATES, _CANDIDATES_A_PICK, _MOST_CANDIDATES = 1000, 20, 4000
_SQUARED_WIDTH = 0.6  # of a Gaussian kernel, on centred rows of unit length
_LABELS_A_CLASS = 2  # up to which all the pool is in doubt. The share then falls as 1 / labels
_LEAST_IN_DOUBT = 0.05


class Auto(PoolStrategy):
    """Cover the pool at first, and then ever more only its doubtful part.

    It herds as UHerding does, but with a kernel of fixed width, and it goes by the rank of a row's
    doubt, which needs no calibrated model. It needs no first labels either.
    """

    @staticmethod
    def picks(
        probabilities: Tensor,
        features: Tensor,
        labelled: Tensor,
        labels: Tensor,
        uniform: Tensor,
        n: int,
    ) -> Tensor:
        free, n_classes = (~labelled).nonzero()[:, 0], probabilities.shape[1]
        interest, known = torch.zeros_like(uniform[free]), labels[labels >= 0]
        if n_classes > 1 and len(known.unique()) > 1:
            best = probabilities[free].topk(2).values
            ranks = (best[:, 1] / best[:, 0]).argsort(descending=True, stable=True).argsort()
            share = max(_LABELS_A_CLASS * n_classes / len(known), _LEAST_IN_DOUBT)
            interest = -ranks.to(interest) / (share * len(free))

        # Even in a small pool some rows sit out, so that seeds give different runs.
        size = min(max(_CANDIDATES, _CANDIDATES_A_PICK * n), _MOST_CANDIDATES, len(free) * 9 // 10)
        keys = interest - (-uniform[free].log()).log()
        drawn = keys.argsort(descending=True, stable=True)[: max(size, n)]
        centre = features.mean(0)
        points, taken = (normalize(features[rows] - centre) for rows in (free[drawn], labelled))

        def kernel(others: Tensor) -> Tensor:
            return (points @ others.T).sub_(1).div_(_SQUARED_WIDTH).clamp_max_(0).exp_()

        covered = kernel(taken).amax(1) if len(taken) else torch.zeros_like(points[:, 0])
        weights, favour = torch.ones_like(covered).double(), (interest[drawn].double() / 2).exp()
        return free[drawn[herd(kernel(points), weights, covered, n, favour)]]
