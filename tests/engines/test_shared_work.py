"""What the runs of a stream share in the CPU kernels leaves each as it is on the reference."""

import pytest
import torch

import torchbudget as tb

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")


def rows(n_rows, d, density, n_classes=2):
    generator = torch.Generator().manual_seed(d)
    x = torch.randn(n_rows, d, generator=generator, dtype=torch.float64)
    x[:, 1:] *= torch.rand(n_rows, d - 1, generator=generator) < density
    x[n_rows // 2 :: 7] = x[3]  # copies, which take one line of the Gram table
    y = (x @ torch.randn(d, n_classes, generator=generator, dtype=torch.float64)).argmax(1)
    return torch.nn.functional.normalize(x), y if n_classes > 2 else 2 * y - 1


def assert_as_on_the_reference(make, x, y, lengths):
    """Two streams with gaps, in several calls."""
    found, expected = make("cpu"), make("reference")
    order = torch.stack([torch.arange(len(y)), torch.arange(len(y)).flip(0)])
    order[1, ::9] = -1
    stream = torch.arange(found.n_runs) // 5
    for part in order.split(lengths, 1):
        traces = [it.learn(x, y, order=part, stream=stream, trace=True) for it in (found, expected)]
        torch.testing.assert_close(*traces, rtol=0, atol=1e-8, equal_nan=True)
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    ("is_sparse", "n_classes", "kernel"),
    [(True, 2, "linear"), (False, 3, "linear"), (True, 2, "rbf")],
)
def test_runs_share_their_gram_rows(is_sparse, n_classes, kernel):
    x, y = rows(340, 40, 0.2, n_classes)
    settings = {
        "threshold": [0.02, 0.05, 0.1, 0.3, 0.1, 0.05, 0.1],
        "max_labels": [999, 999, 999, 60, 12, 999, 999],  # a run at its cap goes back to w
        "gamma": [0.5, 1, 2, 1, 1, 1, 1],
        "reg": [1, 0.5, 1, 1, 1, 2, 1],
    }

    def make(backend):
        learner = tb.SS(40, form="dual", kernel=kernel, backend=backend, **settings)
        return tb.OneVsRest(learner, n_classes) if n_classes > 2 else learner

    assert_as_on_the_reference(make, x.to_sparse_csr() if is_sparse else x, y, [30, 3, 290, 17])


@pytest.mark.parametrize("d", [16, 128, 129, 1025])
def test_runs_of_one_seed_share_their_random_words(d):
    settings = {
        "seed": [3, 3, 3, 3, 4, 3, 3],
        "k": [4, 4, 6, 4, 4, 4, 4],
        "radius": [0.5, 2, 1, 1, 1, 1, 3],
        "max_attributes": [999, 999, 999, 100, 999, 999, 999],
    }

    def make(backend):
        return tb.AER(d, lam=3, backend=backend, dtype=torch.float64, **settings)

    assert_as_on_the_reference(make, *rows(70, d, 0.7), [45, 25])
