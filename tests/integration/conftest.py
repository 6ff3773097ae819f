import pytest
import torch


@pytest.fixture(scope="session")
def stream():
    """Sixty unit rows of six features, with labels ±1 that suit both families."""
    x = torch.randn(60, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x /= x.norm(dim=1, keepdim=True)
    return x, (x[:, 0] - x[:, 1]).sign()
