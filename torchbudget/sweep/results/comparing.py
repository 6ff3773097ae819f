"""Differences between learners, paired by seed and taken at equal spending."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.contests import Criterion, are_alike
from torchbudget.sweep.results.curves import (
    Place,
    Ranked,
    by_setting,
    mean_curves,
    place_of,
    points_of,
)
from torchbudget.sweep.results.frames import beside, half_width, plain
from torchbudget.sweep.results.pairing import pairs_within
from torchbudget.sweep.results.ranking import Ranking, rank
from torchbudget.sweep.results.reading import Runs, open_runs
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.terms import Terms
from torchbudget.sweep.results.wording import describe

ALONG_CURVES = (
    "spending differs by over a tenth, so they are compared at the lower, along the curves"
)
IMPOSSIBLE = (
    "spending differs by over a tenth, and they cannot be compared at equal spending: no curve "
    "has points near the lower"
)
FEW_SEEDS = "an interval needs two seeds or more"
NO_TEST_ROWS = "there are no test rows, so this is measured on what chose the settings"
TEST_ROWS = {
    "shared": "the seeds share one test set, so an interval covers the seeds and not that set",
    "split": "the seeds split one set of rows, so an interval covers the seeds and not that set",
    "unknown": "where seeds share one test set, an interval covers the seeds and not that set",
    "drawn": "",
}
COLUMNS = [
    *("learner", "other", "measure", "difference", "low", "high", "p", "seeds"),
    *("spent", "other_spent", "unlike_spending", "spent_in_all", "other_spent_in_all"),
    *("setting", "other_setting", "note"),
]


class Comparison(NamedTuple):
    ranked: Ranked
    pairs: pd.DataFrame  # as ``pairs_within`` gives them, with what ``differences`` adds, and p


def compare(tables: SweepTables | str | os.PathLike[str]) -> pd.DataFrame:
    """Return a row for each pair of learners on one task at one budget, each at its best setting.

    ``difference`` is ``learner`` less ``other`` in ``measure``, paired by seed. ``low`` and
    ``high`` bound its 95% interval, and ``p`` is corrected for the number of rows by Holm's
    method. Learners whose spending differs by over a tenth are compared at the lower, along the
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
    correct([comparison.pairs for comparison in found])
    return found


def measure_of(ranking: Ranking) -> Criterion:
    """Return the criterion's counterpart on the test rows, or itself if there are none."""
    criterion = ranking.criterion
    on_test = criterion._replace(column="test_" + criterion.column.removeprefix("validation_"))
    return on_test if criterion.on_validation and ranking.has(on_test.column) else criterion


def differences(ours: Ranked, theirs: Ranked, pairs: pd.DataFrame) -> pd.DataFrame:
    """Add to pairs of settings the first's score less the second's, and its uncorrected ``p``."""
    column, sides = measure_of(ours.ranking).column, ((ours, "first"), (theirs, "second"))
    totals = [side.ranking.standings["spent"].to_numpy()[pairs[name]] for side, name in sides]
    unlike, lower = ~are_alike(*totals), np.minimum(*totals)
    first, second = (
        _by_seed(side, column, pairs[name].to_numpy(), np.where(unlike & (all_ > lower), lower, -1))
        for (side, name), all_ in zip(sides, totals, strict=True)
    )
    both = first.merge(second, on=["pair", "seed"], suffixes=("", "_other")).dropna()
    both["difference"] = both["score"] - both["score_other"]
    groups, index = both.groupby("pair"), range(len(pairs))
    means = groups.mean().reindex(index)
    count = groups.size().reindex(index, fill_value=0).to_numpy()
    difference = means["difference"].to_numpy()
    deviation = groups["difference"].std().reindex(index).to_numpy()
    half = half_width(deviation, count)
    return pairs.assign(
        score=means["score"].to_numpy(),
        other_score=means["score_other"].to_numpy(),
        difference=difference,
        low=difference - half,
        high=difference + half,
        p=_p_values(difference, deviation, count),
        seeds=count,
        spent=np.where(count > 0, means["spent"], totals[0]),
        other_spent=np.where(count > 0, means["spent_other"], totals[1]),
        unlike_spending=unlike,
        spent_in_all=totals[0],
        other_spent_in_all=totals[1],
    )


def correct(tables: list[pd.DataFrame]) -> None:
    """Correct each table's ``p`` for the number of pairs in all of them, by Holm's method."""
    p = np.concatenate([np.empty(0), *(table["p"] for table in tables)])
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    for table in tables:
        table["p"], p = p[: len(table)], p[len(table) :]


def caveats(ranking: Ranking) -> list[str]:
    """Return what qualifies every comparison of a ranking."""
    measure = measure_of(ranking)
    if not measure.column.startswith("test_"):
        return [NO_TEST_ROWS]
    test_rows = TEST_ROWS[Terms.attached(ranking.tables.results).test_rows]
    return list(filter(None, [ranking.caveat(), test_rows]))


def table_of(found: Iterable[Comparison]) -> pd.DataFrame:
    parts = [_rows(ranking, pairs) for (ranking, _), pairs in found if len(pairs)]
    if not parts:
        return pd.DataFrame(columns=COLUMNS)
    table = pd.concat(parts, ignore_index=True)
    return table[[*table.columns.drop(COLUMNS), *COLUMNS]]


def _rows(ranking: Ranking, pairs: pd.DataFrame) -> pd.DataFrame:
    anchors = pairs["anchor"].to_numpy()
    budgets = {key: mask[anchors] for key, mask in ranking.is_budget.items() if mask[anchors].any()}
    where = ranking.keys[list(dict.fromkeys([*ranking.task_keys, *budgets]))].iloc[anchors]
    where = plain(where).reset_index(drop=True)
    where = where.assign(**{key: where[key].where(mask) for key, mask in budgets.items()})
    table, axes = pairs.assign(measure=measure_of(ranking).column), ranking.axes()
    for side, learner, setting in (
        ("first", "learner", "setting"),
        ("second", "other", "other_setting"),
    ):
        rows = ranking.keys[["learner", *axes]].iloc[pairs[side]].to_dict("records")
        table[learner] = [row["learner"] for row in rows]
        table[setting] = [describe(row, axes) for row in rows]
    always = caveats(ranking)
    table["note"] = [
        "; ".join([*_own_notes(*pair), *always])
        for pair in zip(pairs["unlike_spending"], pairs["seeds"], strict=True)
    ]
    return beside(where, table[COLUMNS])


def _own_notes(is_unlike: bool, n_seeds: int) -> list[str]:
    if is_unlike and not n_seeds:
        return [IMPOSSIBLE]
    return [ALONG_CURVES] * is_unlike + [FEW_SEEDS] * (n_seeds < 2)


def _by_seed(ranked: Ranked, column: str, settings: np.ndarray, cut: np.ndarray) -> pd.DataFrame:
    """Return each pair's ``score`` and ``spent`` by seed: at the end, or on spending ``cut``.

    The place on a curve comes from its mean over seeds, so that no seed is left out for its luck.
    """
    ranking = ranked.ranking
    seeds = ranking.tables.results["seed"].to_numpy()[ranking.rows]
    wanted = pd.DataFrame({"pair": np.arange(len(settings)), "setting": settings})
    runs = np.flatnonzero(np.isin(ranking.setting, settings[cut < 0]))
    ends = {"score": ranking.values(column)[runs], "spent": ranking.values(ranking.paid)[runs]}
    ends |= {"setting": ranking.setting[runs], "seed": seeds[runs]}
    found = wanted[cut < 0].merge(pd.DataFrame(ends))[["pair", "seed", "score", "spent"]]

    curves = by_setting(mean_curves(ranked, settings[cut >= 0], [column]), column)
    places = {p: place_of(curves.get(settings[p]), cut[p]) for p in np.flatnonzero(cut >= 0)}
    stops = [(p, settings[p], *stop) for p, at in places.items() if at for stop in _stops(at)]
    if not stops:
        return found
    needed, pieces = pd.DataFrame(stops, columns=["pair", "setting", "step", "weight"]), []
    names = ["step", column, ranking.paid]
    for runs, (step, score, spent) in points_of(ranked, needed["setting"].unique(), names):
        piece = {"setting": ranking.setting[runs], "step": step, "seed": seeds[runs]}
        piece = pd.DataFrame(piece | {"score": score, "spent": spent}).merge(needed)
        piece["score"] *= piece["weight"]
        sums = piece.groupby(["pair", "seed"])[["score", "spent", "weight"]].sum(min_count=1)
        pieces.append(sums[np.isclose(sums["weight"], 1)].drop(columns="weight").reset_index())
    along = pd.concat(pieces, ignore_index=True)
    between = [pair for pair, at in places.items() if at and at.weight]
    along["spent"] = along["spent"].mask(along["pair"].isin(between), cut[along["pair"]])
    return pd.concat([found, along], ignore_index=True)


def _stops(place: Place) -> list[tuple[float, float]]:
    stops = [(place.before, 1 - place.weight), (place.after, place.weight)]
    return [(step, weight) for step, weight in stops if weight > 0]


def _p_values(mean: np.ndarray, deviation: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return two-sided p-values by Student's t."""
    with np.errstate(invalid="ignore", divide="ignore"):
        p = 2 * stdtr(count - 1, -np.abs(mean) * np.sqrt(count) / deviation)
    # Counts of mistakes can differ by the same number on each of a few seeds by chance. That
    # leaves t no spread to go by, and only the agreement of the signs to test.
    by_signs = np.where(mean == 0, 1.0, 0.5 ** (count - 1.0))
    return np.where(deviation <= 1e-9 * np.abs(mean), by_signs, p)
