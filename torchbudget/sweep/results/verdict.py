"""A sweep's answer in a few plain lines: who wins, by how much, how surely, and what it saves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.contests import LIKE_SPENDING
from torchbudget.sweep.measures import TOTAL_COST
from torchbudget.sweep.results.comparing import (
    UNKNOWN_LUCK,
    Comparison,
    caveats,
    differences,
    judge,
)
from torchbudget.sweep.results.controls import controls_of, rule_key
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.frames import spread
from torchbudget.sweep.results.noise import LEVEL
from torchbudget.sweep.results.pairing import entrants
from torchbudget.sweep.results.ranking import UNLIKE, Ranking
from torchbudget.sweep.results.savings import saving
from torchbudget.sweep.results.wording import (
    amount,
    chance,
    describe,
    listed,
    sentence,
    title,
    to_precision,
    unit,
)

_MOST_LINES = 6  # of one ranking
_MOST_CONTROLS = 20
_MOST_NAMED = 12
_BY_SIDE = (("first", "second"), ("score", "other_score"), ("spent", "other_spent"))


class Verdict(NamedTuple):
    lines: list[str]
    caveats: list[str]


class _Duel(NamedTuple):
    """A setting of the sweep, and another: of the sweep, or of a control that was run beside it."""

    ours: Ranked
    theirs: Ranked
    row: dict[str, Any]  # as ``both_ways`` has it

    @property
    def names(self) -> list[str]:
        return [
            self.ours.ranking.name(self.row["first"]),
            self.theirs.ranking.name(self.row["second"]),
        ]


def verdict(found: list[Comparison], controls: dict[int, Ranked] | None = None) -> Verdict:
    """Return the verdict.

    ``controls`` holds, by a comparison's position, random labels that were run beside the sweep.
    Their tasks are numbered as the sweep's.
    """
    lines, notes = [], []
    for number, (ranked, pairs) in enumerate(found):
        ranking = ranked.ranking
        lines += [*_lines(ranked, pairs, (controls or {}).get(number)), *ranking.failures()]
        if len(ranking.winners):
            notes += caveats(ranking)
            notes += [UNLIKE] * bool(ranking.standings["unlike"].any())
        notes += [UNKNOWN_LUCK] * bool((pairs["p"].isna() & (pairs["seeds"] > 1)).any())
        if ranking.tables.n_finished < ranking.tables.n_planned:
            notes.append("the sweep is unfinished, so this may change")
    if n_pairs := sum(pairs["p"].count() for _, pairs in found):
        many = f", allowing for all {n_pairs:,} pairs" * bool(n_pairs > 1)
        notes.insert(0, f"noise is the luck of the seeds and of the test rows{many}")
    empty = ["No finished run has a score. A sweep needs test rows or `validation` to have one."]
    return Verdict(lines or empty, [sentence(note) for note in dict.fromkeys(notes)])


def both_ways(ranking: Ranking, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each pair from both sides, with the first's ``lead``: above 0 where it is better."""
    swapped = {a: b for one, other in _BY_SIDE for a, b in ((one, other), (other, one))}
    swapped |= {"seeds_won": "seeds_lost", "seeds_lost": "seeds_won"}

    def led(table: pd.DataFrame, sign: int) -> pd.DataFrame:
        ends = sign * table[["low", "high"]]
        lead = sign * table["difference"]
        return table.assign(lead=lead, low=ends.min(axis=1), high=ends.max(axis=1))

    sign = ranking.measure.sign
    return pd.concat(
        [led(pairs, -sign), led(pairs.rename(columns=swapped), sign)], ignore_index=True
    )


def _lines(ranked: Ranked, pairs: pd.DataFrame, control: Ranked | None) -> Iterator[str]:
    ranking, duels = ranked.ranking, both_ways(ranked.ranking, pairs)
    budgets = _budgets(ranking, duels)
    if len(budgets) > _MOST_LINES:
        yield _tally(ranking, budgets)
        budgets = budgets.iloc[spread(len(budgets), _MOST_LINES - 1)]
    if control and not control.ranking.has(ranking.measure.column):  # a user's metric
        control = None
    against = _against_controls(ranked, control, duels, budgets["first"].tolist())
    for row in budgets.to_dict("records"):
        winner, anchor = row["first"], row["anchor"]
        duel = _Duel(ranked, ranked, row) if row["second"] >= 0 else None
        plain, controls = against.get(winner, (None, np.empty(0, int)))
        budget = ranking.budget_text(anchor)
        if budget and (duel or plain) and not ranking.standings["stated"].iat[anchor]:
            budget = f"{ranking.name(anchor)}'s {budget}"
        where = ", ".join(
            filter(None, [describe(ranking.keys.iloc[anchor], ranking.task_keys), budget])
        )
        said = [f"At {where},"] * bool(where)
        if not plain and duel and _may_stand_in(ranking, row):
            plain, controls = duel, np.array([row["second"]])
        if plain:
            said += [_outcome(plain), _saving(plain, controls)]
        if not plain or (duel and duel.names != plain.names):
            said.append(_outcome(duel) if duel else _alone(ranking, winner))
        yield " ".join(filter(None, said))
        yield from _field(ranking, duels[duels["budget"] == row["budget"]])


def _budgets(ranking: Ranking, duels: pd.DataFrame) -> pd.DataFrame:
    """Return each budget's winner against its closest rival, which is -1 if it has none."""
    closest = duels.sort_values("lead", kind="stable").drop_duplicates(["budget", "first"])
    # Of predictors that cannot be told apart, the one that stays well below its cap leads.
    is_cheaper = (closest["p"] >= LEVEL) & (
        LIKE_SPENDING * closest["spent"] < closest["other_spent"]
    )
    is_cheaper &= ranking.family == "prediction" and _counts_savings(ranking)
    best = closest.assign(is_cheaper=is_cheaper).sort_values(
        ["is_cheaper", "lead"], ascending=False
    )
    best = best.drop_duplicates("budget")
    winners = entrants(ranking)
    met = winners["setting"].isin(duels["first"])
    # A contestant that states no budget is spoken for by those of its settings that met another.
    own = [winners["task"], winners["contestant"]]
    met |= met.groupby(own).transform("any") & ~winners["stated"]
    alone = winners[~met & ~winners["budget"].isin(best["budget"])].drop_duplicates("budget")
    alone = alone[["task", "budget"]].assign(
        first=alone["setting"], anchor=alone["setting"], second=-1
    )
    budgets = pd.concat([best, alone], ignore_index=True)
    budgets["size"] = ranking.standings["spent"].to_numpy()[budgets["anchor"]]
    return budgets.sort_values(["task", "size"], kind="stable")


def _against_controls(
    ranked: Ranked, apart: Ranked | None, duels: pd.DataFrame, winners: list[int]
) -> dict[int, tuple[_Duel, np.ndarray]]:
    """Return, for the winners that have a control, their duel with it and all its settings."""
    ranking, found = ranked.ranking, {}
    for theirs in filter(None, (ranked, apart)):
        unmet, controls = [], {}
        for winner in (winner for winner in dict.fromkeys(winners) if winner not in found):
            own = controls[winner] = controls_of(ranking, winner, theirs.ranking)
            met = duels[(duels["first"] == winner) & duels["second"].isin(own)]
            if theirs is ranked and len(met):
                found[winner] = _Duel(ranked, ranked, met.to_dict("records")[0]), own
            elif len(own) and not (theirs is ranked and winner in own):
                sizes = np.log1p(theirs.ranking.standings["spent"].to_numpy()[own])
                gaps = np.abs(sizes - np.log1p(ranking.standings["spent"].iat[winner]))
                unmet.append((winner, own[gaps.argmin()]))
        if unmet:
            pairs = differences(ranked, theirs, pd.DataFrame(unmet, columns=["first", "second"]))
            judge([pairs])
            for row in both_ways(ranking, pairs)[: len(pairs)].to_dict("records"):
                found[row["first"]] = _Duel(ranked, theirs, row), controls[row["first"]]
    return found


def _may_stand_in(ranking: Ranking, row: dict[str, Any]) -> bool:
    """Whether the rival serves for a missing control. A stream sampler never does for a pool."""
    is_alike = rule_key(ranking, row["first"]) == rule_key(ranking, row["second"])
    return is_alike and not len(controls_of(ranking, row["first"]))


def _counts_savings(ranking: Ranking) -> bool:
    """A cost of tests and mistakes holds the saving already."""
    return not ranking.measure.column.endswith(TOTAL_COST)


def _tally(ranking: Ranking, budgets: pd.DataFrame) -> str:
    decided = budgets[budgets["lead"] > 0]
    names = np.array([ranking.name(setting) for setting in decided["first"]])
    counts = (decided["p"] < LEVEL).groupby(names).agg(["size", "sum"]).nlargest(5, "size")
    wins = [
        f"{name} leads at {n:,} ({sure:,} beyond noise)" for name, n, sure in counts.itertuples()
    ]
    what = f"{len(budgets):,} {'tasks and budgets' if ranking.task_keys else 'budgets'}"
    among = f"Of {what}, {listed(wins)}." if wins else f"There are {what}."
    return f"{among} Here are {_MOST_LINES - 1}, evenly spaced."


def _field(ranking: Ranking, duels: pd.DataFrame) -> Iterator[str]:
    """Say how each of several strategies or policies at one budget does against its control."""
    groups: dict[str, list[str]] = {"better": [], "within noise": [], "worse": []}
    controls = set()
    for setting, own in duels.groupby("first"):
        if rule := rule_key(ranking, setting):
            met = own[own["second"].isin(controls_of(ranking, setting)) & own["p"].notna()]
            for row in met[:1].itertuples():
                word = "within noise" if row.p >= LEVEL else "better" if row.lead > 0 else "worse"
                groups[word].append(ranking.name(setting))
                controls.add(str(ranking.keys[rule].iat[row.second]))
    n_named, n_sure = sum(map(len, groups.values())), len(groups["better"] + groups["worse"])
    if n_named > 2 or (n_named == 2 and n_sure):
        said = [
            f"{listed(own[:_MOST_NAMED], len(own))} {'are' if own[1:] else 'is'} {word}"
            for word, own in groups.items()
            if own
        ]
        yield f"Against {listed(sorted(controls))} on the same model there, {'; '.join(said)}."


def _alone(ranking: Ranking, setting: int) -> str:
    column, spent = ranking.measure.column, amount(ranking.standings["spent"].iat[setting])
    score = f"its {title(column)} is {ranking.mean(column)[setting]:.3g}"
    return f"{ranking.name(setting)} has no rival: {score} for {spent} {_unit(ranking)}."


def _outcome(duel: _Duel) -> str:
    ranking, row, names = duel.ours.ranking, duel.row, duel.names
    scores, spent = (
        [row["score"], row["other_score"]],
        [amount(row["spent"]), amount(row["other_spent"])],
    )
    if not row["seeds"]:
        bill = f"{listed(spent)} {_unit(ranking)}"
        cause = f"they spent {bill}, and their curves have no points at equal spending"
        cause = cause if row["unlike_spending"] else "no seed has a score for both"
        return f"{listed(names)} cannot be compared: {cause}."
    ends = row["low"], row["high"]
    if row["lead"] < 0:
        names, scores, spent, ends = names[::-1], scores[::-1], spent[::-1], (-ends[1], -ends[0])
    # However wide the interval, a score keeps two digits.
    half = min((ends[1] - ends[0]) / 2, max(map(abs, scores)) or np.inf)
    ours, theirs, by, low, high = to_precision(half, *scores, abs(row["lead"]), *ends)
    both = f"{title(ranking.measure.column)} {ours} against {theirs}"
    if row["unlike_spending"]:
        lower = amount(min(row["spent"], row["other_spent"]))
        both += f", both at {lower} {_unit(ranking)} on their curves"
    elif ranking.family == "prediction":
        both += f", spending {listed(spent)} {_unit(ranking)}"
    if not row["lead"]:
        return f"{listed(names)} tie ({both})."
    if np.isnan(row["p"]):
        why = "one seed cannot show noise" if row["seeds"] < 2 else "that may be luck"
        return f"{names[0]} leads {names[1]} by {by} ({both}), but {why}."
    p = chance(row["p"]) if row["p"] < 0.001 else f"= {chance(row['p'])}"
    figures = f"(95% interval {low} to {high}, p {p})"
    if row["p"] < LEVEL:
        return f"{names[0]} beats {names[1]} by {by} ({both}), which is beyond noise {figures}."
    return f"{listed(names)} cannot be told apart ({both}): {by} is within noise {figures}."


def _saving(duel: _Duel, controls: np.ndarray) -> str:
    """Say what the winner spends, and what the control does, for the same mean score."""
    ranking, row, (ours, theirs) = duel.ours.ranking, duel.row, duel.names
    is_ahead = bool(row["p"] < LEVEL and row["lead"] > 0)
    if not _counts_savings(ranking) or not (is_ahead or ranking.family == "prediction"):
        return ""
    controls = controls[spread(len(controls), _MOST_CONTROLS)]
    slack = max(row["slack_below"], row["slack_above"])
    found = saving(duel.ours, row["first"], duel.theirs, controls, row["widening"], slack)
    if not found or found.low < 0.01:
        return "The curves are too close, or too short, to count a saving." * is_ahead
    share, low, high = (
        f"{min(s, 0.99):.0%}" for s in (1 - found.spent / found.needed, found.low, found.high)
    )
    over = "" if found.is_reached else "over "
    [level] = to_precision((row["high"] - row["low"]) / 2, found.score)
    score = f"{title(ranking.along_curves(ranking.measure.column))} {level}"
    return (
        f"For {score}, {ours} spends {amount(found.spent)} {_unit(ranking)} and {theirs} "
        f"{over}{amount(found.needed)}: it saves {over}{share} "
        f"(95% interval {f'{low} to {high}' if found.high < 1 else f'{low} or more'})."
    )


def _unit(ranking: Ranking) -> str:
    return unit(ranking.paid, ranking.family)
