"""Which of the best settings a figure shows, in what style, and their means with intervals."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from torchbudget.report.drawing import COLOURS, CONTROL, MARKERS
from torchbudget.sweep.results.controls import controls_of, is_random, rule_key
from torchbudget.sweep.results.curves import END, Ranked, mean_points
from torchbudget.sweep.results.evidence import Side, intervals
from torchbudget.sweep.results.frames import spread
from torchbudget.sweep.results.wording import describe

MAX_CONTESTANTS = 20
_MAX_LINES = 8
_MAX_BUDGETS = 40
_MAX_POINTS = 100
_DASHES = ("-", "-.", ":")
_RANDOM_STYLES = (("black", "x"), ("#555555", "+"), ("#888888", "1"))

_Style: TypeAlias = dict[str, Any]


class Line(NamedTuple):
    label: str
    details: str  # the tuned parameters, which a paper's legend has no room for
    means: pd.DataFrame  # of examples_seen, spent and each score, with half its interval as _half
    style: _Style


class Source:
    """A ranking, with the means of those of its settings that are drawn."""

    def __init__(self, ranked: Ranked, scores: list[str]) -> None:
        self.ranked, self.ranking, self._scores = ranked, ranked.ranking, scores
        self._axes, self._means = self.ranking.axes(), pd.DataFrame()

    def by_spending(self, settings: np.ndarray) -> np.ndarray:
        return settings[np.argsort(self.spent(settings), kind="stable")]

    def spent(self, settings: np.ndarray) -> np.ndarray:
        return self.ranking.standings["spent"].to_numpy()[settings]

    def read(self, curves: list[int], ends: list[int]) -> None:
        points = mean_points(self.ranked, np.array(curves, int), self._scores[0]).reset_index()
        thinned = [own.iloc[spread(len(own), _MAX_POINTS)] for _, own in points.groupby("setting")]
        last = np.unique(np.array(ends, int))
        thinned.append(pd.DataFrame({"setting": last, "step": END, "spent": self.spent(last)}))
        means = pd.concat(thinned, ignore_index=True)
        side = Side.at(self.ranked, means["setting"].to_numpy(), means["step"].to_numpy())
        for score in self._scores:
            found = intervals(score, side)
            means[score], means[f"{score}_half"] = found["mean"], found["high"] - found["mean"]
        self._means = means.reindex(columns=means.columns.union(points.columns))

    def curve(self, setting: int, style: _Style, with_budget: bool) -> Line:
        ranking, means = self.ranking, self._means
        named = [*ranking.is_contestant.items(), *ranking.is_budget.items()]
        tuned = [key for key in self._axes if not any(key == k and on[setting] for k, on in named)]
        label = [ranking.name(setting), ranking.budget_text(setting) * with_budget]
        points = means[(means["setting"] == setting) & (means["step"] != END)]
        details = describe(ranking.keys.iloc[setting], tuned)
        return Line(", ".join(filter(None, label)), details, points, style)

    def ends(self, settings: np.ndarray, style: _Style) -> Line:
        means = self._means[self._means["step"] == END].set_index("setting")
        return Line(self.ranking.name(settings[0]), "", means.loc[settings], style)


class Sources(NamedTuple):
    sweep: Source
    control: Source | None


class _Entry(NamedTuple):
    """One contestant in one figure."""

    source: Source
    curves: list[tuple[int, _Style]]
    budgets: np.ndarray
    style: _Style


def chosen_lines(
    sources: Sources, figures: list[np.ndarray]
) -> list[tuple[list[Line], list[Line]]]:
    """Return for each figure's settings their curves, and each contestant's last scores."""
    entries = [list(_entries(sources, settings)) for settings in figures]
    for source in filter(None, sources):
        own = [entry for figure in entries for entry in figure if entry.source is source]
        curves = [setting for entry in own for setting, _ in entry.curves]
        source.read(curves, [setting for entry in own for setting in entry.budgets])
    found = []
    for figure in entries:
        # A pool's one budget is where its curve ends.
        is_plain = all(
            len(e.budgets) == 1 and rule_key(e.source.ranking, e.budgets[0]) for e in figure
        )
        lines = [e.source.curve(*curve, not is_plain) for e in figure for curve in e.curves]
        found.append((lines, [e.source.ends(e.budgets, e.style) for e in figure]))
    return found


def _entries(sources: Sources, settings: np.ndarray) -> Iterator[_Entry]:
    """Marker and dashes tell any two lines apart, with no need of colour. The control is last."""
    sweep, ranking = sources.sweep, sources.sweep.ranking
    contestant = ranking.standings["contestant"].to_numpy()
    source, controls = _control(sources, settings)
    others = np.setdiff1d(settings, controls) if source is sweep else settings
    numbers = np.unique(contestant[others])[:MAX_CONTESTANTS]
    is_alone = len(numbers) == 1
    most = _MAX_LINES if is_alone else np.clip(_MAX_LINES // max(len(numbers), 1), 2, len(_DASHES))
    for number, own in enumerate(numbers):
        budgets, curves = sweep.by_spending(others[contestant[others] == own]), []
        drawn = budgets[spread(len(budgets), most)] if len(numbers) <= 4 else budgets[-1:]
        for place, setting in enumerate(drawn):
            dashes = _DASHES[(place + number // len(COLOURS)) % len(_DASHES)]
            curves.append((setting, _style(place if is_alone else number) | {"linestyle": dashes}))
        yield _Entry(sweep, curves, budgets[spread(len(budgets), _MAX_BUDGETS)], _style(number))
    if len(controls := source.by_spending(controls)):
        # Those whose counts are nearest to the others'.
        counts = np.log1p(source.spent(controls))
        wanted = np.log1p(sweep.spent(others)) if len(others) else counts
        nearest = np.unique(np.searchsorted((counts[1:] + counts[:-1]) / 2, wanted))
        drawn = controls[nearest[spread(len(nearest), len(_RANDOM_STYLES))][::-1]]
        styles = [CONTROL | {"color": c, "marker": m, "markersize": 4.5} for c, m in _RANDOM_STYLES]
        budgets = controls[spread(len(controls), _MAX_BUDGETS)]
        yield _Entry(source, list(zip(drawn, styles, strict=False)), budgets, styles[0])


def _control(sources: Sources, settings: np.ndarray) -> tuple[Source, np.ndarray]:
    """Return the settings of a figure's one contestant that chooses at random."""
    ranking = sources.sweep.ranking
    if sources.control:
        each = (controls_of(ranking, setting, sources.control.ranking) for setting in settings)
        if (found := next(filter(len, each), None)) is not None:
            return sources.control, found
    random = settings[is_random(ranking)[settings]]
    contestant = ranking.standings["contestant"].to_numpy()[random]
    return sources.sweep, random[contestant == contestant[0]] if len(random) else random


def _style(number: int) -> _Style:
    turn, own = divmod(number, len(COLOURS))
    hollow = {"markerfacecolor": "white"} if number % 2 else {}
    return {"color": COLOURS[own], "marker": MARKERS[own], "linestyle": _DASHES[turn], **hollow}
