"""A sweep's answer in a few plain lines: who wins, by how much, how surely, and what it saves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbudget.sweep.results.comparing import (
    Comparison,
    caveats,
    correct,
    differences,
    measure_of,
)
from torchbudget.sweep.results.contests import are_alike
from torchbudget.sweep.results.curves import Ranked, by_setting, mean_curves, spent_to_reach
from torchbudget.sweep.results.frames import spread
from torchbudget.sweep.results.pairing import entrants, nearest
from torchbudget.sweep.results.ranking import UNLIKE, Ranking
from torchbudget.sweep.results.wording import (
    amount,
    chance,
    describe,
    listed,
    sentence,
    title,
    to_precision,
)

RANDOM_LABELS = "random-sampler"
# The plain way to spend, against which savings are counted: the first of these that a sweep has.
CONTROLS = {"labels": [RANDOM_LABELS], "attributes": ["ridge", "lasso", "baseline"]}
LEVEL = 0.05
_MOST_LINES = 6  # of one ranking
_UNITS = {"labels_queried": "labels", "attributes_read": "reads", "cost": "in money"}


class Verdict(NamedTuple):
    lines: list[str]
    caveats: list[str]


class _Entry(NamedTuple):
    """One learner's best setting, in the sweep or in a control that was run beside it."""

    ranked: Ranked
    setting: int

    @property
    def name(self) -> str:
        return str(self.ranked.ranking.keys["learner"].iloc[self.setting])

    def standing(self, column: str) -> Any:
        return self.ranked.ranking.standings[column].iloc[self.setting]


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
        if ranking.tables.n_finished < ranking.tables.n_planned:
            notes.append("the sweep is unfinished, so this may change")
    if (n_pairs := sum(pairs["p"].count() for _, pairs in found)) > 1:
        notes.insert(0, f"noise is judged by p, which is corrected for all {n_pairs:,} pairs")
    empty = ["No finished run has a score. A sweep needs test rows or `validation` to have one."]
    return Verdict(lines or empty, [sentence(note) for note in dict.fromkeys(notes)])


def _lines(ranked: Ranked, pairs: pd.DataFrame, control: Ranked | None) -> Iterator[str]:
    ranking, winners = ranked.ranking, entrants(ranked.ranking)
    duels = _duels(ranking, pairs)
    met = winners["setting"].isin(pairs[["first", "second"]].to_numpy().ravel())
    # A learner that states no budget is spoken for by those of its settings that met another.
    met |= met.groupby([winners["task"], winners["learner"]]).transform("any") & ~winners["stated"]
    alone = winners[~met].drop_duplicates("budget")
    alone = alone.assign(winner=alone["setting"], anchor=alone["setting"], rival=-1)
    alone = alone.loc[~alone["budget"].isin(duels["budget"]), ["task", "anchor", "winner", "rival"]]
    budgets = pd.concat([duels, alone], ignore_index=True).assign(apart=False)
    budgets["size"] = ranking.standings["spent"].to_numpy()[budgets["anchor"]]
    budgets = budgets.sort_values(["task", "size"], kind="stable")
    if len(budgets) > _MOST_LINES:
        yield _tally(ranking, budgets)
        budgets = budgets.iloc[spread(len(budgets), _MOST_LINES - 1)]
    rows = budgets.to_dict("records")
    column, task_keys = measure_of(ranking).column, ranking.task_keys
    if control and control.ranking.has(column):  # it is never given a user's metric
        rows = _against(ranked, control, rows)
    for row in rows:
        winner = _Entry(ranked, row["winner"])
        rival = None
        if row["rival"] >= 0:
            rival = _Entry(control if control and row["apart"] else ranked, row["rival"])
        anchor, budget = _Entry(ranked, row["anchor"]), ranking.budget_text(row["anchor"])
        if budget and rival and not anchor.standing("stated"):
            budget = f"{anchor.name}'s {budget}"
        task = describe(ranking.keys.iloc[anchor.setting], task_keys)
        where = ", ".join(filter(None, [task, budget]))
        outcome = _outcome(winner, rival, row, column)
        saving = _saving(winner, _control_of(winner, rival, control), column)
        yield " ".join(filter(None, [f"At {where}," * bool(where), outcome, saving]))


def _duels(ranking: Ranking, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each budget's winner against its closest rival, with ``lead`` above 0 for a win."""
    lead = -measure_of(ranking).sign * pairs["difference"]
    mirrored = pairs.assign(
        first=pairs["second"],
        second=pairs["first"],
        score=pairs["other_score"],
        other_score=pairs["score"],
        spent=pairs["other_spent"],
        other_spent=pairs["spent"],
    )
    both = pd.concat([pairs.assign(lead=lead), mirrored.assign(lead=-lead)], ignore_index=True)
    both = both.rename(columns={"first": "winner", "second": "rival"})
    closest = both.sort_values("lead", kind="stable").drop_duplicates(["budget", "winner"])
    return closest.sort_values("lead", ascending=False, kind="stable").drop_duplicates("budget")


def _against(ranked: Ranked, control: Ranked, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give the control, as a rival, to the learners that have none."""
    ours, theirs = entrants(ranked.ranking), entrants(control.ranking)
    alone = ours[ours["setting"].isin([row["winner"] for row in rows if row["rival"] < 0])]
    near = nearest(alone, theirs)
    pairs = pd.DataFrame({"first": near["setting"], "second": near["setting_other"]})
    pairs = differences(ranked, control, pairs.reset_index(drop=True))
    correct([pairs])
    pairs = pairs.assign(lead=-measure_of(ranked.ranking).sign * pairs["difference"], apart=True)
    found = pairs.rename(columns={"second": "rival"}).set_index("first").to_dict("index")
    return [row | found.get(row["winner"], {}) for row in rows]


def _tally(ranking: Ranking, budgets: pd.DataFrame) -> str:
    decided = budgets[budgets["lead"] > 0]
    names = ranking.keys["learner"].to_numpy()[decided["winner"]]
    counts = (decided["p"] < LEVEL).groupby(names).agg(["size", "sum"]).nlargest(5, "size")
    wins = [f"{name} wins {n:,} ({sure:,} beyond noise)" for name, n, sure in counts.itertuples()]
    what = "tasks and budgets" if ranking.task_keys else "budgets"
    among = (
        f"Of {len(budgets):,} {what}, {listed(wins)}."
        if wins
        else f"There are {len(budgets):,} {what}."
    )
    return f"{among} Here are {_MOST_LINES - 1}, evenly spaced."


def _outcome(winner: _Entry, rival: _Entry | None, row: dict[str, Any], column: str) -> str:
    ranking, measure = winner.ranked.ranking, title(column)
    unit = _UNITS[ranking.paid]
    if rival is None:
        score, spent = ranking.mean(column)[winner.setting], amount(winner.standing("spent"))
        return f"{winner.name} has no rival: its {measure} is {score:.3g} for {spent} {unit}."
    if not row["seeds"]:
        spending = f"{amount(row['spent'])} and {amount(row['other_spent'])} {unit}"
        cause = f"they spent {spending}, and their curves have no points at equal spending"
        cause = cause if row["unlike_spending"] else "no seed has a score for both"
        return f"{winner.name} and {rival.name} cannot be compared: {cause}."
    names, scores = [winner.name, rival.name], [row["score"], row["other_score"]]
    if row["lead"] < 0:
        names, scores = names[::-1], scores[::-1]
    half, lead = (row["high"] - row["low"]) / 2, abs(row["lead"])
    ours, theirs, by, low, high = to_precision(half, *scores, lead, lead - half, lead + half)
    both = f"{measure} {ours} against {theirs}"
    if row["unlike_spending"]:
        both += f", both at {amount(min(row['spent'], row['other_spent']))} {unit} on their curves"
    if not lead:
        return f"{names[0]} and {names[1]} tie ({both})."
    if row["seeds"] < 2:
        return f"{names[0]} leads {names[1]} by {by} ({both}), but one seed cannot show noise."
    verb, noise = ("beats", "beyond") if row["p"] < LEVEL else ("leads", "within")
    p = chance(row["p"]) if row["p"] < 0.001 else f"= {chance(row['p'])}"
    sure = f"{noise} noise (95% interval {low} to {high}, p {p})"
    return f"{names[0]} {verb} {names[1]} by {by} ({both}), which is {sure}."


def _control_of(winner: _Entry, rival: _Entry | None, apart: Ranked | None) -> list[_Entry]:
    """Return the control's best settings on the winner's task. Without one, the rival stands in."""
    ranked = apart or winner.ranked
    ranking = ranked.ranking
    table = ranking.standings
    own = (table["wins"] & (table["task"] == winner.standing("task"))).to_numpy()
    for name in CONTROLS[ranking.family]:
        settings = np.flatnonzero(own & (ranking.keys["learner"] == name).to_numpy())
        if len(settings):
            chosen = [] if name == winner.name else settings[spread(len(settings), 20)]
            return [_Entry(ranked, setting) for setting in chosen]
    return [rival] if rival else []


def _saving(winner: _Entry, control: list[_Entry], column: str) -> str:
    """Say what the winner spends, and what the control does, for the same mean score."""
    if not control:
        return ""
    ranking, theirs = winner.ranked.ranking, control[0].ranked
    sign, unit, name = measure_of(ranking).sign, _UNITS[ranking.paid], control[0].name
    settings = np.array([entry.setting for entry in control])
    curves = by_setting(mean_curves(theirs, settings, [column]), column)
    score, spent = ranking.mean(column)[winner.setting], winner.standing("spent")
    ends = theirs.ranking.mean(column)[settings]
    paid = theirs.ranking.standings["spent"].to_numpy()[settings]
    if np.isnan(score) or np.isnan(ends).all():
        return ""
    if (sign * ends <= sign * score).any():
        each = [spent_to_reach(curves.get(setting), sign, score) for setting in settings]
        if np.isnan(each).all():
            return f"{name}'s curve has no point as early as that score, so no saving is counted."
        needed, which = np.nanmin(each), "the same score"
    else:  # the control never gets there, so both are taken at the control's best
        best = np.nanargmin(sign * ends)
        own = by_setting(mean_curves(winner.ranked, np.array([winner.setting]), [column]), column)
        reached = spent_to_reach(own.get(winner.setting), sign, ends[best])
        needed, which = paid[best], f"{name}'s best score, {ends[best]:.3g}"
        if np.isnan(reached):
            return f"{name} has not reached that score with {amount(paid.max())} {unit}."
        spent = reached
    counts = f"For {which}, {winner.name} spends {amount(spent)} {unit} and {name} {amount(needed)}"
    if are_alike(spent, needed):
        return f"{counts}: about the same."
    if spent > needed:
        return f"{counts}: it saves nothing."
    return f"{counts}: it saves {amount(needed - spent)} ({min(1 - spent / needed, 0.99):.0%})."
