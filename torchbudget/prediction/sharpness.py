"""How a linear predictor's margins become probabilities: a factor, set by how much they explain.

It is fitted once for a model, on some nested sets of columns. So any later set has a factor too,
with no need of the rows.
"""

from typing import Any

import torch
from torch import Tensor

from torchbudget.core.prices import price_list
from torchbudget.core.settings import NO_CAP
from torchbudget.prediction import selection
from torchbudget.prediction.models import Linear, learner_in
from torchbudget.prediction.sample import Sample, Target

_SIZES = (0, 1, 2, 4, 8, 16, 32, 64)
_MOST_ROWS = 4096
_NEWTON_STEPS = 16


def by_class(margins: Tensor) -> Tensor:
    """Return [..., classes]: one margin is the lead of the second class over the first."""
    return torch.cat([-margins, margins], -1) / 2 if margins.shape[-1] == 1 else margins


def fit(model: Any, linear: Linear, x: Any, target: Target, samples: list[Sample]) -> Tensor:
    """Return [models, 2, sizes]: the shares that some sets explain, and their factors."""
    rows = slice(None, None, max(len(samples[0].z) // _MOST_ROWS, 1))
    truth = None if x is None else _truth(model, linear, x.to_dense()[rows], target, rows)
    curves = []
    for run, sample in enumerate(samples):
        listed = price_list(linear.weight.shape[2]).to(sample.mean.device)
        search = selection.begin(sample, listed, NO_CAP, torch.inf)[1]
        columns = selection.forward(search._replace(k=min(search.k, _SIZES[-1])), [])
        sizes = [min(size, len(columns)) for size in _SIZES]
        shares = selection.explained_shares(sample, columns)[sizes]
        if truth is not None:
            fits, levels = (part[sizes] for part in selection.nested_fits(sample, columns))
            margins = torch.einsum("nk,tck->tnc", sample.z[rows, columns], fits) + levels[:, None]
            factors = _best_factors(by_class(margins - target.neutral), truth[run])
        elif sample.is_one_hot:
            factors = torch.ones_like(shares)
        else:  # the log odds of two Gaussians, in terms of the regression on their labels
            gap = 1 if target.neutral else 2
            factors = gap / (sample.target_variance * (1 - shares)).clamp_min(1e-6)
        curves.append(torch.stack([shares, factors]))
    return torch.stack(curves)


def at(curve: Tensor, shares: Tensor) -> Tensor:
    """Return the factors for sets that explain these shares."""
    known, factors = curve
    high = torch.searchsorted(known, shares).clamp(1, len(known) - 1)
    place = (shares - known[high - 1]) / (known[high] - known[high - 1]).clamp_min(1e-12)
    return factors[high - 1].log().lerp(factors[high].log(), place.clamp(0, 1)).exp()


def _truth(model: Any, linear: Linear, x: Tensor, target: Target, rows: slice) -> Tensor:
    """Return [models, rows, classes]: the labels, or else what the whole model believes."""
    n_models, n_outputs, _ = linear.weight.shape
    x = x.detach().to(linear.weight)
    if target.places is not None:
        marks = torch.nn.functional.one_hot(target.places[rows], max(n_outputs, 2))
        return marks.to(x).expand(n_models, -1, -1)
    if learner_in(model) is not None and model.classes is not None:
        return model.predict_proba(x).to(x).transpose(0, 1)
    return by_class(x @ linear.weight.mT + linear.bias[:, None]).softmax(2)


def _best_factors(margins: Tensor, truth: Tensor) -> Tensor:
    """Return the factor of least log loss for each set of ``margins`` [sets, rows, classes]."""
    margins = margins - margins.mean(2, keepdim=True)
    unit = margins.abs().mean((1, 2), keepdim=True).clamp_min(1e-100)
    # One row's worth of doubt keeps the factor finite where no row is wrong.
    margins, truth = (
        margins / unit,
        truth.lerp(truth.new_tensor(1 / truth.shape[1]), 1 / len(truth)),
    )
    wanted, factors = (margins * truth).sum((1, 2), keepdim=True), torch.zeros_like(unit)
    for _ in range(_NEWTON_STEPS):
        weighed = (margins * factors).softmax(2) * margins
        mean = weighed.sum(2, keepdim=True)
        spread = (weighed * margins).sum(2, keepdim=True) - mean.square()
        step = (wanted - mean.sum(1, keepdim=True)) / (spread.sum(1, keepdim=True) + 1e-9)
        factors = (factors + step.minimum(factors + 1)).maximum(factors / 2).clamp_min(1e-6)
    return (factors / unit).flatten()
