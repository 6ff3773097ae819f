from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx  # noqa: PT013

import torchbudget as tb
from torchbudget.data.split import stream_order
from torchbudget.sweep import SweepError, load_run, read_sweep

POOL = {"name": "pool-sampler", "strategy": ["auto", "random"], "max_labels": 25}


@pytest.mark.parametrize(("classes", "validation"), [([3, 5], 0), ([1, 4, 7], 0.25)])
def test_each_point_is_what_a_lone_pool_gives(sweep, classes, validation):
    keys = {"source": "digits", "classes": classes}
    spec = {"seeds": 2, "curve": [7, 20], "validation": validation, "data": keys}
    sweep(spec | {"metrics": ["auc"], "learners": [POOL]})
    curves, data = read_sweep("out").curves, tb.data.load(**keys)
    assert curves["step"].tolist() == curves["labels_queried"].tolist() == [10, 20, 25] * 4
    assert (curves["test_auc"][2::3] > 0.8).all()
    y, y_test = (part.clamp_min(0).long() for part in (data.y, data.y_test))
    for row in curves.itertuples():
        n_held = round(validation * len(y))
        rows = np.sort(stream_order(len(y), row.seed)[: len(y) - n_held])
        pool = tb.PoolSampler(data.x[rows], len(classes), strategy=row.strategy, seed=row.seed)
        pool.learn(y[rows], row.step)
        wrong = pool(data.x_test)[:, 0].argmax(1) != y_test
        assert (row.test_error, row.examples_seen) == (approx(wrong.double().mean()), len(rows))
    assert torch.equal(load_run("out", -1).labels.isnan(), pool.labels.isnan())


def test_a_pool_resumes_and_regresses_on_a_table(sweep, interrupt, table):
    data = {"source": "file", "path": table(), "target": "a", "drop": ["label"]}
    spec = {"seeds": 2, "curve": 2, "data": data, "learners": [POOL | {"batch": 5}]}
    interrupt(3, spec)
    pd.testing.assert_frame_equal(results := sweep(spec), sweep(spec, "unbroken"))
    assert results["test_mse"].notna().all()
    with pytest.raises(SweepError, match=r"learners\[0\].batch = 0: must be"):
        sweep(spec | {"learners": [POOL | {"batch": 0}]})


@pytest.mark.parametrize("kind", ["classes", "two classes", "a quantity", "sparse"])
def test_its_model_predicts_raw_rows_nearly_as_the_run_did(sweep, kind):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    targets = {"classes": x.argmax(1), "a quantity": x[:, 0] ** 2 + 5}
    y = targets.get(kind, (x[:, 0] > 0).astype(int))
    for name, rows in ("train", slice(150)), ("test", slice(150, None)):
        if kind == "sparse":
            terms = (f"{t} {1 + t}:1 {random.integers(3, 3000)}:2 3000:1" for t in y[rows])
            Path(name).write_text("\n".join(terms))
        else:
            pd.DataFrame(x[rows], columns=list("abc")).assign(y=y[rows]).to_csv(name, index=False)
    data = {"source": "file", "path": "train", "test_path": "test"}
    data |= {"format": "libsvm"} if kind == "sparse" else {"target": "y"}
    learner = {"name": "pool-sampler", "max_labels": 20}
    [run] = sweep({"data": data, "keep_weights": True, "learners": [learner]}).itertuples()
    tb.load_model("out").save("model.safetensors")
    found = tb.load_model("model.safetensors").predict("test")
    if kind == "a quantity":
        assert np.square(found - y[150:]).mean() == approx(run.test_mse, rel=0.03)
    else:
        assert (found != y[150:]).mean() == approx(run.test_error, abs=0.041)
        assert run.test_error < 0.3


def tiny_network(n_features, n_classes):
    layers = torch.nn.Linear(n_features, 8), torch.nn.Dropout(), torch.nn.Linear(8, n_classes)
    return torch.nn.Sequential(*layers)


class Doubtful(tb.PoolStrategy):
    defaults = {"noise": 0.0}

    @staticmethod
    def scores(probabilities, uniform, noise):
        return noise * uniform - probabilities.amax(1)


def test_strategies_and_models_are_axes_whose_runs_resume_as_lone_pools(sweep, interrupt):
    keys = {"source": "digits", "classes": [1, 4, 7]}
    learner = {"name": "pool-sampler", "max_labels": 25, "noise": [0.1, 1], "epochs": 3}
    learner |= {"strategy": [Doubtful, "random"], "model": ["logistic", tiny_network]}
    spec = {"seeds": 3, "curve": 3, "validation": 0, "data": keys, "learners": [learner]}
    interrupt(2, spec)
    results, data = sweep(spec), tb.data.load(**keys)
    assert len(results) == 3 * 3 * 2
    assert read_sweep("out").curves["step"].tolist() == [10, 20, 25] * 18
    for row in results[results["seed"] == 2].itertuples():
        own = {"strategy": Doubtful, "noise": row.noise} if row.strategy != "random" else {}
        own |= {"model": tiny_network, "epochs": 3} if row.model != "logistic" else {}
        own = {"strategy": "random", "model": "logistic", "seed": 2} | own
        pool = tb.PoolSampler(data.x, 3, **own)
        pool.learn(data.y, 25)
        wrong = pool.predict(data.x_test)[:, 0] != data.y_test
        assert row.test_error == approx(wrong.double().mean())


def test_a_subclass_with_its_own_ask_gives_its_own_numbers(sweep):
    class InOrder(tb.PoolSampler):
        def ask(self, n):
            return (int(self.examples_seen[0]) + torch.arange(n)).expand(self.n_runs, n)

    keys = {"source": "digits", "classes": [1, 4, 7]}
    learner = {"name": InOrder, "model": "logistic", "max_labels": 15}
    [run], data = sweep({"data": keys, "learners": [learner]}).itertuples(), tb.data.load(**keys)
    pool = tb.PoolSampler(data.x, 3, model="logistic")
    pool.tell(range(15), data.y[:15])
    assert run.labels_queried == 15
    assert run.test_error == approx(
        (pool.predict(data.x_test)[:, 0] != data.y_test).double().mean()
    )
