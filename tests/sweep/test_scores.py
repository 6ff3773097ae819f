"""Scores of many runs, on all the rows and on blocks of them, against plain float64."""

import numpy as np
import pytest
import torch
from sklearn import metrics as plain

import torchbudget as tb
from torchbudget.sweep.measures import N_BLOCKS, areas
from torchbudget.sweep.running.blocks import Blocks, row_means
from torchbudget.sweep.running.scores import (
    blocked_measures,
    linear_margins,
    over_its_floor,
    scored,
)
from torchbudget.sweep.running.streams import Holdout
from torchbudget.sweep.spec.provenance import Metric

CPU = torch.device("cpu")
METRICS = [Metric(name, True) for name in ("f1", "balanced_error", "mae", "auc")]


def test_rows_over_their_floor_score_as_plain_float64_does():
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(n, 130, generator=generator) for n in (70, 9))
    x, y, bias = (x - 1).relu() - x[0], x[:, 0].sign(), weight[:, 0].double()
    x[3] = x.amin(0)  # a row with no cell above the floor
    lean = over_its_floor(Holdout(slice(0, 9), x, y), 1000)
    assert lean.x.layout == torch.sparse_csr
    module, linear = tb.AER(130, seed=range(9)), (weight.double(), bias)
    groups = linear_margins(module, linear, torch.arange(9), lean)
    found = scored(groups, y, [Metric("mae", False)]).whole
    margins = weight.double() @ x.double().T + bias[:, None]
    losses = [(margins - y).square(), (margins.sign() != y).double(), (margins - y).abs()]
    assert found == pytest.approx(torch.stack(losses).mean(2).numpy(), 1e-5)
    assert over_its_floor(Holdout(slice(0, 9), weight, y), 1000).floor is None


def plainly(margins, y):
    """Return one run's measures, with margins [rows] or [classes, rows]."""
    if margins.ndim == 1:
        predicted, signs = np.where(margins > 0, 1, -1), y
        f1, auc = plain.f1_score(y, predicted), plain.roc_auc_score(y, margins)
    else:
        predicted, signs = margins.argmax(0), 2 * (y == np.arange(len(margins))[:, None]) - 1
        f1 = plain.f1_score(y, predicted, average="macro")
        auc = plain.roc_auc_score(signs.T > 0, margins.T)
    balanced, gaps = 1 - plain.balanced_accuracy_score(y, predicted), abs(margins - signs)
    return [(gaps**2).mean(), (predicted != y).mean(), f1, balanced, gaps.mean(), auc, gaps.max()]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_blocks_are_the_jackknifes_pseudo_values(n_classes):
    random = np.random.default_rng(0)
    y = random.integers(n_classes, size=407)
    signs = 2.0 * (y == np.arange(n_classes)[:, None]) - 1
    margins = (signs / 2 + random.normal(size=(2, *signs.shape))).round(1) + 0.01 * np.c_[
        :n_classes
    ]
    margins, y = (margins[:, 1], signs[1]) if n_classes == 2 else (margins, y)

    def worst(outputs, y):
        signs = y[:, None] if n_classes == 2 else 2 * torch.eye(3)[y][:, None] - 1
        return (outputs - signs).abs().movedim(1, 0).flatten(1).amax(1)

    metrics = [*METRICS, Metric("worst", False, "code", worst)]
    blocked = blocked_measures(metrics, None, is_last=True)
    found = scored(torch.tensor(margins).split(1), torch.tensor(y), metrics, blocked)
    whole = np.array(plainly(margins[1], y))
    assert found.whole[:, 1] == pytest.approx(whole)
    kept = Blocks(len(y), CPU).of_row.numpy() != np.c_[:N_BLOCKS]
    without = np.array([plainly(margins[1][..., rows], y[rows]) for rows in kept])
    wanted = (whole + (N_BLOCKS - 1) * (without.mean(0) - without)).T
    tolerance = np.c_[[0, 0, 0, 0, 0, 0.2 * wanted[5].std(), 0]] + 1e-5  # AUC's are linearised
    assert (abs(found.blocks[:, 1] - wanted) < tolerance).all()


def test_a_users_metric_is_called_again_only_where_a_verdict_needs_it():
    def whole_file(outputs, y):
        return outputs.T @ torch.ones(40, dtype=torch.float64)

    own = Metric("own", True, "code", whole_file)
    assert blocked_measures([METRICS[0], own], None, False) == ["mse", "error", "f1"]
    assert blocked_measures([own], Metric("own", True), False) == ["mse", "error", "own"]
    found = scored([torch.ones(1, 40)], torch.ones(40), [own], ["mse", "own"])
    assert found.whole[2] == 40
    assert np.isnan(found.blocks[:, 0, 0]).tolist() == [False, True, True]


@pytest.mark.parametrize("values", [torch.arange(2000) < 1000, torch.arange(2000) % 2 == 0])
def test_the_order_of_a_file_does_not_hide_or_swell_its_luck(values):
    blocks = row_means(values[None]).blocks
    assert blocks.std(ddof=1) == pytest.approx(0.5 / 100**0.5, rel=0.35)


def test_f1_is_of_either_class():
    y = torch.where(torch.arange(100) < 5, -1.0, 1.0)
    f1 = [scored([torch.ones(1, 100)], y, METRICS[:1], (), c).whole[2, 0] for c in (-1, 1)]
    assert f1 == pytest.approx([0, 0.974], abs=1e-3)


def test_an_area_is_the_mean_over_what_was_bought():
    spent, error = [10, 20, 50, 7, 5, 5], [0.5, 0.3, 0.1, 0.4, 0.9, 0.2]
    points = np.array([spent, error, np.ones(6)]).T
    names = ["labels_queried", "test_error", "test_mse"]
    found = areas(names, points, np.array([3, 1, 2]), "labels")
    assert list(found) == ["test_area"]
    assert found["test_area"] == pytest.approx([np.trapezoid(error[:3], spent[:3]) / 40, 0.4, 0.2])
