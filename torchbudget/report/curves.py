"""Scores against examples and against what was paid, for the best setting at each budget."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report import drawing
from torchbudget.report.lines import MAX_CONTESTANTS, Line, Source, Sources, chosen_lines
from torchbudget.report.page import Page
from torchbudget.sweep.results.controls import rule_key
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.frames import group_numbers, spread
from torchbudget.sweep.results.ranking import RULES, Ranking
from torchbudget.sweep.results.wording import describe, shorten, spending_title, title

MAX_TASKS = 8
_MAX_MODELS = 4
_MAX_MARKERS = 10
_SCORES = {
    "attributes": ("test_mse", "test_error", "risk", "validation_mse"),
    "labels": ("test_error", "regret", "online_f1", "online_error", "validation_error"),
    "prediction": ("test_error", "test_mse", "validation_error", "validation_mse"),
}


class _Plot(NamedTuple):
    name: str
    x: str
    x_title: str
    lines: list[Line]
    is_linear: bool


def scores_of(ranking: Ranking) -> list[str]:
    """Return the two scores to draw: the one that comparisons use, and the family's next."""
    options = dict.fromkeys(
        [ranking.along_curves(ranking.measure.column), *_SCORES[ranking.family]]
    )
    return [name for name in options if ranking.has(name)][:2]


def shown_winners(ranking: Ranking) -> np.ndarray:
    """Return the best settings of the tasks that get a figure."""
    task = ranking.standings["task"].to_numpy()[ranking.winners]
    tasks = np.unique(task)
    return ranking.winners[np.isin(task, tasks[spread(len(tasks), MAX_TASKS)])]


def add_curves(
    page: Page, sweep: Ranked, control: Ranked | None, name: str, figures: str | None
) -> None:
    """Add a figure for each task and model. ``control`` was run beside a sweep that has none."""
    ranking, scores = sweep.ranking, scores_of(sweep.ranking)
    sources = Sources(Source(sweep, scores), Source(control, scores) if control else None)
    winners = ranking.standings.iloc[ranking.winners]
    if winners["task"].nunique() > MAX_TASKS:
        page.text(f"Curves are drawn for {MAX_TASKS} of the data settings, evenly spaced.")
    if winners["contestant"].nunique() > MAX_CONTESTANTS:
        page.text(f"A figure has curves for at most {MAX_CONTESTANTS} of the contestants.")
    groups = list(_groups(ranking))
    drawn = chosen_lines(sources, [settings for _, settings in groups])
    for number, ((where, settings), (curves, ends)) in enumerate(
        zip(groups, drawn, strict=True), 1
    ):
        plots = _plots(ranking, settings, curves, ends)
        _add_figure(page, f"curves-{name}-{number}", plots, scores, where)
        for plot in plots * bool(figures):
            for score in scores:
                stem = drawing.file_name("curves", name, number, score, plot.name)
                _write_for_paper(page, f"{stem}.{figures}", plot, score)


def _groups(ranking: Ranking) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each figure's caption and settings. Strategies on several models get one a model."""
    winners = shown_winners(ranking)
    tasks, axes = ranking.standings["task"].to_numpy()[winners], ranking.axes(winners)
    varied = [key for key in ranking.is_contestant if key in axes]
    models = [key for key in varied if key not in RULES] * bool({*varied} & {*RULES})
    for task in np.unique(tasks):
        settings = winners[tasks == task]
        keys = ranking.keys.iloc[settings]
        model, has_none = group_numbers(keys, models), keys[models].isna().all(axis=1).to_numpy()
        for own in np.unique(model[~has_none])[:_MAX_MODELS] if not has_none.all() else model[:1]:
            where = describe(keys[model == own].iloc[0], [*ranking.task_keys, *models])
            yield where, settings[(model == own) | has_none]


def _plots(
    ranking: Ranking, settings: np.ndarray, curves: list[Line], ends: list[Line]
) -> list[_Plot]:
    paid = spending_title(ranking.paid, ranking.family)
    if ranking.family == "prediction":
        plots = [_Plot("spending", "spent", paid, curves, True)]
        plots *= any(len(line.means) > 1 for line in curves)
        return [*plots, _Plot("budgets", "spent", f"{paid}, budget by budget", ends, True)]
    # A pool sees all its rows at once, and buys its labels in even rounds.
    are_pools = all(rule_key(ranking, setting) for setting in settings)
    plots = [_Plot("examples", "examples_seen", title("examples_seen"), curves, False)] * (
        not are_pools
    )
    plots.append(_Plot("spending", "spent", paid, curves, are_pools))
    if any(len(line.means) > 1 for line in ends):
        plots.append(_Plot("budgets", "spent", f"{paid} in all, budget by budget", ends, are_pools))
    return plots


def _add_figure(page: Page, stem: str, plots: list[_Plot], scores: list[str], where: str) -> None:
    path = page.folder / f"{stem}.png"
    cells = [(plot, score) for score in scores for plot in plots]
    width = len(plots) if len(plots) > 1 else len(cells)
    has_ends = len(plots) > 1 and plots[-1].name == "budgets"
    labels = [", ".join(filter(None, line[:2])) for line in plots[0].lines]
    labels += [f"{line.label}, budget by budget" for line in plots[-1].lines * has_ends]
    n_rows, inches = len(cells) // width, 12 if width > 1 else 8
    columns = _columns(labels := [shorten(label, 80) for label in labels], 14 * inches, 5)
    height = (3.0 if n_rows > 1 else 4.0) + 0.18 * math.ceil(len(labels) / columns) / n_rows
    with drawing.figure(path, width, n_rows, (inches / width, height)) as panels:
        for panel, (plot, score) in zip(panels, cells, strict=True):
            _draw(panel, plot, score)
        handles = [*panels[0].lines, *[*panels[-1].lines] * has_ends]
        _add_legend(panels[0], handles, labels, columns)
    page.picture(
        path,
        f"The best setting at each budget{', for ' * bool(where)}{where}. Lines are means over "
        "seeds. Bands are their 95% intervals, with the luck of the test rows, which lines share: "
        "a difference can be beyond noise where bands overlap.",
    )


def _write_for_paper(page: Page, name: str, plot: _Plot, score: str) -> None:
    labels = [line.label for line in plot.lines]
    labels = [  # one budget can have several winners, which only their other keys tell apart
        shorten(f"{label}, {line.details}" if labels.count(label) > 1 else label, 44)
        for label, line in zip(labels, plot.lines, strict=True)
    ]
    columns = _columns(labels, 54, 3)
    with drawing.paper_figure(
        page.folder / name, 2.2 + 0.13 * math.ceil(len(labels) / columns)
    ) as panel:
        _draw(panel, plot, score)
        _add_legend(panel, list(panel.lines), labels, columns)


def _columns(labels: list[str], n_letters: int, most: int) -> int:
    return int(np.clip(n_letters // (max(map(len, labels)) + 8), 1, most))


def _add_legend(panel: Axes, handles: list[Any], labels: list[str], columns: int) -> None:
    """Put it below all the panels, where it covers nothing."""
    # A space, since matplotlib leaves out of a legend a label that starts with "_".
    labels = [f" {label}" if label.startswith("_") else label for label in labels]
    panel.figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def _draw(panel: Axes, plot: _Plot, score: str) -> None:
    shade = np.clip(0.5 / len(plot.lines), 0.07, 0.16)  # bands that overlap must not hide lines
    for label, _, means, style in plot.lines:
        means = means[((means[plot.x] > 0) | plot.is_linear) & means[score].notna()]
        if plot.name == "examples" and means[plot.x].nunique() == 1 < len(means):
            means = means.tail(1)  # of a pool, which has seen all its rows from the start
        mean, half = means[score], means[f"{score}_half"].fillna(0)
        summary = pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})
        every = math.ceil(len(means) / _MAX_MARKERS) or 1
        drawing.band(panel, means[plot.x], summary, label, shade=shade, markevery=every, **style)
    panel.set(xlabel=plot.x_title, ylabel=shorten(title(score), 36))
    if plot.is_linear:
        panel.update_datalim([(0, 0)], updatey=False)
        panel.autoscale_view()
    low, high = panel.dataLim.intervaly  # of the bands too, which a log axis would cut off at 0
    drawing.log_scale(panel, "x" * (not plot.is_linear) + "y" * bool(0 < 20 * low < high))
