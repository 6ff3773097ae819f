"""Ordinary use that once gave a wrong answer with no error. Each test holds a kind of fault."""

import copy
import multiprocessing
import signal
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.nn.functional import normalize

import torchbudget as tb
from torchbudget.checking.subject import assert_close, assert_identical, outcome
from torchbudget.core.description import describe
from torchbudget.core.guard import Uninterrupted, interruptible
from torchbudget.engines import host
from torchbudget.registry import learner_classes
from torchbudget.sklearn import AttributeBudgetRegressor, SelectiveSamplingClassifier


def stream(n_rows, d=8):
    x = torch.randn(n_rows, d, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return normalize(x), (x[:, 0] + x[:, 1]).sign()


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (lambda: torch.eye(2000), {"form": "dual"}),
        (lambda: sparse.kron(sparse.eye(2000), [[1, 2]], format="csr"), {}),
        (lambda: (255 * stream(2000, 50)[0].abs()).round() * 4, {"kernel": "rbf"}),
    ],
)
def test_a_rate_holds_and_warns_where_no_row_resembles_another(x, options):
    learner = tb.SS((x := x()).shape[1], rate=0.05, **options)
    with pytest.warns(UserWarning, match="no row resembles another"):
        learner.learn(x, stream(2000)[1])
    assert 120 <= learner.labels_queried <= 130


def test_a_rate_holds_for_a_rule_that_ignores_the_level():
    greedy = type("Greedy", (tb.RuleSampler,), {"asks": staticmethod(lambda: True)})
    asked = greedy(8, rate=0.05, warmup=5).learn(*stream(1000), trace=True).queried[0].cumsum(0)
    assert asked[[24, 99, 999]].tolist() == [25, 30, 75]


@pytest.mark.parametrize("cls", [tb.SS, tb.DGS, tb.PAA])
def test_late_answers_leave_the_budget_spread_and_well_spent(cls):
    (x, y), learner, asked = stream(4000), cls(8, rate=0.05), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for t, row in enumerate(x.numpy()):
            asked.append(learner.ask(row).wants_label)
            if t >= 500 and asked[t - 500]:
                learner.tell(t - 500, y[t - 500])
    asked, distance = torch.tensor(asked), (x[:, 0] + x[:, 1]).abs()
    assert all(18 <= count <= 34 for count in asked.view(8, 500).sum(1))
    assert distance[1000:][asked[1000:]].mean() < 0.7 * distance.mean()


def test_a_learner_sent_to_a_worker_goes_on_as_if_it_had_not_been():
    (x, y), sent, kept = stream(60), tb.SS(8), tb.SS(8)
    for learner in sent, kept:
        learner.learn(x[:20], y[:20])
        learner.ask(x[20])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(tb.SS.learn, (sent, x.numpy(), y.numpy()))
    for learner in sent, kept:
        learner.ask(x[21])
        learner.learn(x[22:], y[22:])
    assert_identical(sent.state_dict(), kept.state_dict())


def test_a_shallow_copy_shares_no_buffer():
    (x, y), learner = stream(400), tb.RLS(8, form="dual")
    learner.tell(learner.ask(x[0]).ticket, y[0])
    copy.copy(learner).learn(x, y)
    assert learner.examples_stored == 1


def test_two_threads_cannot_pass_a_cap():
    learner, (x, y) = tb.RandomSampler(8, rate=0.5, max_labels=300), stream(50_000)
    threads = [threading.Thread(target=learner.learn, args=(x, y)) for _ in range(2)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert (learner.labels_queried, learner.examples_seen) == (300, 100_000)


def test_a_signal_waits_for_a_whole_state_and_no_longer():
    events = []
    before = signal.signal(signal.SIGALRM, handler := lambda *_: events.append("handled"))
    with Uninterrupted():
        signal.raise_signal(signal.SIGALRM)
        events.append("whole")
        with interruptible():
            events.append("compiling")
        signal.raise_signal(signal.SIGALRM)
        events.append("whole")
    assert signal.signal(signal.SIGALRM, before) is handler
    assert events == ["whole", "handled", "compiling", "whole", "handled"]


@pytest.mark.parametrize("name", ["aer", "ss", "ridge", "baseline", "adaptive-moments"])
def test_pieces_of_a_call_join_up_and_a_fault_holds_across_them(name, capsys):
    (x, y), cls = stream(50), learner_classes()[name]
    whole, cut, stopped = (cls(8, dtype=torch.float64) for _ in range(3))
    cut._piece_steps = stopped._piece_steps = lambda _: 7
    assert_close(cut.learn(x, y, trace=True, progress=True), whole.learn(x, y, trace=True))
    assert "50/50" in capsys.readouterr().err
    x[10] = torch.nan
    with pytest.raises(ValueError, match="row 10"):
        stopped.learn(x, y)
    assert stopped.examples_seen == 10


@pytest.mark.parametrize("options", [{"form": "dual"}, {"kernel": "rbf"}])
def test_a_piece_ends_before_stored_rows_make_its_steps_far_dearer(options):
    learner, sizes = tb.RLS(8, **options), []
    plan = learner._piece_steps

    def noting(block):
        sizes.append(plan(block))
        return sizes[-1]

    learner._piece_steps = noting
    learner.learn(*stream(700))
    assert sizes == [128, 192, 288, 432]


@pytest.mark.parametrize(
    ("saved", "loading", "cause"),
    [
        (lambda: tb.SS(8), lambda: tb.DGS(8), "of SS, but the learner is DGS"),
        (lambda: tb.AERR(8), lambda: tb.AELR(8), "of AERR, but the learner is AELR"),
        (lambda: tb.Ridge(8, fit_intercept=False), lambda: tb.Ridge(8), "fit_intercept = False"),
        (lambda: tb.Ridge(7), lambda: tb.Ridge(8), "n_features = 7"),
        (lambda: tb.SS(8, form="dual"), lambda: tb.SS(8, kernel="rbf"), "kernel = 'linear'"),
        (lambda: tb.SSNL(8), lambda: tb.SSNL(8, mistakes_only=True), "mistakes_only"),
        (lambda: tb.OneVsRest(tb.SS(8), 3), lambda: tb.SS(8), "Missing"),
        (lambda: tb.SS(8), lambda: tb.OneVsRest(tb.SS(8), 3), "Unexpected"),
    ],
)
def test_another_learners_state_is_refused_by_its_difference(saved, loading, cause):
    learner, (x, y) = loading(), stream(20)
    learner.learn(x, (y > 0).long() if isinstance(learner, tb.OneVsRest) else y)
    before = learner.state_dict()
    with pytest.raises(RuntimeError, match=cause):
        learner.load_state_dict(saved().state_dict())
    assert_identical(learner.state_dict(), before)


@pytest.mark.parametrize("cls", learner_classes().values())
def test_a_state_names_every_shared_option(cls):
    shared = {name for name, about in describe(cls).parameters.items() if not about.per_run}
    assert shared <= cls(8)._options.keys()


@pytest.mark.parametrize(
    ("key", "value"), [("examples_stored", 10**6), ("stored_columns", 8), ("reg", -1)]
)
def test_a_state_that_would_lead_a_kernel_astray_is_refused(key, value):
    learner = tb.SS(8, form="dual")
    learner.learn(*stream(20))
    state = learner.state_dict()
    state[key].fill_(value)
    with pytest.raises(ValueError, match=key):
        learner.load_state_dict(state)
    with pytest.raises(ValueError, match="weights"):
        learner.weights = torch.zeros(3)


@pytest.mark.parametrize("how", ["dense", "sparse", "row by row"])
def test_the_rbf_kernel_ignores_a_large_offset(how):
    x, y = stream(300, 3)
    x = (x * 2**10).round() / 2**10  # so that adding the offset is exact
    far, results = x + torch.tensor([1.7e9, 0, 0], dtype=torch.float64), []
    for rows in (x, far):
        learner = tb.SS(3, kernel="rbf", threshold=0.1)
        if how != "row by row":
            learner.learn(rows if how == "dense" else rows.to_sparse_csr(), y)
        for row, label in zip(rows, y, strict=True) if how == "row by row" else ():
            if (request := learner.ask(row)).wants_label:
                learner.tell(request.ticket, label)
        loaded = tb.SS(3, kernel="rbf")
        loaded.load_state_dict(learner.state_dict())
        results.append((loaded(rows), learner.labels_queried))
    assert_close(*results)


def test_a_budget_set_between_partial_fits_holds():
    x, y = (part.numpy() for part in stream(300))
    classifier = SelectiveSamplingClassifier("rls", max_labels=10).partial_fit(x, y)
    assert classifier.set_params(max_labels=40).partial_fit(x, y).labels_queried_ == 40
    regressor = AttributeBudgetRegressor(max_attributes=40).partial_fit(x, y)
    with pytest.warns(UserWarning, match="cannot change k"):
        regressor.set_params(max_attributes=80, k=2).partial_fit(x, y)
    assert regressor.attributes_read_ == 80


def test_a_label_for_a_diverged_run_is_not_lost():
    (x, y), learner = stream(3), tb.SS(8)
    ticket = learner.ask(x[0]).ticket
    learner.learn(x * 1e200, y)
    with pytest.raises(ValueError, match="diverged"):
        learner.tell(ticket, 1)
    assert learner.pending == [ticket]


def test_online_scores_of_no_predictions_are_nan():
    learner = tb.SS(8)
    learner.tell(learner.ask(stream(1)[0][0]).ticket, 1)
    assert (
        torch.cat([learner.online_f1, learner.online_precision, learner.online_recall])
        .isnan()
        .all()
    )


def test_grids_take_tensors_and_shared_options():
    values = torch.logspace(-1, 1, 3, dtype=torch.float64)
    for axis in (values, list(values)):
        assert tb.SS(8, **tb.grid(threshold=axis)).threshold.tolist() == values.tolist()
    assert tb.SS(8, **tb.grid(kernel="rbf", gamma=[1, 2], backend="cpu")).gamma.tolist() == [1, 2]
    assert tb.Ridge(8, **tb.grid(fit_intercept=False, reg=[1, 2])).n_runs == 2
    with pytest.raises(ValueError, match=r"^kernel = .*all runs share"):
        tb.SS(8, **tb.grid(kernel=["rbf", "linear"]))


def test_masked_cells_are_nan_and_complex_numbers_are_refused():
    x, y = (part.numpy() for part in stream(5))
    masked = np.ma.masked_array(x, np.arange(40).reshape(5, 8) == 19)
    with pytest.raises(ValueError, match="row 2, column 3"):
        tb.Ridge(8).learn(masked, y)
    with pytest.raises(ValueError, match="column 3"):
        tb.SS(8).ask(masked[2])
    with pytest.raises(ValueError, match="not finite"):
        tb.Ridge(8).tell(masked[2], 1.0)
    for complex_x in (x * 1j, torch.tensor(x * 1j), sparse.csr_array(x * 1j)):
        with pytest.raises(ValueError, match="real numbers"):
            tb.SS(8)(complex_x)


@pytest.fixture
def frame():
    x, y = (part.numpy() for part in stream(60, 3))
    whole = pd.array((x[:, 2] * 9).astype(int), "Int64")
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1] > 0, "c": whole}), pd.Series(y, dtype="Int64")


@pytest.mark.parametrize("cls", [tb.Ridge, tb.SS])
def test_frames_are_matched_by_name_also_after_a_load(cls, frame):
    (table, y), named, plain, loaded = frame, cls(3), cls(3), cls(3)
    named.learn(table[:30], y[:30])
    loaded.load_state_dict(named.state_dict())
    loaded.learn(table[["c", "a", "b"]][30:], y[30:])
    plain.learn(table.to_numpy(float), y.to_numpy(float))
    assert_close(outcome(loaded), outcome(plain))
    assert_close(loaded(table[["b", "c", "a"]]), plain(table))
    if cls is tb.SS:
        assert loaded.ask(table[["c", "b", "a"]].iloc[0]) == plain.ask(table.to_numpy(float)[0])
    with pytest.raises(ValueError, match=r"lacks \['b'\] and has \['B'\]"):
        loaded(table.rename(columns={"b": "B"}))
    with pytest.raises(ValueError, match="column 'a'"):
        loaded(table.assign(a="text"))
    table.loc[4, "c"] = pd.NA
    with pytest.raises(ValueError, match="row 4, column 2"):
        loaded.learn(table, y)


@pytest.mark.parametrize("cls", [AttributeBudgetRegressor, SelectiveSamplingClassifier])
def test_estimators_take_frames_and_check_their_names(cls, frame):
    table, y = frame
    fitted, plain = cls().fit(table, y), cls().fit(table.to_numpy(float), y.to_numpy(float))
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(fitted.predict(table), plain.predict(table.to_numpy(float)))
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(table[["c", "b", "a"]])


def test_estimators_take_a_users_learner_by_class_or_name():
    from tests.contract.own_learners import UniformSGD

    x, y = (part.numpy() for part in stream(300))
    assert AttributeBudgetRegressor(UniformSGD, eta=0.2).fit(x, y).score(x, y) > 0.4
    classifier = SelectiveSamplingClassifier("tests.contract.own_learners:Band", width=1, rate=0.2)
    assert classifier.fit(x, y).score(x, y) > 0.9


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.setattr("numba.core.config.CACHE_LOCATOR_CLASSES", "", raising=False)
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert host.kernel(lambda value: value + 1)(1) == 2
