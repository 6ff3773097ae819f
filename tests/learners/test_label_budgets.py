import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import torchbudget as tb
from torchbudget.core.description import describe
from torchbudget.registry import learner_classes

STEERABLE = [
    cls
    for cls in learner_classes().values()
    if "rate" in describe(cls).parameters and cls is not tb.RandomSampler
]


def shuffles(n_rows, count):
    generator = torch.Generator().manual_seed(0)
    return torch.stack([torch.randperm(n_rows, generator=generator) for _ in range(count)])


def noisy_stream(n_rows, d):
    generator = torch.Generator().manual_seed(1)
    x = normalize(torch.randn(n_rows, d, generator=generator, dtype=torch.float64))
    return x, (x[:, 0] + 0.05 * torch.randn(n_rows, generator=generator)).sign()


def test_one_percent_of_mnist_labels(three_or_five):
    (x, y), (x_test, y_test) = three_or_five
    learner = tb.SS(784, rate=116 / 11552, max_labels=116, seed=range(30))
    learner.learn(normalize(x), y, order=shuffles(len(y), 30))
    accuracy = (learner(normalize(x_test)).sign() == y_test[:, None]).double().mean(0)
    assert ((learner.labels_queried >= 105) & (learner.labels_queried <= 116)).all()
    assert accuracy.mean() >= 0.93
    assert accuracy.min() >= 0.90


@pytest.mark.parametrize("scale", [0.01, 1.0, 100.0])
@pytest.mark.parametrize("cls", STEERABLE)
def test_a_rate_spends_the_budget_on_other_data_with_no_tuning(cls, scale):
    x, y = noisy_stream(10_000, 12)
    learner = cls(12, rate=0.03, max_labels=300, seed=range(5))
    trace = learner.learn(scale * x, y, order=shuffles(len(y), 5), trace=True)
    assert ((learner.labels_queried >= 270) & (learner.labels_queried <= 300)).all()
    assert (trace.queried[:, :5000].sum(1) < 200).all()


@pytest.mark.parametrize("warmup", [0, 10])
def test_a_run_sees_both_classes_or_is_marked_as_stalled(warmup):
    u = torch.linspace(-0.3, 0.3, 2000, dtype=torch.float64)
    x, order = normalize(torch.stack([torch.ones_like(u), u], 1)), shuffles(2000, 30)
    learner = tb.SS(2, threshold=1e-6, warmup=warmup, seed=range(30))
    asked = learner.learn(x, u.sign(), order=order, trace=True).queried
    classes = [len(u[rows[mask]].sign().unique()) for rows, mask in zip(order, asked, strict=True)]
    assert learner.status == ["ok" if count == 2 else "stalled" for count in classes]
    assert ("stalled" in learner.status) == (warmup == 0)


def test_taught_rows_are_free_and_end_a_stall():
    x, y = noisy_stream(200, 4)
    learner = tb.SSMD(4, threshold=0, warmup=0, max_labels=0)
    learner.teach(x[:20], y[:20])
    ridge = torch.linalg.solve(x[:20].T @ x[:20] + torch.eye(4), x[:20].T @ y[:20])
    assert learner.examples_seen.item() == learner.online_mistakes.item() == 0
    learner.learn(x, y)
    torch.testing.assert_close(learner.weight[0], ridge)
    assert (learner.labels_queried.item(), learner.status) == (0, ["ok"])


def test_a_label_of_three_classes_is_counted_once():
    x, _ = noisy_stream(100, 5)
    y, calls = x[:, :3].argmax(1), []
    one_by_one, at_once = (tb.OneVsRest(tb.SS(5, threshold=0.1), 3) for _ in range(2))
    for row in range(100):
        request = one_by_one.ask(x[row])
        if request.wants_label:
            calls.append(row)
            one_by_one.tell(request.ticket, y[row])
    at_once.learn(x, y)
    assert one_by_one.labels_queried.item() == at_once.labels_queried.item() == len(set(calls))
    assert 10 < len(calls) < 100


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("form", "n_rows"), [("primal", 2000), ("dual", 150)])
def test_unscaled_float32_columns_do_not_cost_definiteness(form, n_rows, backend):
    random = np.random.default_rng(0)
    noise = random.normal(size=(n_rows, 2))
    x = np.column_stack([1e4 + noise, np.ones(n_rows)]).astype(np.float32)
    y = np.sign(noise[:, 0] - noise[:, 1])
    learner = tb.RLS(3, dtype=torch.float32, form=form, backend=backend)
    learner.learn(x, y)
    exact = x.astype(np.float64)
    ridge = np.linalg.lstsq(np.vstack([exact, np.eye(3)]), np.r_[y, np.zeros(3)])[0]
    assert learner.status == ["ok"]
    np.testing.assert_allclose(learner(exact)[:, 0].numpy(), exact @ ridge, atol=1e-3)
