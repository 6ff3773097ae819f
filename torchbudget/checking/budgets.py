"""Promises 1 and 6: what is not paid for has no effect, and caps and rates hold."""

import warnings

import torch

from torchbudget.checking.subject import Subject, assert_close, assert_identical, expect, outcome
from torchbudget.engines.sampler import MOST_AHEAD


def unpaid_cells_have_no_effect(subject: Subject) -> None:
    x, y = subject.stream()
    x, y = x.expand(3, -1, -1), y.expand(3, -1)
    honest, blinded = subject.make(), subject.make()
    columns = honest.learn(x, y, trace=True).columns
    paid = (columns[..., None] == torch.arange(subject.n_features, device=x.device)).any(2)
    blinded.learn(x.masked_fill(~paid, torch.nan), y)
    assert_identical(outcome(blinded), outcome(honest))
    expect(((columns >= 0).sum((1, 2)) <= honest.attributes_read).all(), "reads went uncharged.")


def the_cap_on_reads_holds(subject: Subject) -> None:
    (x, y), caps = subject.stream(), [0, 1, 45, 84]
    capped = subject.make(seed=7, max_attributes=caps)
    capped.learn(x[:5], y[:5])
    capped.learn(x[5:], y[5:])
    free = subject.make(seed=7, max_attributes=None)
    free.learn(x[:1], y[:1])
    reads = int(free.attributes_read)
    expected = [min(cap // reads, len(y)) * reads for cap in caps]
    found = capped.attributes_read.tolist()
    expect(found == expected or capped.status != ["ok"] * 4, f"under {caps}, it read {found}.")
    alone = subject.make(seed=7, max_attributes=45)
    alone.learn(x[: 45 // reads], y[: 45 // reads])
    assert_close(outcome(capped, [2]), outcome(alone))


def labels_not_asked_for_have_no_effect(subject: Subject) -> None:
    x, y = subject.stream()
    honest, misled = subject.make(), subject.make()
    trace = honest.learn(x, y, trace=True)
    misled_trace = misled.learn(x, y.where(trace.queried, subject.other_label(y)), trace=True)
    assert_identical(misled_trace, trace)
    assert_identical(outcome(misled), outcome(honest))
    assert_identical(trace.queried.sum(1), honest.labels_queried)
    assert_identical(trace.stored.sum(1), honest.examples_stored)
    expect(not (trace.stored & ~trace.queried).any(), "a row was stored with no label.")


def a_decision_does_not_see_its_own_label(subject: Subject) -> None:
    x, y = subject.stream(20)
    # Run t gets row t's label flipped, and the last run gets none flipped.
    flipped = torch.eye(21, 20, dtype=torch.bool, device=y.device)
    labels = subject.other_label(y).where(flipped, y)
    trace, steps = subject.make(seed=[7] * 21).learn(x, labels, trace=True), torch.arange(20)
    assert_identical(trace.queried[steps, steps], trace.queried[-1])
    assert_close(trace.margin[steps, steps], trace.margin[-1])


def the_cap_on_labels_holds_and_predictions_go_on(subject: Subject) -> None:
    n_rows = 30 if subject.options.get("backend") in ("reference", "triton") else 1000
    learner = subject.make(warmup=n_rows, max_labels=[0, 1, 7])
    trace = learner.learn(*subject.stream(n_rows), trace=True)
    for counts in (learner.labels_queried.tolist(), trace.queried.sum(1).tolist()):
        expect(counts == [0, 1, 7], f"under caps of 0, 1 and 7, it took {counts} labels.")
    goes_on = (learner.examples_seen == n_rows).all() and (trace.margin[2, 7:] != 0).all()
    expect(goes_on, "it stopped predicting at the cap.")


def a_rate_holds_on_rows_that_resemble_no_other(subject: Subject) -> None:
    n_rows, rate, warmup = 60, 0.1, 2
    x, y = 100 * torch.eye(n_rows), subject.stream(n_rows)[1]
    options = {"n_features": n_rows, "seed": 7, "rate": rate, "warmup": warmup}
    told, waiting = subject.make(**options), subject.make(**options)
    if not told.is_steered:
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*wants nearly every label")
        prompt = told.learn(x, y, trace=True).queried[0].cpu()
        never = torch.tensor([waiting.ask(row).wants_label for row in x])
    bound = rate * torch.arange(1, n_rows + 1).double() + warmup + MOST_AHEAD
    for asked in (prompt, never):
        expect((asked.cumsum(0) <= bound).all(), f"it took {asked.sum()} of {n_rows} labels.")
