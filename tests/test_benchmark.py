"""The benchmark's own parts. Nothing here asserts a speed."""

import numpy as np
import pytest
import torch
from scipy import sparse

import torchbudget as tb
from benchmarks import __main__ as program
from benchmarks import measure, numpy_loops, output, plain_torch
from benchmarks.workloads import generated


def test_the_numpy_loops_do_the_work_of_the_learners():
    rows = generated(600, 12)
    x, y = rows.x.double().numpy(), rows.y.numpy()
    ss, rls = tb.SS(12, threshold=0.1), tb.RLS(12)
    ss.learn(x, y)
    rls.learn(x, y)
    assert 10 < ss.labels_queried < 300
    assert np.allclose(numpy_loops.ss(x, y, 0.1), ss.weight[0])
    assert np.allclose(numpy_loops.dual_ss(sparse.csr_array(x), y, 0.1), ss.weight[0])
    assert np.allclose(numpy_loops.ss(x, y), rls.weight[0])
    # These two draw from another generator, so only their quality can be compared.
    for weight in numpy_loops.aer(x, y, 8, 0.2), numpy_loops.paa(x, y, 0.3):
        assert (np.sign(x @ weight) == y).mean() > 0.8


def test_memory_that_the_work_keeps_is_counted():
    assert 0.9 * 2**26 < measure.cost(lambda: torch.ones(2**24)).peak_bytes < 1.5 * 2**26


def test_plain_torch_does_the_work_of_the_learners():
    rows = generated(300, 12)
    x, y, order = rows.x.double(), rows.y.double(), torch.arange(300)[None]
    ss = tb.SS(12, threshold=0.1, warmup=0, dtype=torch.float64)
    ss.learn(x, y)
    torch.testing.assert_close(plain_torch.ss(x, y, order, ss.threshold), ss.weight)
    torch.manual_seed(0)
    weights = plain_torch.aer(x, y, order.expand(8, -1), *torch.tensor([[8.0], [0.2]]))
    aer = tb.AER(12, k=4, radius=8, lam=0.2, seed=range(8))
    aer.learn(x, y)
    plain, ours = (
        ((x @ w.T > 0) == (y[:, None] > 0)).double().mean() for w in (weights, aer.weight.double())
    )
    assert 0.7 < float(plain) == pytest.approx(float(ours), abs=0.04)


def test_a_quick_run_writes_its_table_and_plot_and_leaves_the_docs(tmp_path):
    page = (program.DOCS / "performance.md").read_text()
    sections = ["engines", "plain torch", "one row", "own", "scaling"]
    timings = program.main(["--quick", "--out", str(tmp_path), "--only", *sections])
    ours = [timing for timing in timings if timing.contender == "torchbudget"]
    assert len(ours) == 2 * len(program.WORKLOADS)
    assert all(timing.accuracy > 0.85 for timing in ours if timing.workload == "SS, d = 16")
    assert {"reference", "NumPy loop"} <= {timing.contender for timing in timings}
    text = (tmp_path / "benchmark.md").read_text()
    assert "Ask and tell at d = 64" in text
    assert "AER, d = 784, over plain torch" in text
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")
    assert (program.DOCS / "performance.md").read_text() == page


@pytest.mark.long
@pytest.mark.parametrize("section", ["acquirer", "pool", "pool experiments", "pick", "loading"])
def test_a_section_runs_alone(section, tmp_path):
    assert not program.main(["--quick", "--out", str(tmp_path), "--only", section])
    assert (tmp_path / "benchmark.md").read_text().count("| Measure | Result |\n| --- |") == 1


def test_each_section_has_its_place_in_the_docs():
    page = (program.DOCS / "performance.md").read_text()
    for name in ("machine", program.ENGINES, *program.SECTIONS):
        assert page.count(f"<!-- measured {name} -->\n") == 1


def test_an_unknown_workload_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit, match="2"):
        program.main(["--only", "nothing"])
    assert "SS, d = 16" in capsys.readouterr().err


@pytest.mark.parametrize("old", ["old\n", ""])
def test_only_the_measured_section_of_the_page_is_replaced(tmp_path, old):
    page = tmp_path / "page.md"
    text = "<!-- measured a -->\n{}<!-- /measured -->\n<!-- measured a b -->\n<!-- /measured -->\n"
    page.write_text(text.format(old))
    output.replace_section(page, "new \\1\n", "a")
    assert page.read_text() == text.format("new \\1\n")
