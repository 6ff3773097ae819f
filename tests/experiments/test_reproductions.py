import math

import numpy as np
import pandas as pd
import pytest

from torchbudget import experiments
from torchbudget.experiments import NAMES, attribute_limits, low_noise, newswire, reproduce, sweeps
from torchbudget.experiments.aer_preprocessing import VARIANTS, compare
from torchbudget.experiments.study import chosen_on_validation, kept
from torchbudget.sweep import SweepError, read_sweep
from torchbudget.sweep.spec.parsing import read_spec


def quick(name, folder):
    """Run a quick form, and return the names of its figures and its tables of text."""
    page = reproduce(name, folder, quick=True, progress=False)
    assert "quick form" in page.read_text("utf-8")
    tables = []
    for part in (folder / "tables.md").read_text("utf-8").split("\n\n")[1::2]:
        header, _, *rows = (map(str.strip, line.split("|")[1:-1]) for line in part.splitlines())
        table = pd.DataFrame(rows, columns=list(header))
        tables.append(table.set_index(table.columns[0]))
    return {path.stem for path in folder.glob("*.png")}, tables


def first_number(cells):
    return cells.map(lambda cell: float(cell.split()[0].replace(",", "").rstrip("%")))


def test_low_noise_in_shards_then_resumed(tmp_path):
    assert reproduce("low-noise", tmp_path, quick=True, shard=(0, 2), progress=False) is None
    parts = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/parts/*")}
    figures, (labels, regret, _) = quick("low-noise", tmp_path)
    assert parts
    assert all(path.stat().st_mtime_ns == written for path, written in parts.items())
    assert figures == {"low-noise-curves", "low-noise-exponents", "low-noise-thresholds"}
    assert "√3 − 1" in labels.index
    labels, regret = first_number(labels), first_number(regret)
    assert (labels["ssnl"] - labels["ssnl, theory"]).abs().max() < 0.1
    for learner in ("rls", "ssnl"):
        assert (regret[learner] <= regret[f"{learner}, theory"]).all()


def test_attribute_limits(tmp_path):
    figures, (reads, risks) = quick("attribute-limits", tmp_path)
    assert figures == {"limits-training", "limits-prediction"}
    assert (first_number(reads["lasso"]) > first_number(reads["lower bound"])).all()
    risks = first_number(risks)
    assert risks.loc["8", "bound of Theorem 2"] == 1 - 8 / 32
    assert risks.loc["4", "bound of Theorem 3"] == round((1 - 1 / 4) / 16, 4)
    gaps = risks.iloc[:, [0, 2]].to_numpy() - risks.iloc[:, [1, 3]].to_numpy()
    assert 0 <= gaps.min() <= gaps.max() < 0.01


def test_mnist_pairs(tmp_path, data_file):
    data_file("MNIST/raw")
    figures, (pairs, equal_reads, fixed_total) = quick("mnist-pairs", tmp_path)
    assert figures == {"mnist-pairs", "three-or-five", "four-pixels", "fixed-total"}
    assert pairs.loc["aer", "published squared error"] == "0.320"
    errors = first_number(pairs["squared error"])
    assert errors["ridge"] < errors["adaptive-moments"] < errors["aer"] < 1
    reads = first_number(equal_reads["pixels read"])
    assert 0 <= reads["aer"] - reads["ridge"].iloc[0] < 784
    assert fixed_total["images"].tolist() == [str(5000 // k) for k in (2, 16, 784)]
    assert (fixed_total["ridge"] != "–").tolist() == [False, False, True]


def test_ten_class(tmp_path, data_file):
    data_file("MNIST/raw")
    figures, (_, rbf, pair) = quick("ten-class", tmp_path)
    assert figures == {"ten-class"}
    rbf, pair = first_number(rbf).loc["200"], first_number(pair).loc["116"]
    assert rbf["ss"] > rbf["random-sampler"] > 70
    assert pair["ss"] >= 93 > pair["random-sampler"]
    assert pair["ss, worst run"] >= 90
    for part in ("ten-digits", "three-or-five"):
        runs = read_sweep(tmp_path / part).results
        assert (runs["labels_queried"] / runs["max_labels"]).between(0.9, 1).all()


@pytest.mark.long
def test_acquisition(tmp_path, data_file):
    data_file("MNIST/raw")
    figures, (by_k, confident, no_full_row) = quick("acquisition", tmp_path)
    assert figures == {"acquisition", "acquired-pixels"}
    chosen, fixed, tree = (
        float(by_k.loc["20", method]) for method in ("Acquirer", "BestSubset", "decision tree")
    )
    assert chosen > max(fixed, tree) > 50
    assert first_number(confident["mean pixels"]).is_monotonic_increasing
    assert (first_number(no_full_row["Acquirer"]) > 20).all()


def test_newswire(tmp_path, data_file, monkeypatch):
    archive = data_file("reuters/reuters21578.tar.gz")
    (tmp_path / archive.name).symlink_to(archive)
    monkeypatch.setenv("TORCHBUDGET_DATA", str(tmp_path))
    assert newswire.corpus() == "reuters21578"
    figures, (shares, _, topics) = quick("newswire", tmp_path / "out")
    assert figures == {"newswire-f1", "newswire-topics"}
    assert "Reuters-21578 (1,500 stories" in (tmp_path / "out" / "tables.md").read_text("utf-8")
    assert float(shares.loc["ss", "10%"]) > float(shares.loc["random-sampler", "10%"]) + 0.1
    assert topics.index.tolist() == ["8"]


@pytest.mark.parametrize(
    ("files", "corpus"),
    [
        ([], "rcv1"),
        (["reuters/reuters21578.tar.gz"], "reuters21578"),
        (["reuters/reuters21578.tar.gz", "RCV1/samples.pkl"], "rcv1"),
    ],
)
def test_newswire_prefers_rcv1(tmp_path, monkeypatch, files, corpus):
    monkeypatch.setenv("TORCHBUDGET_DATA", str(tmp_path))
    for name in files:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    assert {spec["data"]["source"] for spec in sweeps("newswire").values()} == {corpus}


@pytest.mark.parametrize("name", NAMES)
def test_full_forms_are_valid_specs_apart_from_the_quick_ones(name):
    full = sweeps(name)
    assert all(read_spec(spec).learners for spec in full.values())
    assert not full.keys() & sweeps(name, quick=True).keys()


def test_every_sweep_gets_the_flags(tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(experiments, "run_sweep", lambda *_, **options: given.append(options))
    monkeypatch.setattr(experiments, "is_leader", lambda: False)
    reproduce("ten-class", tmp_path, quick=True, backend="reference", device="cpu")
    assert given == [{"backend": "reference", "device": "cpu"}] * 3


def test_a_study_that_is_stopped_keeps_what_it_has_measured(tmp_path, monkeypatch):
    made = []

    def measurement(seed):
        made.append(seed)
        if made == [0, 1]:
            raise KeyboardInterrupt
        return pd.DataFrame({"seed": [seed]})

    def measure(page, quick, device):
        found = [kept(page, "a", lambda s=s: measurement(s), seed=s) for s in range(3)]
        page.table(pd.concat(found), "Seeds.")

    monkeypatch.setattr(experiments.pool, "measure", measure)
    with pytest.raises(KeyboardInterrupt):
        reproduce("pool", tmp_path)
    first = reproduce("pool", tmp_path).read_text()
    assert made == [0, 1, 1, 2]
    assert reproduce("pool", tmp_path, recompute=True).read_text() == first
    assert made[4:] == [0, 1, 2]


@pytest.mark.parametrize("name", ["tables.md", "index.html"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match="left alone"):
        reproduce("low-noise", tmp_path, quick=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    with pytest.raises(SweepError, match="Choose from mnist-pairs"):
        reproduce("mnist", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_parameters_are_chosen_without_the_test_rows():
    runs = pd.DataFrame(
        {
            "lam": [1, 2, 3, 1],
            "fold": [None, None, None, 0],
            "status": ["ok", "ok", "diverged", "ok"],
            "validation_mse": [0.5, 0.4, 0.1, 0.1],
            "test_mse": [0.1, 0.9, 0.1, 0.1],
        }
    )
    assert chosen_on_validation(runs.assign(seed=0), ["seed"])["lam"].tolist() == [2]


def test_exponents_of_exact_powers():
    step, seed = (axis.ravel() for axis in np.meshgrid([10, 100, 300, 1000], [1, 2, 3]))
    regret = np.where(step < 100, 9, seed * step**-0.6)  # early steps are no part of the fit
    curves = pd.DataFrame({"step": step, "seed": seed, "regret": regret, "alpha": 2})
    fits = low_noise.exponents(curves.assign(learner="ssnl", labels_queried=step**0.5))
    for column in ("mean", "low", "high", "theory"):
        assert fits[column].tolist() == pytest.approx([0.5, -0.6, -1.2])


def test_reads_needed_on_exact_curves():
    step = np.array([10, 100, 1000])
    curve = pd.DataFrame({"step": step, "attributes_read": 4 * step, "seed": 0, "epsilon": 0.01})
    curves = pd.concat(
        curve.assign(learner=name, radius=scale, risk=0.96 + 0.01 * scale / step)
        for name, scale in (("quick", 300), ("quick", 500), ("slow", 2000))
    )
    reads = attribute_limits.reads_needed(curves.assign(n_features=8, lam=np.nan, eta=np.nan))
    assert reads.iloc[0].tolist() == pytest.approx([1200, math.nan], nan_ok=True)


def test_aer_preprocessing_on_small_digits():
    errors = compare("digits", [(0, 1)])["test_mse"]
    assert errors.index.tolist() == list(VARIANTS)
    assert errors["centred, scale refitted"] < errors["centred"] < 1
