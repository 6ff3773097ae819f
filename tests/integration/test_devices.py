"""Where a stream learner lives, and how long it holds Ctrl-C back, on a simulated card."""

import time
from functools import partial

import pytest
import torch

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda
from tests.contract.own_learners import UniformSGD


@pytest.mark.parametrize(
    "make",
    [tb.SS, tb.AER, tb.Ridge, tb.Baseline, partial(tb.AdaptiveMoments, bend=True), UniformSGD],
)
def test_a_learner_follows_its_first_rows_unless_it_was_placed(make, stream, tmp_path):
    x, y = stream[0].mul(4).exp().div(9), stream[1] > 0
    on_host = make(6)
    on_host.learn(x, y)
    with simulated_cuda():
        free, placed = make(6).double(), make(6).cpu()
        for learner in (free, placed):
            learner.learn(x.cuda(), y)
        assert (free.device.type, placed.device.type) == ("cuda", "cpu")
        tb.save(free, tmp_path / "state")
        loaded = tb.load(tmp_path / "state", using=[UniformSGD], device="cuda")
        assert loaded.predict(x).is_cuda
        torch.testing.assert_close(loaded.predict_proba(x).cpu(), on_host.predict_proba(x))
        assert not any(buffer.is_cuda for buffer in free.cpu().buffers())


def test_plain_torch_on_a_card_is_cut_into_short_pieces():
    with simulated_cuda():
        kernel, plain = tb.SS(16, device="cuda"), tb.DriftSampler(16, device="cuda")
        assert kernel.step_seconds() < 1e-5
        assert 1e-3 < plain.step_seconds() < 1e-2


@pytest.mark.filterwarnings("ignore:Slow")
def test_a_users_slow_rule_is_cut_by_the_clock_to_the_same_result(stream, monkeypatch):
    class Slow(tb.RuleSampler):
        @staticmethod
        def asks(margin):
            return bool(abs(margin) < 0.5)

    whole, cut, seen = Slow(6), Slow(6), []
    whole.learn(*stream)

    def a_third_of_a_second_a_step():
        seen.append(int(cut.examples_seen))
        return seen[-1] / 3

    monkeypatch.setattr(time, "monotonic", a_third_of_a_second_a_step)
    cut.learn(*stream)
    assert torch.tensor(seen).diff().max() <= 4
    torch.testing.assert_close(cut.state_dict(), whole.state_dict(), rtol=0, atol=0)
