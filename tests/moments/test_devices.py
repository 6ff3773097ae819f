"""What running on a GPU needs, as far as a CPU can show it."""

import pytest
import torch

import torchbudget as tb

PRICED = {"prices": torch.arange(1, 131) / 10, "budget": 20, "max_cost": 9000, "n_tracked": 8}
CASES = [
    (tb.AdaptiveMoments, 5, {}),
    (tb.AdaptiveMoments, 130, PRICED),
    (tb.Baseline, 5, {}),
    (tb.Lasso, 5, {}),
    (tb.Ridge, 5, {}),
    (tb.Ridge, 130, {}),
]


def use_in_every_way(cls, settings, x, order):
    learner = cls(x.shape[1], seed=[1, 2], backend="reference", device="cpu", **settings)
    y = x[:, 0] - x[:, 1]
    learner.learn(x, y, order=order, trace=True)
    with pytest.raises(ValueError, match="not finite"):
        learner.learn(x * torch.nan, y)
    one = learner.select(1)
    for row in range(20):
        one.tell(x[row, one.ask()], y[row])
    return learner(x), *(cls(one, x, 3, device="cpu")(x) for cls in (tb.BestSubset, tb.EarlyExit))


@pytest.mark.parametrize(("cls", "d", "settings"), CASES)
def test_every_tensor_is_made_on_the_learner_s_device(cls, d, settings, monkeypatch):
    x = torch.randn(40, d, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    order = torch.stack([torch.arange(40), torch.arange(40) - 1])
    expected = use_in_every_way(cls, settings, x, order)
    # A tensor made without a device now lands on another one. Rows stay tensors, as on a GPU.
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with torch.device("meta"):
        found = use_in_every_way(cls, settings, x, order)
    torch.testing.assert_close(found, expected)
