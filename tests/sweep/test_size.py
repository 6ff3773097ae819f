from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchbudget.data.generators.synthetic import LinearGenerator
from torchbudget.sweep import SweepError, read_sweep
from torchbudget.sweep.results.tables import open_sweep
from torchbudget.sweep.running.plan import cut
from torchbudget.sweep.running.run import Sweep


def planned(spec, **resources):
    job = Sweep(spec, "out", device="cpu", **resources)
    return job, cut(job.grid, np.arange(len(job.grid)), 1, job.costs, job.machine)


def wide_rls(n_seeds):
    random = np.random.default_rng(0)
    np.savez("wide.npz", x=random.normal(size=(12, 783)), y=np.arange(12) % 2)
    data = {"source": "file", "path": "wide.npz"}
    return {"seeds": n_seeds, "curve": 1, "data": data, "learners": [{"name": "rls"}]}


def test_a_million_runs_fall_into_few_tiles_each_once():
    learner = {"name": "aer", "radius": list(range(1, 41)), "lam": list(range(1, 26))}
    data = {"source": "tsybakov", "n_examples": 20}
    job, tiles = planned({"seeds": 1000, "data": data, "learners": [learner]}, memory="1GB")
    assert len(tiles) < 200
    assert (np.sort(np.concatenate([tile.runs for tile in tiles])) == np.arange(10**6)).all()
    for tile in tiles[:3]:
        assert (np.diff(job.grid.places(tile.runs).seed) >= 0).all()
        assert (job.grid.locate(tile.describe()) == tile.runs).all()


def test_two_thousand_wide_matrices_are_planned_within_256_mb():
    job, tiles = planned(wide_rls(2000), memory="256MB", threads=8)
    assert sum(len(tile.runs) for tile in tiles) == 2000
    for tile in tiles:
        ends = job.costs.sizer(tile.runs[0], job.machine).batch_ends(job.grid.places(tile.runs), 1)
        assert 2 * np.diff(ends, prepend=0).max() * 8 * 784**2 < 256e6


def test_small_batches_give_the_same_results_and_leave_no_matrices(sweep, at_block):
    spec, sizes = wide_rls(16), []
    at_block(1, lambda batch: sizes.append(batch.driver.learner.n_runs))
    pd.testing.assert_frame_equal(sweep(spec, memory="50MB"), sweep(spec, "roomy"))
    assert sizes == [2]
    assert len(list(Path("out/parts").iterdir())) == 2
    assert sum(path.stat().st_size for path in Path("out").rglob("*.*")) < 100_000


def test_one_run_that_is_too_large_is_refused_with_its_size(sweep):
    data = {"source": "tsybakov", "n_features": 47_236}
    with pytest.raises(SweepError, match=r"learners\[0\].*single run.*17\.85 GB"):
        sweep({"data": data, "learners": [{"name": "ss", "form": "primal"}]}, memory="1GB")


def test_generated_streams_are_drawn_in_pieces_that_fit(sweep, monkeypatch):
    sizes, rows = [], LinearGenerator.rows

    def recorded(*arguments):
        x, y = rows(*arguments)
        sizes.append(x.nbytes + y.nbytes)
        return x, y

    monkeypatch.setattr(LinearGenerator, "rows", recorded)
    data = {"source": "tsybakov", "n_examples": 30_000}
    spec = {"seeds": 4, "curve": 1, "data": data, "learners": [{"name": "ss"}]}
    tight = sweep(spec, memory="4MB")
    assert max(sizes) < 1e6 < 8e6 < sum(sizes)
    pd.testing.assert_frame_equal(tight, sweep(spec, "roomy"))


def test_curves_gathered_a_few_runs_at_a_time_are_the_same(sweep, spec):
    sweep(spec)
    pieces = [piece.to_pandas() for piece in open_sweep("out")[1].curves(memory=1500)]
    assert len(pieces) > 4
    pd.testing.assert_frame_equal(pd.concat(pieces, ignore_index=True), read_sweep("out").curves)
