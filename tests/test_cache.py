import os
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import torchbudget as tb
from tests.pool.pools import blobs
from torchbudget import cli
from torchbudget.core import cache
from torchbudget.core.files import Bundle

ENTRY = Bundle({}, {"x": np.zeros(100)})


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHBUDGET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_entries_used_least_lately_go_first(home, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3000)
    for age, name in enumerate("abc"):
        cache.write(name, ENTRY)
        os.utime(home / f"{name}.torchbudget", (age, age))
    cache.read("a")
    cache.write("d", ENTRY)
    assert cache.names("") == ["a", "c", "d"]
    assert cache.size() <= 3000


def test_clearing_deletes_only_its_own_files(home):
    cache.write("a", ENTRY)
    (home / "notes.txt").write_text("mine")
    assert "holds 0 MB" in CliRunner().invoke(cli.app, ["cache", "--clear"]).output
    assert [path.name for path in home.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("place", ["off", "a file/cache"])
def test_it_may_be_off_or_out_of_reach(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    Path("a file").touch()
    monkeypatch.setenv("TORCHBUDGET_CACHE", place)
    assert cache.kept("a", lambda: ENTRY) is ENTRY
    assert os.listdir() == ["a file"]


def test_a_cached_pool_gives_the_same_bits(home):
    (x, y), outputs = blobs(80), []
    for is_cached in False, True, True:
        pool = tb.PoolSampler(x, 3, cache=is_cached)
        assert home.exists() == is_cached
        pool.learn(y, 12, batch=6)
        outputs.append(pool(x + 0.1))
    assert all(torch.equal(outputs[0], later) for later in outputs)
    tb.PoolSampler(x.flip(0), 3, cache=True)
    assert len(cache.names("pool")) == 2
