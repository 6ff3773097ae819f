import pytest
import torch

from tests.contract.cases import (
    N_FEATURES,
    N_ROWS,
    assert_close,
    assert_identical,
    every_attribute_learner,
    every_backend,
    every_sampler,
    outcome,
)


@every_attribute_learner
@every_backend
def test_unpaid_cells_have_no_effect(case, backend):
    x, y = case.stream()
    x, y = x.expand(3, -1, -1), y.expand(3, -1)
    honest, blinded = case.make(backend), case.make(backend)
    columns = honest.learn(x, y, trace=True).columns
    paid = (columns[..., None] == torch.arange(N_FEATURES, device=x.device)).any(2)
    blinded.learn(x.masked_fill(~paid, torch.nan), y)
    assert_identical(outcome(blinded), outcome(honest))
    assert ((columns >= 0).sum((1, 2)) <= honest.attributes_read).all()
    assert honest.weight.count_nonzero() > 0


@every_attribute_learner
def test_every_example_is_charged_in_full(case):
    learner = case.make()
    x, y = case.stream()
    learner.learn(torch.zeros_like(x), y)
    reads = getattr(learner, "k", N_FEATURES)
    assert (learner.attributes_read == N_ROWS * reads).all()


@every_attribute_learner
@every_backend
def test_the_cap_on_reads_holds(case, backend):
    x, y = case.stream()
    caps = [0, 1, 45, 84]
    capped = case.make(backend, seed=7, max_attributes=caps)
    capped.learn(x[:5], y[:5])
    capped.learn(x[5:], y[5:])
    reads = int(capped.k[0]) if hasattr(capped, "k") else N_FEATURES
    assert capped.attributes_read.tolist() == [cap // reads * reads for cap in caps]

    n_paid = 45 // reads
    alone = case.make(backend, seed=7, max_attributes=45)
    alone.learn(x[:n_paid], y[:n_paid])
    assert_close(outcome(capped, [2]), outcome(alone))


@every_sampler
@every_backend
def test_labels_not_asked_for_have_no_effect(case, backend):
    x, y = case.stream()
    honest, misled = case.make(backend), case.make(backend)
    trace = honest.learn(x, y, trace=True)
    misled_trace = misled.learn(x, y.where(trace.queried, case.other_label(y)), trace=True)
    assert_identical(misled_trace, trace)
    assert_identical(outcome(misled), outcome(honest))
    assert_identical(trace.queried.sum(1), honest.labels_queried)
    assert_identical(trace.stored.sum(1), honest.examples_stored)
    assert not (trace.stored & ~trace.queried).any()


@every_sampler
@every_backend
def test_a_decision_does_not_see_its_own_label(case, backend):
    x, y = case.stream(20)
    # Run t gets row t's label flipped, and the last run gets none flipped.
    flipped = torch.eye(21, 20, dtype=torch.bool, device=y.device)
    trace = case.make(backend, seed=[7] * 21).learn(
        x, case.other_label(y).where(flipped, y), trace=True
    )
    steps = torch.arange(20)
    assert_identical(trace.queried[steps, steps], trace.queried[-1])
    assert_close(trace.margin[steps, steps], trace.margin[-1])


@every_sampler
@every_backend
def test_the_cap_on_labels_holds_and_predictions_go_on(case, backend):
    n_rows = 1000 if backend == "cpu" else 30
    learner = case.make(backend, warmup=n_rows, max_labels=[0, 1, 7])
    trace = learner.learn(*case.stream(n_rows), trace=True)
    assert learner.labels_queried.tolist() == trace.queried.sum(1).tolist() == [0, 1, 7]
    assert learner.examples_seen.tolist() == [n_rows] * 3
    assert (trace.margin[2, 7:] != 0).all()


@every_sampler
@every_backend
def test_rows_of_zeros_cost_nothing_unless_every_label_is_taken(case, backend):
    if case.options.get("kernel") == "rbf":
        pytest.skip("under the RBF kernel the origin is a point like any other")
    x, y = case.stream(20)
    x[::2] = 0
    queried = case.make(backend).learn(x, y, trace=True).queried
    assert (queried[:, ::2] == (case.name in ("rls", "sop", "perceptron"))).all()
