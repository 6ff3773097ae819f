"""Each quick form against a plain float64 one."""

import pytest
import torch
from scipy.optimize import minimize

import torchbudget as tb
from tests.pool.pools import blobs
from torchbudget.core import calibration
from torchbudget.pool import variance
from torchbudget.pool.auto import graph
from torchbudget.pool.auto.describing import describe_pool
from torchbudget.pool.auto.features import Features
from torchbudget.pool.auto.least_squares import Fit, Rows
from torchbudget.pool.auto.sparse import Sparse

CPU = torch.device("cpu")


@pytest.fixture
def normal():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize(("n_labels", "n_terms"), [(6, 0), (25, 0), (25, 40)], ids=str)
def test_a_fit_is_the_ridge_solution_in_every_form(normal, n_labels, n_terms):
    terms = normal(40, n_terms) * (normal(40, n_terms) > 1)
    part = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 3])
    features = Features(normal(40, 9).float(), part, Sparse.of(terms, CPU) if n_terms else None)
    rows = normal(2, 40).argsort()[:, :n_labels]
    rows[1, -2:] = -1
    mix, reg, targets = normal(2, 4).abs(), normal(2).abs() + 0.1, normal(2, n_labels, 3)
    fit = Fit(Rows(features, rows, rows >= 0, mix), reg)
    others = torch.arange(5).expand(2, 5)
    covariance = fit.covariance(Rows(features, others, others >= 0, mix))
    assert fit.is_dual == (n_labels < 9 or n_terms > 0)

    for run in range(2):
        x = torch.cat([features.dense * mix[run, part].sqrt(), terms * mix[run, 0].sqrt()], 1)
        own, y = x[rows[run][rows[run] >= 0]], targets[run][rows[run] >= 0]

        def inverse(kept, run=run):
            return (kept.T @ kept + reg[run] * torch.eye(kept.shape[1]).double()).inverse()

        margins = fit.weights(targets).margins(features)[:, run]
        torch.testing.assert_close(margins, x @ inverse(own) @ own.T @ y)
        torch.testing.assert_close(covariance[run], reg[run] * x[:5] @ inverse(own) @ x[:5].T)
        without_first = own[0] @ inverse(own[1:]) @ own[1:].T @ y[1:]
        torch.testing.assert_close(fit.left_out(targets)[run, 0], without_first)


def test_a_fit_is_the_model_that_rls_reaches_row_by_row(normal):
    x, y = normal(30, 4).float(), normal(30).sign()
    features = Features(x, torch.zeros(4, dtype=torch.int64), None)
    rows, ones = torch.arange(30)[None], torch.ones(1, 4, dtype=torch.float64)
    fit = Fit(Rows(features, rows, rows >= 0, ones), ones[:, 0] / 2)
    rls = tb.RLS(4, reg=0.5, backend="reference")
    rls.learn(x, y)
    torch.testing.assert_close(fit.weights(y[None, :, None]).dense[:, :, 0], rls.weight)


def test_each_pick_lowers_the_weighted_variance_most(normal):
    x, importance, reg = normal(12, 5), normal(12).abs(), torch.tensor([0.3], dtype=torch.float64)
    chosen = variance.most_informative(
        (x @ x.T)[None], importance[None], 0 * importance[None], reg, 6
    )

    def variance_after(rows):
        precision = torch.eye(5) + x[rows].T @ x[rows] / reg
        return float(importance @ (x @ precision.inverse() * x).sum(1))

    expected = []
    for _ in range(6):
        free = set(range(12)) - set(expected)
        expected.append(min(free, key=lambda row: variance_after([*expected, row])))
    assert chosen[0].tolist() == expected


def test_the_filtered_subspace_holds_the_top_eigenvectors():
    points = torch.nn.functional.normalize(blobs(300, spread=0.3)[0])  # a graph in three pieces
    edges, _ = graph._normalised_edges(graph.nearest(points, points))
    values, vectors = graph._top_eigenvectors(edges, 20)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(edges.dense())[-20:].flip(0))
    torch.testing.assert_close(edges.dense() @ vectors, vectors * values, atol=1e-4, rtol=0)


def test_rows_beyond_the_nodes_are_placed_as_new_rows_are(monkeypatch):
    x = blobs(150)[0]
    for n_nodes in (60, 1000):
        monkeypatch.setattr("torchbudget.pool.auto.features.MAX_NODES", n_nodes)
        pool = describe_pool(x, False, CPU)
        assert len(pool.mapping.curved.nodes) == min(n_nodes, 150)
        torch.testing.assert_close(pool.features.dense, pool.mapping(x).dense)


def test_the_calibration_maximises_its_posterior(normal):
    margins = normal(1, 80, 3) / 4
    labels = (margins + normal(1, 80, 3) / 4 + torch.tensor([0.2, 0, 0])).argmax(2)
    found = calibration.fit(margins, labels, torch.arange(80)[None] < 70)

    def loss(point):
        point = torch.tensor(point)
        logits = calibration.PRIOR_SLOPE * point[0].exp() * margins[0, :70] + point[1:]
        misfit = torch.nn.functional.cross_entropy(logits, labels[0, :70], reduction="sum")
        spread = torch.tensor([calibration.SLOPE_SPREAD] + [calibration.OFFSET_SPREAD] * 3)
        return float(misfit + (point / spread).square().sum() / 2)

    best = torch.tensor(minimize(loss, [0.0] * 4).x)
    slope = calibration.PRIOR_SLOPE * best[0].exp()
    torch.testing.assert_close(found.slope[0], slope, rtol=1e-3, atol=0)
    torch.testing.assert_close(found.shift[0], best[1:] / slope, rtol=0, atol=1e-3)
