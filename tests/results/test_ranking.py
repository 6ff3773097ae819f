"""The one ranker, on tables made by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchbudget.sweep import SweepError, best_settings
from torchbudget.sweep.contests import standings
from torchbudget.sweep.results.best import best_run
from torchbudget.sweep.results.printing import best_text


def test_validation_decides_where_the_test_rows_disagree(runs, tables):
    table = runs("aer", lam=[1, 2, 3], seed=range(2))
    table = table.assign(test_mse=table["lam"], validation_mse=-table["lam"])
    [best] = best_settings(tables(table, keys=["lam"])).itertuples()
    assert (best.lam, best.ranked_by, best.note) == (3, "validation_mse", "")


def test_without_validation_it_says_that_it_saw_the_test_rows(runs, tables):
    made = tables(runs("aer", lam=[1, 2], seed=0).assign(test_mse=[2.0, 1.0]), keys=["lam"])
    assert "saw the test rows" in best_settings(made)["note"][0]
    assert "saw the test rows" in best_text(made)


@pytest.mark.parametrize("status", ["diverged", "dropped"])
def test_a_setting_with_an_unfinished_run_never_wins(runs, tables, status):
    table = runs("aer", lam=[1, 2], seed=range(2)).assign(test_mse=[0.1, 0.1, 0.5, 0.5])
    table.loc[0, "status"] = status
    assert best_settings(tables(table, keys=["lam"]))["lam"].tolist() == [2]


def test_a_diverged_fold_counts_against_its_setting(runs, tables):
    table = runs("aer", lam=[1, 2], seed=0).assign(validation_mse=[0.1, 0.5])
    fold = table.head(1).assign(fold=0, status="diverged")
    assert best_settings(tables(table, fold, keys=["lam"]))["lam"].tolist() == [2]


def test_where_every_setting_diverges_none_is_best_and_that_is_said(runs, tables):
    table = runs("aer", k=[2, 4], lam=[1, 2], seed=range(2)).assign(test_mse=0.5)
    table.loc[(table["k"] == 4) & (table["seed"] == 1), "status"] = "diverged"
    made, said = tables(table, keys=["k", "lam"]), r"Every setting diverged.*aer \(k = 4\)"
    with pytest.warns(UserWarning, match=said):
        assert best_settings(made)["k"].tolist() == [2]
    assert "Every setting diverged, so none is best: aer (k = 4)." in best_text(made)
    nothing = tables(table.query("k == 4").assign(status="diverged", test_mse=np.nan), keys=["k"])
    assert best_text(nothing).startswith("Every setting diverged")
    with pytest.raises(SweepError, match=said):
        best_run(nothing)


def test_500_labels_do_not_beat_39(runs, tables):
    table = runs("ss", rate=0.01, warmup=[10, 500], reg=[1, 2], seed=0)
    table = table.assign(labels_queried=[39, 41, 500, 500], validation_error=[0.3, 0.2, 0.1, 0.15])
    made = tables(table, keys=["rate", "warmup", "reg"])
    best = best_settings(made)
    assert best[["warmup", "reg"]].to_numpy().tolist() == [[10, 2], [500, 1]]
    assert best["unlike_spending"].all()
    assert "spent over a tenth apart" in best_text(made)
    # Paying more for a worse score earns no row, but is still flagged.
    made.results["validation_error"] = [0.3, 0.2, 0.25, 0.25]
    assert best_settings(made)[["warmup", "unlike_spending"]].to_numpy().tolist() == [[10, True]]


def test_priced_settings_are_alike_by_their_cost(runs, tables):
    table = runs("adaptive-moments", budget=5, n_tracked=[4, 8], seed=0)
    table = table.assign(attributes_read=[100, 300], cost=[500, 510], test_mse=[0.5, 0.4])
    best = best_settings(tables(table, keys=["budget", "n_tracked"]))
    assert best[["n_tracked", "unlike_spending"]].to_numpy().tolist() == [[8, False]]


def test_thresholds_compete_only_under_a_stated_budget(runs, tables):
    table = runs("ss", rate=[np.nan, 0.1], threshold=[1, 2], seed=0)
    best = best_settings(
        tables(table.assign(online_f1=table["threshold"]), keys=["rate", "threshold"])
    )
    assert best[["rate", "threshold"]].fillna(0).to_numpy().tolist() == [[0, 1], [0, 2], [0.1, 2]]


@pytest.mark.parametrize(
    ("rank_by", "column", "reg"),
    [("auc", "auc", 2), ("mae", "mae", 1), ("mine:gap", "gap", 2), ("-mine:gap", "gap", 1)],
)
def test_rank_by_gives_the_measure_and_its_direction(runs, tables, rank_by, column, reg):
    table = runs("mine:Band", reg=[1, 2, 3], seed=0).assign(examples_stored=1)
    table = table.assign(validation_error=[1, 1, 0], **{f"validation_{column}": [0.1, 0.9, 0.5]})
    [best] = best_settings(tables(table, keys=["reg"], rank_by=rank_by)).itertuples()
    assert (best.reg, best.ranked_by) == (reg, f"validation_{column}")


def test_a_task_that_lacks_the_measure_takes_the_next(runs, tables):
    table = runs("aer", noise=[0, 1], lam=[1, 2], seed=0)
    table = table.assign(validation_auc=[0.6, 0.7, np.nan, np.nan], validation_mse=[1, 2, 1, 2])
    best = best_settings(tables(table, keys=["lam"], data=["noise"], rank_by="auc"))
    assert best["lam"].tolist() == [2, 1]
    assert best["ranked_by"].tolist() == ["validation_auc", "validation_mse"]


def test_a_parameter_may_have_the_name_of_one_of_our_columns(runs, tables):
    table = runs("aer", score=[7, 8], place=[1, 2], seed=0).assign(test_mse=[4.0, 3, 1, 2])
    made = tables(table, keys=["score", "place"])
    assert best_settings(made)[["score_", "place", "score"]].to_numpy().tolist() == [[8, 1, 1]]
    assert "score_" in best_text(made)


def test_the_best_run_of_all_is_chosen_by_a_measure_that_all_have(runs, tables):
    aer = runs("aer", k=[2, 4], seed=[3, 5]).assign(validation_mse=0.1, validation_error=0.2)
    ss = runs("ss", rate=0.1, seed=[3, 5]).assign(validation_mse=0.9, validation_error=0.15)
    best = best_run(tables(aer, ss, keys=["k", "rate"]))
    assert (best.row["learner"], best.row["seed"]) == ("ss", 3)
    assert best.reason.endswith("validation_error, 0.15")
    with pytest.raises(SweepError, match=r"several tasks\. Choose their noise"):
        best_run(tables(aer.assign(noise=0), aer.assign(noise=1), keys=["k"], data=["noise"]))


def test_a_stalled_run_is_never_the_model(runs, tables):
    table = runs("ss", rate=0.1, reg=[1, 2], seed=range(2))
    table = table.assign(validation_error=table["reg"], status=["stalled"] * 3 + ["ok"])
    assert best_run(tables(table, keys=["rate", "reg"])).row[["reg", "seed"]].tolist() == [2, 1]
    with pytest.raises(SweepError, match="stalled before they had seen every class"):
        best_run(tables(table.assign(status="stalled"), keys=["rate", "reg"]))


def test_a_classifier_is_not_ranked_beside_a_regressor(runs, tables):
    ridge = runs("ridge", seed=0).assign(validation_mse=0.38)
    ss = runs("ss", seed=0).assign(validation_mse=0.3, validation_error=0.5)
    with pytest.raises(SweepError, match="ss took the target as classes and ridge as a quantity"):
        best_run(tables(ridge, ss))
    assert best_run(tables(ridge, ss.assign(status="stalled"))).row["learner"] == "ridge"


@pytest.mark.parametrize("flip", [1, -1])
def test_test_rows_do_not_choose_the_model_among_budgets_or_learners(runs, tables, flip):
    def chosen(*parts, **spec):
        made = tables(*parts, keys=["k"], **spec)
        return best_run(made._replace(spec=made.spec | {"data": {}})).row

    aer = runs("aer", k=[2, 4], seed=0).assign(attributes_read=[200, 400], test_mse=[flip, -flip])
    assert chosen(aer)["k"] == 4
    assert chosen(aer, edition=1)["k"] == 3 + flip  # an old directory keeps its meaning
    samplers = (
        runs(name, k=None, seed=0).assign(online_error=error, test_error=flip * error)
        for name, error in (("random-sampler", 0.3), ("ss", 0.2))
    )
    assert chosen(*samplers)["learner"] == "ss"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 9), st.integers(20, 30), st.booleans()),
        min_size=1,
        max_size=25,
    )
)
def test_every_setting_is_matched_by_a_winner_that_spent_no_more_than_a_tenth_above(entries):
    contest, loss, spent, may_win = (
        column.to_numpy() for _, column in pd.DataFrame(entries).items()
    )
    heat, place, wins = standings(contest, loss, loss, spent, may_win)
    assert not (wins & ~may_win).any()
    for own in np.flatnonzero(may_win):
        rivals = wins & (contest == contest[own])
        assert (rivals & (loss <= loss[own]) & (spent <= 1.1 * spent[own])).any()
        assert max(spent[own], spent[heat[own]]) <= 1.1 * min(spent[own], spent[heat[own]])
        ahead = may_win & (heat == heat[own]) & (place < place[own])
        assert ahead.sum() == place[own]
        assert (loss[ahead] <= loss[own]).all()
