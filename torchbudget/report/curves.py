"""Scores against examples and against what was paid, for the best setting at each budget."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL, MARKERS
from torchbudget.report.page import Page
from torchbudget.sweep.results.comparing import measure_of
from torchbudget.sweep.results.curves import Ranked, mean_curves
from torchbudget.sweep.results.frames import spread
from torchbudget.sweep.results.ranking import Ranking
from torchbudget.sweep.results.verdict import RANDOM_LABELS
from torchbudget.sweep.results.wording import describe, shorten, title

MAX_TASKS = 8
_MAX_LINES = 8
_MAX_LEARNERS = 20
_MAX_BUDGETS = 40
_MAX_MARKERS = 10
_DASHES = ("-", "-.", ":")
_RANDOM_STYLES = (("black", "x"), ("#555555", "+"), ("#888888", "1"))
_SCORES = {
    "attributes": ("test_mse", "test_error", "risk", "validation_mse"),
    "labels": ("test_error", "regret", "online_f1", "online_error", "validation_error"),
}


class _Line(NamedTuple):
    label: str
    details: str  # the tuned parameters, which a paper's legend has no room for
    means: pd.DataFrame  # as ``mean_curves`` has them
    style: dict[str, Any]


class _Plot(NamedTuple):
    name: str
    x: str
    x_title: str
    lines: list[_Line]


class _Source:
    """A ranking, with the mean curves and the last scores of the settings that may be drawn."""

    def __init__(self, ranked: Ranked, scores: list[str]) -> None:
        self.ranked, self.ranking, self.scores = ranked, ranked.ranking, scores
        winners = self.ranking.winners
        self.axes = self.ranking.axes()
        self.best = self.ranking.standings.iloc[winners][["task", "spent"]]
        self.best["learner"] = self.ranking.keys["learner"].to_numpy()[winners]
        for score in scores:
            ends = self.ranking.interval(score).iloc[winners]
            self.best[score], self.best[f"{score}_half"] = ends["mean"], ends["high"] - ends["mean"]
        self.best = self.best.sort_values("spent", kind="stable")
        self.curves = pd.DataFrame()

    def read(self, settings: list[int]) -> None:
        self.curves = mean_curves(self.ranked, np.array(settings, int), self.scores)

    def line(self, setting: int, style: dict[str, Any]) -> _Line:
        row, budget = self.ranking.keys.iloc[setting], self.ranking.budget_text(setting)
        is_budget = self.ranking.is_budget
        tuned = [key for key in self.axes if key not in is_budget or not is_budget[key][setting]]
        means = self.curves[self.curves.index.get_level_values("setting") == setting]
        label = f"{row['learner']}{', ' * bool(budget)}{budget}"
        return _Line(label, describe(row, tuned), means, style)


def scores_of(ranking: Ranking) -> list[str]:
    """Return the two scores to show: the one that comparisons use, and the family's next."""
    options = dict.fromkeys([measure_of(ranking).column, *_SCORES[ranking.family]])
    return [name for name in options if ranking.has(name)][:2]


def shown_winners(ranking: Ranking) -> np.ndarray:
    """Return the best settings of the tasks that get a figure."""
    task = ranking.standings["task"].to_numpy()[ranking.winners]
    tasks = np.unique(task)
    return ranking.winners[np.isin(task, tasks[spread(len(tasks), MAX_TASKS)])]


def add_curves(
    page: Page, sweep: Ranked, control: Ranked | None, name: str, figures: str | None
) -> None:
    """Add a figure for each task. ``control`` stands in where the sweep has no RandomSampler."""
    ranking, scores = sweep.ranking, scores_of(sweep.ranking)
    own = _Source(sweep, scores)
    random = _Source(control, scores) if control else own
    tasks = np.unique(ranking.standings["task"].to_numpy()[shown_winners(ranking)])
    if own.best["task"].nunique() > MAX_TASKS:
        page.text(f"Curves are drawn for {MAX_TASKS} of the data settings, evenly spaced.")
    names = sorted(set(own.best["learner"]) - {RANDOM_LABELS})
    if len(names) > _MAX_LEARNERS:
        page.text(f"Curves are drawn for the first {_MAX_LEARNERS} of the learners.")
    names, chosen = names[:_MAX_LEARNERS], []
    for task in tasks:
        ours = own.best[(own.best["task"] == task) & own.best["learner"].isin(names)]
        theirs = random.best.query("task == @task and learner == @RANDOM_LABELS")
        lines = [(own, *line) for line in _styles(ours, names)]
        chosen.append((ours, theirs, lines + [(random, *s) for s in _random_styles(theirs, ours)]))
    for source in {own, random}:
        source.read([setting for *_, lines in chosen for s, setting, _ in lines if s is source])

    paid, task_keys = title(ranking.paid), ranking.task_keys
    for number, (task, (ours, theirs, lines)) in enumerate(zip(tasks, chosen, strict=True), 1):
        if not lines:
            continue
        curves = [source.line(setting, style) for source, setting, style in lines]
        plots = [
            _Plot("examples", "examples_seen", title("examples_seen"), curves),
            _Plot("spending", "spent", paid, curves),
        ]
        if ours["learner"].duplicated().any() or len(theirs) > 1:
            ends = list(_ends(ours, theirs, names))
            plots.append(_Plot("budgets", "spent", f"{paid} in all, budget by budget", ends))
        first = own.best.index[own.best["task"] == task][0]
        where = describe(ranking.keys.iloc[first], task_keys)
        _add_figure(page, f"curves-{name}-{number}", plots, scores, where)
        for plot in plots * bool(figures):
            for score in scores:
                stem = drawing.file_name("curves", name, number, score, plot.name)
                _write_for_paper(page, f"{stem}.{figures}", plot, score)


def _add_figure(page: Page, stem: str, plots: list[_Plot], scores: list[str], where: str) -> None:
    path, width = page.folder / f"{stem}.png", len(plots)
    height = 3.0 + 0.09 * len(plots[0].lines) / len(scores)
    with drawing.figure(path, width, len(scores), (12 / width, height)) as panels:
        cells = [(plot, score) for score in scores for plot in plots]
        for panel, (plot, score) in zip(panels, cells, strict=True):
            _draw(panel, plot, score)
        for panel in panels[2::width] if width > 2 else []:
            panel.legend(*_handles(panel, [shorten(line.label, 40) for line in plots[2].lines]))
        labels = [", ".join(filter(None, line[:2])) for line in plots[0].lines]
        handles = _handles(panels[0], [shorten(label, 90) for label in labels])
        panels[0].figure.legend(*handles, loc="outside lower center", ncols=2)
    page.picture(
        path,
        f"The best setting at each budget{', for ' * bool(where)}{where}. Lines are means over "
        "seeds, and bands their 95% intervals.",
    )


def _write_for_paper(page: Page, name: str, plot: _Plot, score: str) -> None:
    labels = [line.label for line in plot.lines]
    labels = [  # one budget can have several winners, which only their other keys tell apart
        shorten(f"{label}, {line.details}" if labels.count(label) > 1 else label, 48)
        for label, line in zip(labels, plot.lines, strict=True)
    ]
    columns = 2 if max(map(len, labels)) <= 19 else 1
    with drawing.paper_figure(
        page.folder / name, 2.2 + 0.13 * math.ceil(len(labels) / columns)
    ) as panel:
        _draw(panel, plot, score)
        panel.figure.legend(*_handles(panel, labels), loc="outside lower center", ncols=columns)


def _handles(panel: Axes, labels: list[str]) -> tuple[list[Any], list[str]]:
    # A space, since matplotlib leaves out of a legend a label that starts with "_".
    return list(panel.lines), [f" {label}" if label[0] == "_" else label for label in labels]


def _draw(panel: Axes, plot: _Plot, score: str) -> None:
    shade = np.clip(0.5 / len(plot.lines), 0.07, 0.16)  # bands that overlap must not hide lines
    for label, _, means, style in plot.lines:
        means = means[(means[plot.x] > 0) & means[score].notna()]
        mean, half = means[score], means[f"{score}_half"].fillna(0)
        summary = pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})
        every = math.ceil(len(means) / _MAX_MARKERS) or 1
        drawing.band(panel, means[plot.x], summary, label, shade=shade, markevery=every, **style)
    panel.set(xlabel=plot.x_title, ylabel=shorten(title(score), 36))
    low, high = panel.dataLim.intervaly  # of the bands too, which a log axis would cut off at 0
    drawing.log_scale(panel, "xy" if 0 < 20 * low < high else "x")


def _styles(best: pd.DataFrame, names: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the settings to draw. Marker and dashes tell any two apart, with no need of colour."""
    is_alone = len(names) == 1
    most = _MAX_LINES if is_alone else np.clip(_MAX_LINES // max(len(names), 1), 2, len(_DASHES))
    for number, name in enumerate(names):
        budgets = best.index[best["learner"] == name]
        for place, row in enumerate(spread(len(budgets), most if len(names) <= 4 else 1)):
            style = _style(place) if is_alone else _style(number)
            dashes = _DASHES[(place + number // len(COLOURS)) % len(_DASHES)]
            yield budgets[row], style | {"linestyle": dashes}


def _style(number: int) -> dict[str, Any]:
    turn, own = divmod(number, len(COLOURS))
    hollow = {"markerfacecolor": "white"} if number % 2 else {}
    return {"color": COLOURS[own], "marker": MARKERS[own], "linestyle": _DASHES[turn], **hollow}


def _random_styles(
    random: pd.DataFrame, ours: pd.DataFrame
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the RandomSampler settings whose counts of labels are nearest to the samplers'."""
    if random.empty:
        return
    counts = np.log1p(random["spent"].to_numpy())
    wanted = np.log1p(ours["spent"].to_numpy()) if len(ours) else counts
    nearest = np.unique(np.searchsorted((counts[1:] + counts[:-1]) / 2, wanted))
    rows = nearest[spread(len(nearest), len(_RANDOM_STYLES))][::-1]
    for row, (grey, marker) in zip(rows, _RANDOM_STYLES, strict=False):
        yield random.index[row], CONTROL | {"color": grey, "marker": marker, "markersize": 4.5}


def _ends(ours: pd.DataFrame, random: pd.DataFrame, names: list[str]) -> Iterator[_Line]:
    """Yield each learner's last scores, with a point for each budget."""
    learners = [(name, ours[ours["learner"] == name], _style(n)) for n, name in enumerate(names)]
    learners.append((RANDOM_LABELS, random, CONTROL | {"marker": "x", "markersize": 4.5}))
    for name, budgets, style in learners:
        if len(budgets):
            yield _Line(name, "", budgets.iloc[spread(len(budgets), _MAX_BUDGETS)], style)
