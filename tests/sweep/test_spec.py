import math
import tomllib
from pathlib import Path

import numpy as np
import pytest

from torchbudget.registry import learner_classes
from torchbudget.sweep import SweepError, read_sweep
from torchbudget.sweep.spec.grid import expand
from torchbudget.sweep.spec.parsing import EXAMPLES, read_spec
from torchbudget.sweep.units import parse_size

DIGITS = '[data]\nsource = "digits"\nclasses = [3, 5]\n'
AER = '[[learners]]\nname = "aer"\n'
SS = '[[learners]]\nname = "ss"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIGITS + AER + "k = [2, 3]", r"learners\[0\].k = 3: AER splits its reads in two"),
        (DIGITS + AER + AER + "k = [2, 200]", r"learners\[1\].k = 200: .*only 64"),
        (DIGITS + AER + "radious = 1", r"learners\[0\].radious: .*Did you mean radius"),
        (DIGITS + AER + "lam = nan", r"learners\[0\].lam = nan: must be a finite"),
        (DIGITS + AER + "lam = true", r"lam = true: must be"),
        (DIGITS + AER + 'lam = "none"', r'lam = "none": must be'),
        (DIGITS + AER + "lam = " + "9" * 400, r"lam = 999.*too large"),
        (DIGITS + AER + "k = []", r"k = \[\]: an axis needs"),
        (DIGITS + AER + "k = [[2]]", r"k = \[2\]"),
        (DIGITS + AER + "seed = 1", "Set `seeds` at the top"),
        (DIGITS + AER + "n_examples = 5", r"Set it under \[data\]"),
        (DIGITS + SS + 'kernel = ["linear", "cubic"]', r'learners\[0\].kernel = "cubic"'),
        (DIGITS + SS + "kernel = {a = 1}", r"kernel = .*must be a word"),
        (DIGITS + '[[learners]]\nname = "AER"', "Did you mean aer"),
        (DIGITS + "[[learners]]\nk = 2", r"learners\[0\].name is missing"),
        (DIGITS + '[[learners]]\nname = "adaptive-moments"\nprices = [1, 2]', "each of the 64"),
        (DIGITS + "centre = true\n" + AER, "data.centre: no such key. Did you mean center"),
        (DIGITS.replace("5", "15") + AER, "data: classes = .*no class 15"),
        ('[data]\nsource = "digits"\n' + AER, r"learners\[0\]: aer predicts one number"),
        ('[data]\nsource = "dense-mean"\n' + SS, "ss asks for class labels"),
        ('[data]\nsource = "minst"\n' + AER, 'data.source = "minst".*Did you mean mnist'),
        ('[data]\nsource = "tsybakov"\nalpha = [1, 0]\n' + SS, "data.alpha = 0: must be greater"),
        ('[data]\nsource = "file"\n' + SS, "data.path is missing"),
        ('[data]\nsource = "file"\npath = "absent.csv"\n' + SS, "data: .*absent.csv"),
        ('folds = 2\n[data]\nsource = "tsybakov"\n' + SS, "folds: generated data"),
        ("folds = 9\n" + DIGITS + "n_examples = 5\n" + SS, "5 training rows are too few"),
        ("folds = 1\n" + DIGITS + AER, "folds = 1: must be"),
        ("folds = 2\nvalidation = 0.1\n" + DIGITS + AER, "Keep one of them"),
        ("seed = 3\n" + DIGITS + AER, "seed: no such key. Did you mean seeds"),
        ("seeds = 0\n" + DIGITS + AER, "seeds = 0: must be"),
        ("seeds = [1.5]\n" + DIGITS + AER, "seeds = .*whole numbers"),
        ("curve = [0]\n" + DIGITS + AER, "curve = "),
        ("[halving]\n" + DIGITS + AER, "Add validation"),
        ("[halving]\nround = 1\n" + DIGITS + AER, "halving.round: .*Did you mean rounds"),
        ("seeds = 10_000_000_000\n" + DIGITS + AER + "k = [2, 4]", "has 20,000,000,000 runs"),
        (DIGITS, "learners is missing"),
        ("data = 3\n" + AER, "data = 3: must be one or more tables"),
        ("seeds = \n", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_spec_is_refused_by_place_before_anything_is_written(sweep, text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(SweepError, match=f"^bad.toml.*{message}"):
        sweep("bad.toml")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "option",
    [{"memory": "lots"}, {"memory": 5}, {"threads": 0}, {"shard": "2/2"}, {"device": "cuda:99"}],
)
def test_a_wrong_option_is_refused(sweep, spec, option):
    with pytest.raises(SweepError, match=f"^{next(iter(option))} = "):
        sweep(spec, **option)


def test_sizes():
    assert [*map(parse_size, ["2GB", "1.5 gib", "256M", 10**7])] == [2e9, 1.5 * 2**30, 256e6, 1e7]


def test_a_list_valued_key_is_an_axis_only_when_nested(sweep, table):
    data = {"source": "file", "path": table(), "target": "label"}
    flat, nested = [1, 2, 0.5], [[1, 2, 0.5], [3, 3, 3]]
    learners = [{"name": "adaptive-moments", "k": 2, "prices": p} for p in (flat, nested)]
    results = sweep({"data": data, "learners": learners})
    assert results["prices"].tolist() == ["1,2,0.5", "3,3,3"]
    assert results["cost"][1] == 3 * results["attributes_read"][1] > 0


def test_paths_are_relative_to_the_spec_and_may_be_an_axis(sweep, table):
    Path("there").mkdir()
    table("there/a.csv", 0), table("there/b.csv", 1)
    data = '[data]\nsource = "file"\npath = ["a.csv", "b.csv"]\ntarget = "label"\n'
    Path("there/two.toml").write_text(data + SS)
    results = sweep("there/two.toml", None)
    assert results["path"].tolist() == ["a.csv", "b.csv"]
    assert results["test_mse"].nunique() == 2
    again = sweep(read_sweep("checkpoints/two").spec)
    assert again["test_mse"].tolist() == results["test_mse"].tolist()


def test_a_dict_is_kept_as_the_toml_that_means_the_same():
    learner = {"name": "ss", "reg": np.array([0.5, 1e-9]), "max_labels": [None, 3], "rate": None}
    data = [
        {"source": "tsybakov", "alpha": math.inf},
        {"source": "file", "path": Path('"😀\n.csv')},
    ]
    text = read_spec({"seeds": range(2), "data": data, "learners": [learner]}).text
    assert tomllib.loads(text) == {
        "seeds": [0, 1],
        "data": [data[0], {"source": "file", "path": '"😀\n.csv'}],
        "learners": [{"name": "ss", "reg": [0.5, 1e-9], "max_labels": ["none", 3]}],
    }


def test_every_learner_runs_from_a_spec_with_its_defaults(sweep):
    data = {"source": "tsybakov", "n_examples": 60}
    learners = [{"name": name} for name in learner_classes()]
    results = sweep({"curve": 2, "data": data, "learners": learners})
    assert results["learner"].tolist() == sorted(learner_classes())
    assert (results["examples_seen"] == 60).all()
    assert np.isfinite(results["test_mse"]).all()


def test_the_examples_are_found_by_name():
    specs = {path.stem: read_spec(path.stem) for path in EXAMPLES.glob("*.toml")}
    assert len(expand(specs["tsybakov"])[0]) >= 2000
    assert {"digits", "mnist-3-5"} <= specs.keys()
    with pytest.raises(SweepError, match=r"example specs are .*digits, "):
        read_spec("digit")


def test_the_mnist_example_has_1080_runs(data_file):
    data_file("MNIST")
    assert len(expand(read_spec("mnist-3-5"))[0]) == 1080
