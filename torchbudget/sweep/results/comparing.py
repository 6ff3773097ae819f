"""Differences between contestants, paired by seed and taken at equal spending."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import are_alike
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.curves import END, Ranked, Stops, mean_curves, stops_at, stops_over
from torchbudget.sweep.results.evidence import Side, estimates, noise
from torchbudget.sweep.results.frames import beside, plain
from torchbudget.sweep.results.noise import holm
from torchbudget.sweep.results.pairing import pairs_within
from torchbudget.sweep.results.ranking import Ranking, rank
from torchbudget.sweep.results.reading import Runs, open_runs
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.wording import describe

ALONG_CURVES = (
    "spending differs by over a tenth, so they are compared at the lower, along the curves"
)
IMPOSSIBLE = (
    "spending differs by over a tenth, and they cannot be compared at equal spending: no curve "
    "has points near the lower"
)
FEW_SEEDS = "an interval needs two seeds or more"
UNKNOWN_LUCK = (
    "the seeds are scored on the same rows and no scores on parts of those rows are at hand, so "
    "their luck is unknown: a new sweep with test rows stores them"
)
NO_TEST_ROWS = "there are no test rows, so this is measured on the rows that the runs had"
COLUMNS = [
    *("learner", "other", "measure", "difference", "low", "high", "p", "seeds"),
    *("spent", "other_spent", "unlike_spending", "spent_in_all", "other_spent_in_all"),
    *("setting", "other_setting", "seeds_won", "seeds_lost", "note"),
]
_NEAR_THE_BEST = 2  # standard errors, within which luck may have chosen among settings


class Comparison(NamedTuple):
    ranked: Ranked
    pairs: (
        pd.DataFrame
    )  # as ``pairs_within`` gives them, with what ``differences`` and ``judge`` add


def compare(tables: SweepTables | str | os.PathLike[str]) -> pd.DataFrame:
    """Return a row for each pair of contestants on one task at one budget, at their best settings.

    ``difference`` is ``learner`` less ``other`` in ``measure``, paired by seed. ``low`` and
    ``high`` bound its 95% interval, which covers the luck of the seeds and of the test rows. Both
    it and ``p`` are corrected for the number of rows, so it leaves out 0 just where ``p`` is below
    0.05. Learners whose spending differs by over a tenth are compared at the lower, along the
    curves; where that cannot be done, the figures are NaN. ``note`` says which.

    Args:
        tables: What ``read_sweep`` returns, or a sweep's directory, which takes far less memory.
    """
    return table_of(comparisons(open_runs(tables)))


def comparisons(runs: Runs) -> list[Comparison]:
    found = []
    for ranking in rank(runs.tables):
        if ranking.paid not in runs.tables.results:
            raise SweepError(f"comparing needs the column {ranking.paid}. Read the sweep with it.")
        ranked = Ranked(ranking, runs.points)
        found.append(Comparison(ranked, differences(ranked, ranked, pairs_within(ranking))))
    judge([comparison.pairs for comparison in found])
    return found


def differences(ours: Ranked, theirs: Ranked, pairs: pd.DataFrame) -> pd.DataFrame:
    """Add to pairs of settings the first's score less the second's, and its noise."""
    ranking, sides = ours.ranking, (ours, theirs)
    column = ranking.along_curves(ranking.measure.column)
    settings = [pairs[name].to_numpy(int) for name in ("first", "second")]
    totals = [
        side.ranking.standings["spent"].to_numpy()[own]
        for side, own in zip(sides, settings, strict=True)
    ]
    # A predictor's budget is a cap, and it is to its credit to stay below.
    unlike = ~are_alike(*totals) & (ranking.family != "prediction")
    lower = np.minimum(*totals)
    cuts = [np.where(unlike & (total > lower), lower, np.nan) for total in totals]
    if ranking.by_area:
        found = estimates(column, *_over_shared_spending(sides, settings, column))
        cuts = [np.where(unlike, lower, total) for total in totals]
    else:
        found = estimates(column, *map(_at, sides, settings, cuts, [column] * 2))
    for name, total, cut in zip(("spent", "other_spent"), totals, cuts, strict=True):
        spent = np.where(np.isnan(cut), found[name], cut)
        found[name] = np.where(found["seeds"] > 0, spent, total)
    flattery = [
        _flattery(side.ranking, own, found) for side, own in zip(sides, settings, strict=True)
    ]
    sign = ranking.measure.sign
    won, lost = (found[name] for name in ("below", "above")[::sign])
    return pairs.join(found.rename(columns={"mean": "difference"})).assign(
        # How far the truth may lie below and above the difference, noise apart.
        slack_below=flattery[sign > 0] + found["grain"],
        slack_above=flattery[sign < 0] + found["grain"],
        seeds_won=won,
        seeds_lost=lost,
        unlike_spending=unlike,
        spent_in_all=totals[0],
        other_spent_in_all=totals[1],
    )


def judge(tables: list[pd.DataFrame]) -> None:
    """Give differences ``p``, ``low`` and ``high``, corrected for the pairs in all the tables."""
    alone = []
    for table in tables:
        difference = table["difference"].to_numpy()
        slack = np.where(difference > 0, table["slack_below"], table["slack_above"])
        alone.append(noise(table).p(np.abs(difference) - slack))
    every = holm(np.concatenate([np.empty(0), *alone]))
    for table, p in zip(tables, alone, strict=True):
        widening, every = np.split(every, [len(table)])
        half = noise(table).half_width(widening)
        table["low"] = table["difference"] - half - table["slack_below"]
        table["high"] = table["difference"] + half + table["slack_above"]
        table["p"], table["widening"] = (p * widening).clip(max=1), widening


def caveats(ranking: Ranking) -> list[str]:
    """Return what qualifies every comparison of a ranking."""
    if not ranking.measure.column.startswith("test_"):
        return [NO_TEST_ROWS]
    return list(filter(None, [ranking.caveat()]))


def table_of(found: Iterable[Comparison]) -> pd.DataFrame:
    parts = [_rows(ranked.ranking, pairs) for ranked, pairs in found if len(pairs)]
    if not parts:
        return pd.DataFrame(columns=COLUMNS)
    table = pd.concat(parts, ignore_index=True)
    return table[[*table.columns.drop(COLUMNS), *COLUMNS]]


def _at(ranked: Ranked, settings: np.ndarray, cut: np.ndarray, column: str) -> Side:
    """Take each setting at its end, or on spending ``cut``.

    The place on a curve comes from its mean over seeds, so that no seed is left out for its luck.
    """
    curves = mean_curves(ranked, settings[~np.isnan(cut)], column)
    stops = [
        [(END, 1.0)] if np.isnan(spent) else stops_at(curves.get(setting), spent)
        for setting, spent in zip(settings, cut, strict=True)
    ]
    return Side.of(ranked, settings, stops)


def _over_shared_spending(
    sides: tuple[Ranked, Ranked], settings: list[np.ndarray], column: str
) -> list[Side]:
    """Take both of each pair over the spending that both their curves span."""
    ours, theirs = (
        mean_curves(side, own, column) for side, own in zip(sides, settings, strict=True)
    )
    stops: tuple[list[Stops], list[Stops]] = [], []
    for first, second in zip(*settings, strict=True):
        both = [curve for curve in (ours.get(first), theirs.get(second)) if curve]
        low = max((curve.spent[0] for curve in both), default=0)
        high = min((curve.spent[-1] for curve in both), default=0)
        for number, own in enumerate(stops):
            own.append(
                stops_over(both[number], low, high) if len(both) == 2 and low <= high else []
            )
    return list(map(Side.of, sides, settings, stops))


def _flattery(ranking: Ranking, settings: np.ndarray, found: pd.DataFrame) -> np.ndarray:
    """Return how much each winner may owe to luck that its choice and its score have in common.

    Where seeds split one table, one seed's validation rows are another's test rows. If the settings
    near the best are in truth equal, the winner's lead over their mean is that luck.
    """
    is_apart = ranking.criterion != ranking.measure
    reach = _NEAR_THE_BEST * found["of_table" if is_apart else "deviation"].fillna(0).to_numpy()
    table = ranking.standings.loc[ranking.standings["may_win"], ["heat", "score"]]
    rivals = pd.DataFrame({"heat": settings, "reach": reach}).reset_index()
    rivals = rivals[rivals["reach"] > 0].merge(table)
    lead = (rivals["score"] - ranking.standings["score"].to_numpy()[rivals["heat"]]).abs()
    near = lead[lead <= rivals["reach"]].groupby(rivals["index"]).mean()
    return near.reindex(range(len(settings)), fill_value=0).to_numpy()


def _rows(ranking: Ranking, pairs: pd.DataFrame) -> pd.DataFrame:
    anchors = pairs["anchor"].to_numpy()
    budgets = {key: mask[anchors] for key, mask in ranking.is_budget.items() if mask[anchors].any()}
    where = ranking.keys[list(dict.fromkeys([*ranking.task_keys, *budgets]))].iloc[anchors]
    where = plain(where).reset_index(drop=True)
    where = where.assign(**{key: where[key].where(mask) for key, mask in budgets.items()})
    table, axes = pairs.assign(measure=ranking.measure.column), ranking.axes()
    for side, learner, setting in (
        ("first", "learner", "setting"),
        ("second", "other", "other_setting"),
    ):
        rows = ranking.keys[["learner", *axes]].iloc[pairs[side]].to_dict("records")
        table[learner] = [ranking.name(number, short=False) for number in pairs[side]]
        table[setting] = [describe(row, axes) for row in rows]
    always = caveats(ranking)
    table["note"] = [
        "; ".join([*_own_notes(*pair), *always])
        for pair in zip(pairs["unlike_spending"], pairs["seeds"], pairs["p"], strict=True)
    ]
    return beside(where, table[COLUMNS])


def _own_notes(is_unlike: bool, n_seeds: int, p: float) -> list[str]:
    if is_unlike and not n_seeds:
        return [IMPOSSIBLE]
    doubt = FEW_SEEDS if n_seeds < 2 else UNKNOWN_LUCK
    return [ALONG_CURVES] * is_unlike + [doubt] * bool(np.isnan(p))
