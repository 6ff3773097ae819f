import pytest
import torch

from tests.contract.cases import (
    BACKENDS,
    N_ROWS,
    assert_close,
    every_backend,
    every_learner,
    outcome,
)
from torchbudget.core.description import describe


def trained(case, backend=BACKENDS[-1], **options):
    learner = case.make(backend, **options)
    learner.learn(*case.stream())
    return learner


@every_learner
@pytest.mark.skipif("cpu" not in BACKENDS, reason="the other backends would be slow")
def test_a_seed_gives_the_same_run_among_a_thousand(case):
    alone = outcome(trained(case, "cpu", seed=7))
    assert_close(outcome(trained(case, "cpu", seed=range(1000)), [7]), alone)


@every_learner
@every_backend
def test_runs_with_unlike_settings_share_a_batch(case, backend):
    axes = {"k": [2, 6, 4], "radius": [0.3, 1.0, 5.0], "threshold": [0.01, 3.0, 0.2]}
    axes |= {"reg": [0.1, 1.0, 4.0], "warmup": [0, 5, 2], "kappa": [0.2, 0.6, 0.4]}
    axes = {key: values for key, values in axes.items() if key in describe(case.cls).parameters}
    axes["seed"] = [5, 2**63 - 1, 2**32]
    together = trained(case, backend, **axes)
    for run in range(3):
        alone = trained(case, backend, **{key: values[run] for key, values in axes.items()})
        assert_close(outcome(together, [run]), outcome(alone))


@every_learner
def test_threads_change_nothing(case):
    one = trained(case, seed=range(40))
    torch.set_num_threads(3)
    try:
        three = trained(case, seed=range(40))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
    assert_close(outcome(three), outcome(one))


@every_learner
@every_backend
def test_each_run_follows_its_stream(case, backend):
    x, y = case.stream()
    order = torch.randint(-1, N_ROWS, (2, 30), generator=torch.Generator().manual_seed(1))
    order[0, :4] = order[1, -3:] = -1
    stream, seeds = [1, 0, 1], [3, 7, 9]
    together = case.make(backend, seed=seeds)
    together.learn(x, y, order=order, stream=stream)
    for run, rows in enumerate(order[stream]):
        alone = case.make(backend, seed=seeds[run])
        alone.learn(x[rows[rows >= 0]], y[rows[rows >= 0]])
        assert_close(outcome(together, [run]), outcome(alone))


@every_learner
@every_backend
def test_streams_may_have_data_sets_of_their_own(case, backend):
    sets = [case.stream(25, seed) for seed in range(2)]
    together = case.make(backend, seed=7 * torch.ones(3, dtype=torch.int64))
    together.learn(*map(torch.stack, zip(*sets, strict=True)), stream=[1, 1, 0])
    for run, data in ((1, sets[1]), (2, sets[0])):
        alone = case.make(backend, seed=7)
        alone.learn(*data)
        assert_close(outcome(together, [run]), outcome(alone))


@every_learner
@every_backend
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_narrow_input_is_learnt_as_its_exact_value(case, backend, dtype):
    x, y = case.stream(20)
    narrow, wide = case.make(backend), case.make(backend)
    narrow.learn(x.to(dtype), y.to(dtype))
    wide.learn(x.to(dtype).double(), y)
    assert_close(outcome(narrow), outcome(wide))
