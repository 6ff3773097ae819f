"""The best settings of a sweep, and the one run that stands for it as a model."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import Criterion
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.measures import TOTAL_COST
from torchbudget.sweep.results.controls import is_random
from torchbudget.sweep.results.frames import beside, plain, varying
from torchbudget.sweep.results.ranking import UNLIKE, Ranking, rank, tables_keys
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.wording import listed

_SHOWN = (
    *("test_mse", "test_error", "test_area", "test_total_cost"),
    *("attributes_read", "labels_queried", "regret", "cost"),
)
_OF_CLASSES = ("validation_error", "test_error", "online_error")
_UNCHOSEN = (
    "the one that bought most, since test rows choose nothing and no others were held out. Name "
    "another by its keys, or add validation = 0.2 to the spec"
)


class BestRun(NamedTuple):
    row: pd.Series  # of the results
    reason: str  # such as "the setting with the best mean validation_error, 0.15"


def best_settings(tables: SweepTables) -> pd.DataFrame:
    """Return the best setting, by its mean over seeds, of each contestant, budget and task.

    A contestant is a learner, with its ``strategy``, ``model`` or ``policy`` if it has one.
    ``ranked_by`` names the measure and ``score`` holds its mean. It is a validation score where
    there was a choice. A setting with a diverged or dropped run never wins.

    No setting wins by spending over a tenth more than another: the best of those that spent less
    then has a row too. ``unlike_spending`` marks such budgets, and ``note`` says so in words.
    """
    rankings = rank(tables)
    for ranking in rankings:
        unknown = f"The tables have no column {ranking.paid}, so spending is not checked."
        for sentence in ranking.failures() + [unknown] * (ranking.paid not in tables.results):
            warnings.warn(sentence, stacklevel=2)
    return best_of(tables, rankings)


def best_of(tables: SweepTables, rankings: Iterable[Ranking]) -> pd.DataFrame:
    shown = [name for name in _SHOWN if name in tables.results]
    best = []
    for ranking in rankings:
        winners = ranking.winners
        own, caveat = ranking.standings.iloc[winners], ranking.caveat()
        notes = {False: caveat, True: "; ".join(filter(None, [caveat, UNLIKE]))}
        scores = own[["seeds"]].assign(
            ranked_by=ranking.criterion.column,
            score=own["score"],
            **{name: ranking.mean(name)[winners] for name in shown},
            unlike_spending=own["unlike"],
            note=own["unlike"].map(notes),
        )
        scores.index = ranking.keys.index[winners]  # the order of the results
        best.append(beside(plain(ranking.keys.iloc[winners]), scores))
    if not any(map(len, best)):
        others = ["seeds", "ranked_by", "score", *shown, "unlike_spending", "note"]
        return pd.DataFrame(columns=[*tables_keys(tables), *others])
    return pd.concat(table for table in best if len(table)).sort_index().reset_index(drop=True)


def best_run(tables: SweepTables) -> BestRun:
    """Return the best setting over all contestants and budgets of one task.

    The run is that of its first seed which did not stall.
    """
    contenders = _contenders(tables)
    criterion, reason = _shared_criterion(contenders), ""
    # A directory of the first edition keeps its rule, as does a spec that turned validation off.
    is_first_edition = tables.spec.get("edition") == 1 or "data" not in tables.spec
    may_see_test_rows = is_first_edition or any(ranking.has_choice for ranking in contenders)
    if criterion.column.startswith("test_") and not may_see_test_rows:
        criterion = Criterion("online_error", False)
        if not all(np.isfinite(r.mean("online_error")[r.winners]).all() for r in contenders):
            reason = _UNCHOSEN
    candidates, is_ok = [], (tables.results["status"] == "ok").to_numpy()
    for ranking in contenders:
        losses = [criterion.sign * ranking.mean(criterion.column), np.zeros(len(ranking.keys))]
        if reason:
            losses = [is_random(ranking), -ranking.standings["spent"].to_numpy()]
        elif criterion.on_validation or may_see_test_rows:
            losses[1] = ranking.mean(criterion.tie_break)
        own = np.nan_to_num(np.stack(losses)[:, ranking.winners], nan=np.inf)
        first = np.lexsort(own[::-1])[0]
        row = ranking.rows[(ranking.setting == ranking.winners[first]) & is_ok[ranking.rows]][0]
        candidates.append((*own[:, first], row))
    least, _, row = min(candidates)
    reason = (
        reason or f"the setting with the best mean {criterion.column}, {criterion.sign * least:.4g}"
    )
    if criterion.column.startswith("test_"):
        reason += "; the sweep has no validation rows, so that score flatters it"
    return BestRun(tables.results.iloc[row], reason)


def _contenders(tables: SweepTables) -> list[Ranking]:
    """Return the rankings that have a winner. All of them answer one question."""
    rankings = rank(tables, stalled_may_win=False)
    if not (found := [ranking for ranking in rankings if len(ranking.winners)]):
        failures = " ".join(sentence for ranking in rankings for sentence in ranking.failures())
        if (tables.results["status"] == "stalled").any():
            failures += " Runs stalled before they had seen every class, so none is the model."
        raise SweepError(failures.strip() or "no finished run has a score to choose by.")
    # Whoever gave the prices of mistakes wants decisions by them.
    found = [r for r in found if r.criterion.column.endswith(TOTAL_COST)] or found
    if keys := varying(tables.results, tables.data_columns) or found[0].task_keys:
        raise SweepError(f"the sweep has several tasks. Choose their {', '.join(keys)}.")
    kinds = {any(map(ranking.has, _OF_CLASSES)): ranking for ranking in found}
    if len(kinds) > 1:
        classes, quantity = (
            listed([*kinds[kind].keys["learner"].unique()]) for kind in (True, False)
        )
        raise SweepError(
            f"{classes} took the target as classes and {quantity} as a quantity, so no score ranks "
            "them together. Choose a learner, or give the data a task."
        )
    return found


def _shared_criterion(rankings: list[Ranking]) -> Criterion:
    """A share of wrong classes means the same in all families, so the later ones' criteria lead.

    A model is used as it ends, whatever the area under its curve.
    """
    options = [r.criterion._replace(column=r.along_curves(r.criterion.column)) for r in rankings]
    options.reverse()
    return next((c for c in options if all(r.has(c.column) for r in rankings)), options[0])
