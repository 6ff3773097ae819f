"""Log and linear axes, and random search."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

from torchbudget.sweep import SweepError
from torchbudget.sweep.spec.grid import expand
from torchbudget.sweep.spec.parsing import read_spec

DATA = {"source": "tsybakov", "n_features": 16, "n_examples": 90}
SEARCH = {"name": "aer", "k": [2, 4], "lam": {"log": [0.1, 1000]}, "radius": {"linear": [1, 9]}}


def settings(**learner):
    table = expand(read_spec({"data": DATA, "learners": [learner]}))[0].settings
    return pd.DataFrame([table.row(index) for index in range(len(table))])


@pytest.mark.parametrize(
    ("name", "key", "given", "expected"),
    [
        ("aer", "lam", {"log": [0.01, 100], "n": 5}, [0.01, 0.1, 1, 10, 100]),
        ("aer", "lam", {"linear": [0.5, 0.1], "n": 5}, [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("ss", "warmup", {"linear": [0, 10], "n": 4}, [0, 3, 7, 10]),
        ("ss", "max_labels", {"log": [1, 4], "n": 9}, [1, 2, 3, 4]),
        ("aer", "k", {"log": [2, 16], "n": 6}, [2, 4, 6, 10, 16]),
        ("adaptive-moments", "n_tracked", {"log": [4, 10], "n": 3}, [4, 6, 10]),
        ("aer", "lam", torch.logspace(0, 2, 3), [1, 10, 100]),
        ("aer", "k", [*torch.tensor([2, 4])], [2, 4]),
    ],
)
def test_an_axis_has_the_values_that_its_key_takes(name, key, given, expected):
    assert settings(name=name, **{key: given})[key].tolist() == expected


def test_data_keys_take_ranges_too():
    def rows(n: int, noise):
        return torch.eye(n), torch.arange(n) * noise

    spread = {"log": [2, 20], "n": 3}
    data = [DATA | {"n_examples": spread}, {"source": rows, "n": spread, "noise": spread}]
    grid, _ = expand(read_spec({"data": data, "learners": [{"name": "ridge"}]}))
    columns = pd.DataFrame(task.columns for task in grid.tasks)
    assert set(columns["n_examples"].dropna()) == set(columns["n"].dropna()) == {2, 6, 20}
    assert sorted(set(columns["noise"].dropna())) == pytest.approx([2, 40**0.5, 20])


def test_draws_are_uniform_on_their_scale_and_independent():
    whole = {"max_attributes": {"linear": [1, 4]}}
    drawn = settings(**SEARCH | whole | {"k": 2, "samples": 4000})
    assert len(drawn) == 4000
    for values in ((np.log10(drawn["lam"]) + 1) / 4, (drawn["radius"] - 1) / 8):
        assert scipy.stats.kstest(values, "uniform").pvalue > 0.01
    assert abs(drawn["radius"].corr(np.log(drawn["lam"]))) < 0.05
    counts = drawn["max_attributes"].value_counts()
    assert sorted(counts.index) == [1, 2, 3, 4]
    assert scipy.stats.chisquare(counts).pvalue > 0.01


def test_the_draws_stay_the_same_in_every_release():
    assert settings(**SEARCH, samples=1).loc[0, ["lam", "radius"]].tolist() == [
        634.626210687,
        4.85095621958,
    ]


def test_more_samples_or_a_finer_axis_compute_only_the_new_runs(sweep, work_done):
    def spec(samples, n):
        grid = {"name": "ss", "reg": {"log": [0.1, 1000], "n": n}}
        return {"curve": 1, "data": DATA, "learners": [SEARCH | {"samples": samples}, grid]}

    first, second = sweep(spec(5, 4)), sweep(spec(8, 7))
    assert work_done() == [2 * 5 + 4, 2 * 3 + 3]
    assert len(first.merge(second)) == len(first)
    assert second.groupby("k")["lam"].apply(tuple).nunique() == 1


def test_search_works_with_halving_and_shards(sweep, files):
    spec = {"seeds": 2, "validation": 0.5, "halving": {}, "data": DATA}
    spec["learners"] = [SEARCH | {"samples": 9}]
    results = sweep(spec, "alone")
    assert (results["status"] == "ok").sum() == 2 * 2
    sweep(spec, shard="1/2"), sweep(spec, shard="0/2")
    assert files() == files("alone")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lam": {"log": [0, 1], "n": 3}}, "lam = .*must be above 0"),
        ({"lam": {"log": [1, 2]}}, "add n .* or `samples`"),
        ({"lam": {"log": [1, 2, 3], "n": 3}}, "two finite numbers"),
        ({"lam": {"log": [1, np.inf], "n": 3}}, "two finite numbers"),
        ({"lam": {"log": [1, 2], "linear": [1, 2], "n": 3}}, "a range is"),
        ({"lam": {"logs": [1, 2], "n": 3}}, "a range is"),
        ({"lam": {"log": [1, 2], "n": 10**12}}, "n must be a whole number from 2 to 100,000"),
        ({"lam": {"linear": [-1, 2], "n": 4}}, "lam = -1.0: must be"),
        ({"lam": {"log": [1, 2]}, "samples": 0}, "samples = 0: must be from 1"),
        ({"lam": [1, 2], "samples": 5}, "nothing to draw"),
    ],
)
def test_a_wrong_range_is_refused_by_place(keys, message):
    with pytest.raises(SweepError, match=rf"^spec: learners\[0\].*{message}"):
        settings(name="aer", **keys)
