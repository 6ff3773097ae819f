"""What it takes for AER to reach its published MNIST error, which names no preprocessing.

Run ``python -m torchbudget.experiments.aer_preprocessing``. Multiplying the pixels by c is the
same as dividing the radius by c and multiplying λ by c², so a wide grid covers every plain scaling.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from torchbudget import AER, data, grid

RADII = [4.0, 8.0, 16.0, 32.0]
LAMS = [2.0, 4.0, 8.0, 16.0, 32.0]
Transform = Callable[[Tensor, Tensor], Tensor]  # (rows, training rows) -> rows


def _centred(x: Tensor, train: Tensor) -> Tensor:
    return x - train.mean(0)


def _with_constant(x: Tensor) -> Tensor:
    return torch.cat([x, torch.ones(len(x), 1)], 1)


def _varying(x: Tensor, train: Tensor) -> Tensor:
    return _centred(x, train)[:, train.std(0) > 0.3]


def _unit_rows(x: Tensor, train: Tensor) -> Tensor:
    # Scaled back to the usual length, so that one grid serves every variant.
    return 7 * torch.nn.functional.normalize(_centred(x, train))


class Variant(NamedTuple):
    transform: Transform = _centred
    k: int = 4
    passes: int = 1
    last_iterate: bool = False
    refit_scale: bool = False
    lam_factor: float = 1.0  # moves the grid to where this variant's best λ lies


VARIANTS = {
    "pixels in [0, 1]": Variant(lambda x, train: x),
    "pixels in [0, 1], constant column": Variant(lambda x, train: _with_constant(x)),
    "pixels in [-1, 1]": Variant(lambda x, train: 2 * x - 1, lam_factor=16),
    "centred": Variant(),
    "centred, unit rows": Variant(_unit_rows),
    "standardised": Variant(
        lambda x, train: 0.3 * _centred(x, train) / train.std(0).clamp_min(0.1)
    ),
    "centred, last iterate": Variant(last_iterate=True),
    "centred, k = 8": Variant(k=8),
    "centred, 4 passes": Variant(passes=4),
    "centred, only pixels that vary": Variant(_varying, lam_factor=0.5),
    "centred, scale refitted": Variant(refit_scale=True),
}


def score(rows: data.Dataset, variant: Variant) -> dict[str, float]:
    """Train a grid on nine tenths of the rows, choose on the rest, and score on the test rows."""
    assert rows.x_test is not None
    assert rows.y_test is not None
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(len(rows.x), generator=generator)
    held, train = order[: len(order) // 10], order[len(order) // 10 :]
    x, x_test = (variant.transform(part, rows.x[train]) for part in (rows.x, rows.x_test))
    settings = grid(radius=RADII, lam=[lam * variant.lam_factor for lam in LAMS])
    aer = AER(x.shape[1], k=variant.k, **settings)
    for _ in range(variant.passes):
        aer.learn(x, rows.y, order=train[torch.randperm(len(train), generator=generator)][None])
    weight = aer.weight
    if variant.last_iterate:
        weight = (aer.get_buffer("iterate") / aer.examples_seen[:, None]).float()
    if variant.refit_scale:
        fitted = x[train] @ weight.T
        weight *= (rows.y[train] @ fitted / fitted.square().sum(0).clamp_min(1e-12))[:, None]
    best = int((x[held] @ weight.T - rows.y[held, None]).square().mean(0).argmin())
    margin = x_test @ weight[best]
    return {
        "test_mse": float((margin - rows.y_test).square().mean()),
        "test_error": float(((margin > 0) != (rows.y_test > 0)).float().mean()),
        "radius": settings["radius"][best],
        "lam": settings["lam"][best],
    }


def compare(source: str, pairs: Iterable[tuple[int, int]]) -> pd.DataFrame:
    """Return each variant's medians over the pairs of digits, on one 90/10 split of each."""
    scores = []
    for pair in pairs:
        rows = data.load(source, classes=pair, test_fraction=0.1)
        assert isinstance(rows, data.Dataset)
        scores += [{"variant": name, **score(rows, v)} for name, v in VARIANTS.items()]
    return pd.DataFrame(scores).groupby("variant", sort=False).median()


if __name__ == "__main__":
    print(compare("mnist", itertools.combinations(range(10), 2)).round(3).to_string())
