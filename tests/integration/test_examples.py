import runpy
from pathlib import Path

import pytest
import torch
from torchvision import models


@pytest.fixture
def example():
    with torch.random.fork_rng(devices=[]):
        yield runpy.run_path(str(Path(__file__).parents[2] / "examples" / "frozen_embeddings.py"))


def test_picked_labels_beat_as_many_random_ones(example, capsys):
    example["main"](["--labels", "100", "--seeds", "2"])
    n_bought, picked, random = map(float, capsys.readouterr().out.replace("%", "").split()[3:])
    assert 90 <= n_bought <= 100
    assert picked > random > 70


@pytest.mark.long
def test_the_acquirer_on_spambase_and_the_heart_table(data_file):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "acquirer_tables.py"))[
        "main"
    ]
    root = ["--root", str(data_file("tabular"))]
    spam = main(["spambase", *root, "--splits", "2"])
    assert (spam["Acquirer", "mean"] < [12.5, 10, 8]).all()
    assert (spam["Acquirer", "mean"] < spam["BestSubset", "mean"]).all()
    assert main(["heart", *root, "--splits", "10"]).loc[125, ("Acquirer", "mean")] < 24


def test_a_torchvision_network_embeds_the_digits(example, monkeypatch):
    untrained = models.get_model
    monkeypatch.setattr(models, "get_model", lambda name, weights: untrained(name))
    network = example["frozen_network"]("mobilenet_v3_small")
    assert example["embed"](network, torch.rand(2, 64)).shape == (2, 576)
