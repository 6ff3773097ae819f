import pytest
import torch

import torchbudget as tb
from torchbudget.sweep.running.scores import holdout_scores, over_its_floor
from torchbudget.sweep.running.streams import Holdout
from torchbudget.sweep.spec.provenance import Metric


def test_rows_over_their_floor_score_as_plain_float64_does():
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(n, 130, generator=generator) for n in (70, 9))
    x, y, bias = (x - 1).relu() - x[0], x[:, 0].sign(), weight[:, 0].double()
    x[3] = x.amin(0)  # a row with no cell above the floor
    lean = over_its_floor(Holdout(slice(0, 9), x, y), 1000)
    assert lean.x.layout == torch.sparse_csr
    linear, metrics = (weight.double(), bias), [Metric("mae", False)]
    found = holdout_scores(tb.AER(130, seed=range(9)), linear, torch.arange(9), lean, metrics)
    margins = weight.double() @ x.double().T + bias[:, None]
    losses = [(margins - y).square(), (margins.sign() != y).double(), (margins - y).abs()]
    assert found == pytest.approx(torch.stack(losses).mean(2).numpy(), 1e-5)
    assert over_its_floor(Holdout(slice(0, 9), weight, y), 1000).floor is None
