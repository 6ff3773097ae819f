"""Small pools with a known answer."""

import os

import torch
from scipy import sparse
from torch import nn

DEVICE = os.environ.get("TORCHBUDGET_TEST_DEVICE", "cpu")


def blobs(n_rows=120, n_classes=3, spread=1.0, seed=0, shares=None):
    """Return rows [n_rows, 5] about fixed centres, and their classes."""
    centres = 2 * torch.randn(n_classes, 5, generator=torch.Generator().manual_seed(1))
    generator = torch.Generator().manual_seed(seed)
    shares = torch.tensor(shares or [1.0] * n_classes)
    y = torch.multinomial(shares, n_rows, replacement=True, generator=generator)
    return (centres[y] + spread * torch.randn(n_rows, 5, generator=generator)).double(), y


def stories(n_rows=120, seed=0):
    """Return counts of 3,000 terms, of which each of two topics has 30 of its own."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (n_rows,), generator=generator)
    own = torch.randint(30, (n_rows, 6), generator=generator) + 30 * y[:, None]
    columns = torch.cat([own, torch.randint(60, 3000, (n_rows, 12), generator=generator)], 1)
    counts = torch.zeros(n_rows, 3000).scatter_add_(1, columns, torch.ones(columns.shape))
    return sparse.csr_array(counts.numpy()), y


def curve(n_rows=120, seed=0):
    x = torch.rand(n_rows, 2, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return x, 1000 + 50 * (4 * x[:, 0]).sin() + 30 * x[:, 1]


def normed(n_features, n_classes):
    hidden = nn.Linear(n_features, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(*hidden, nn.Linear(12, n_classes))


def accuracy(pool, x, y):
    return (pool(x).argmax(2).cpu() == y[:, None]).double().mean(0)
