"""Comparisons and the verdict, against SciPy and curves whose crossings are known."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from torchbudget.data.reading.writing import csv_text
from torchbudget.sweep import compare
from torchbudget.sweep.results.comparing import comparisons
from torchbudget.sweep.results.printing import comparison_latex, comparison_text
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.verdict import verdict


def lines(made):
    return verdict(comparisons(open_runs(made))).lines


@pytest.fixture
def three(runs, tables):
    """Three learners at two budgets, with luck that their seeds share."""
    random = np.random.default_rng(0)
    luck, parts = random.normal(size=8), []
    for name, level in (("aelr", 5.0), ("aer", 5.1), ("aerr", 6.0)):
        table = runs(name, k=[2, 4], radius=[1, 2], seed=range(8))
        noise = random.normal(0, 0.1, len(table))
        test_mse = level + luck[table["seed"]] + noise + table["radius"]
        parts.append(table.assign(test_mse=test_mse, validation_mse=-table["radius"]))
    return tables(*parts, keys=["k", "radius"])


@pytest.fixture
def samplers(runs, tables):
    """Errors that fall in a straight line with the logarithm of the labels."""

    def make(
        ss_labels, random_labels, shares=(1 / 8, 1 / 4, 1 / 2, 1), budget=(("rate", 0.1),), noise=1
    ):
        pieces = []
        for name, spent, start, keys in (
            ("random-sampler", random_labels, 0.9, {"rate": 0.1}),
            ("ss", ss_labels, 0.8, dict(budget)),
        ):
            for share in shares:
                table = runs(name, spent * share, **keys, seed=range(4)).assign(step=1000 * share)
                wobble = noise * (name == "ss") * np.array([-0.01, 0.01, -0.02, 0.02])
                error = start - 0.1 * np.log2(spent * share) + wobble
                pieces.append(table.assign(test_error=error, validation_error=error))
        curves = pd.concat(pieces, ignore_index=True)
        keys = [key for key in ("rate", "threshold") if key in curves]
        return tables(curves.query("step == 1000").drop(columns="step"), keys=keys, curves=curves)

    return make


def test_differences_are_paired_t_tests_with_holms_correction(three):
    table, raw = compare(three), []
    assert table[["k", "learner", "other"]].to_numpy().tolist() == [
        [k, *pair] for k in (2, 4) for pair in (("aelr", "aer"), ("aelr", "aerr"), ("aer", "aerr"))
    ]
    chosen = three.results.query("radius == 2").groupby(["learner", "k"])["test_mse"]
    for row in table.itertuples():
        ours, theirs = (chosen.get_group((n, row.k)).to_numpy() for n in (row.learner, row.other))
        test = stats.ttest_rel(ours, theirs)
        assert (row.measure, row.seeds, row.spent, row.other_spent) == ("test_mse", 8, 100, 100)
        assert row.difference == approx((ours - theirs).mean())
        raw.append(test.pvalue)
        if row.p < 1:  # the interval is widened as p is
            level = 1 - 0.05 * test.pvalue / row.p
            assert [row.low, row.high] == approx(list(test.confidence_interval(level)))
        assert (row.seeds_won, row.seeds_lost) == ((ours < theirs).sum(), (ours > theirs).sum())
    holm = [min(1, max(q * sum(r >= q for r in raw) for q in raw if q <= p)) for p in raw]
    assert table["p"].tolist() == approx(holm)


def test_only_the_seeds_that_both_have_are_paired(three):
    results = three.results.query("learner != 'aerr' and not (learner == 'aer' and seed < 3)")
    table = compare(three._replace(results=results.sample(frac=1, random_state=0)))
    whole = compare(three._replace(results=results.query("seed >= 3")))
    assert table["seeds"].tolist() == [5, 5]
    assert sorted(table["difference"].abs()) == approx(sorted(whole["difference"].abs()))


def test_one_seed_or_no_spread_claims_no_certainty(runs, tables):
    def pair(seeds, gap):
        ours = runs("aer", k=2, seed=range(seeds)).assign(test_mse=0.5)
        return tables(ours, ours.assign(learner="aerr", test_mse=0.5 + gap), keys=["k"])

    [lone] = compare(pair(1, 0.1)).itertuples()
    assert np.isnan([lone.low, lone.high, lone.p]).all()
    assert "two seeds" in lone.note
    assert "one seed cannot show noise" in lines(pair(1, 0.1))[0]
    assert compare(pair(3, 0))["p"][0] == 1
    assert "aer and aerr tie" in lines(pair(3, 0))[0]
    for seeds in (2, 3, 5, 6):  # the sign test's
        [row] = compare(pair(seeds, 0.1)).itertuples()
        assert row.p == approx(0.5 ** (seeds - 1))
        assert (row.high < 0) == (row.p < 0.05) == ("beats" in lines(pair(seeds, 0.1))[0])


def test_the_word_the_interval_and_p_agree_as_printed(runs, tables):
    random, table = np.random.default_rng(0), runs("aer", k=2, seed=range(6))
    noise = random.normal(size=(3, 6))
    noise -= noise.mean(1, keepdims=True)
    edge = stats.t.ppf(0.975, 5) * stats.sem(noise[0] - noise[1])  # at Holm's last step
    for gap, word in ((edge * 1.0001, "beyond"), (edge * 0.9999, "within")):
        scores = zip(("aelr", "aer", "aerr"), noise + np.c_[[0, gap, 99]], strict=True)
        made = tables(*(table.assign(learner=n, test_mse=s) for n, s in scores), keys=["k"])
        found = re.search(r"(\w+) noise \(95% interval (\S+) to \S+, p = (\S+)\)", lines(made)[0])
        assert (found[1] == "beyond") == (float(found[2]) > 0) == (float(found[3]) < 0.05)
        assert found[1] == word


@pytest.mark.parametrize("budget", [{"rate": 0.1}, {"threshold": 1}])
@pytest.mark.parametrize(("ss", "random"), [(39, 100), (100, 39)])
def test_unlike_spending_is_compared_along_the_curves(samplers, ss, random, budget):
    [row] = compare(samplers(ss, random, budget=budget)).itertuples()
    assert (row.learner, row.other, row.unlike_spending) == ("random-sampler", "ss", True)
    assert [row.difference, row.spent, row.other_spent] == approx([0.1, 39, 39])
    assert [row.spent_in_all, row.other_spent_in_all] == [random, ss]
    assert row.low < 0.1 < row.high
    assert "along the curves" in row.note


@pytest.mark.parametrize("shares", [(1,), (1 / 2, 1), (1 / 100, 1)])
def test_where_no_curve_comes_near_it_says_that_it_cannot_be_done(samplers, shares):
    made = samplers(39, 500, shares)
    [row] = compare(made).itertuples()
    assert np.isnan([row.difference, row.low, row.high, row.p]).all()
    assert (row.spent, row.other_spent) == (500, 39)
    assert "cannot be compared at equal spending" in row.note
    assert "cannot be compared: they spent 500 and 39 labels" in lines(made)[0]


def test_learners_meet_within_a_family_a_task_and_a_budget(runs, tables):
    parts = [
        runs("aer", k=[2, 4], noise=[0, 1], seed=range(2)),
        runs("aerr", k=[4, 8], noise=[0, 1], seed=range(2)),
        runs("ss", rate=0.1, noise=[0, 1], seed=range(2)),
    ]
    scored = (part.assign(test_mse=1.0, test_error=0.1) for part in parts)
    table = compare(tables(*scored, keys=["k", "rate"], data=["noise"]))
    assert table[["noise", "k", "other"]].to_numpy().tolist() == [[0, 4, "aerr"], [1, 4, "aerr"]]
    assert compare(tables(parts[2].assign(test_error=0.1), keys=["rate"], data=["noise"])).empty


def test_the_verdict_names_the_winner_its_lead_and_its_saving(samplers, three):
    # Random labels need twice as many for any error, and so never reach that of SS.
    [line] = lines(samplers(64, 64))
    assert line.startswith("At rate = 0.1, ss beats random-sampler by 0.100 (test error 0.200 ag")
    assert "beyond noise" in line
    # The error falls by 0.1 for each halving, and the lead's interval is 0.1 ± 0.029.
    assert (
        "ss spends 32 labels and random-sampler 64: it saves 50% (95% interval 39% to 59%)" in line
    )
    [line] = lines(samplers(40, 128))
    assert (
        "ss spends 40 labels and random-sampler 80: it saves 50% (95% interval 39% to 59%)" in line
    )
    for line, row in zip(
        lines(three), compare(three).query("other == 'aer'").itertuples(), strict=True
    ):
        said = "beats aer" if row.p < 0.05 else "and aer cannot be told apart"
        assert line.startswith(f"At k = {row.k}, aelr {said}")


def test_a_saving_within_noise_is_not_claimed(samplers):
    [line] = lines(samplers(64, 64, noise=10))
    assert "within noise" in line
    assert "sav" not in line


def test_many_tasks_give_a_tally_and_a_few_lines(runs, tables):
    ours = runs("aer", k=2, noise=range(50), seed=range(3))
    ours["test_mse"] = np.random.default_rng(0).random(len(ours))
    theirs = ours.assign(learner="aerr", test_mse=ours["test_mse"] + (ours["noise"] < 40) - 0.5)
    tally, *others = lines(tables(ours, theirs, keys=["k"], data=["noise"]))
    assert re.match(r"Of 50 tasks and budgets, aer leads at 40 .* and aerr leads at 10", tally)
    assert len(others) == 5


def test_names_stay_text_in_a_terminal_a_spreadsheet_and_latex(runs, tables):
    names = ["=1+1", "[a_b] & 5% $\\input{x}$ ^~#\n\x1b[2J"]
    ours = runs("aer", k=2, p=names, seed=range(2)).assign(test_mse=[1, 2, 3, 5.0])
    table = compare(tables(ours, ours.assign(learner="aerr", test_mse=4.0), keys=["k"], data=["p"]))
    assert table["p_"].tolist() == names
    assert "\x1b" not in comparison_text(table)
    assert pd.read_csv(io.StringIO(csv_text(table)))["p_"][0] == "'=1+1"
    latex = comparison_latex(table)
    assert r"{[}a\_b{]} \& 5\% \$\textbackslash{}input\{x\}\$ \textasciicircum{}" in latex
    assert r"$-$" in latex
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert len(rows) == 3
    assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1
