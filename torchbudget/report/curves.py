"""Scores against examples and against what was paid, for the best setting at each budget."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL, TITLES, shorten
from torchbudget.report.page import Page
from torchbudget.report.ranking import Ranking, scored
from torchbudget.report.summary import CONTROL_NAME, describe, matching, over_seeds, spread

MAX_TASKS = 8
_MAX_LINES = 8
_MAX_BUDGETS = 40
_DASHES = ("-", "-.", ":")
_GREYS = ("black", "#666666", "#aaaaaa")


class Ranked(NamedTuple):
    ranking: Ranking
    curves: pd.DataFrame


class _Line(NamedTuple):
    label: str
    points: pd.DataFrame  # the rows of `curves` for one setting
    style: dict[str, Any]


def shown_tasks(ranking: Ranking) -> pd.DataFrame:
    """Return the best settings of the tasks that get a figure, numbered in the column ``task``."""
    best = ranking.best.dropna(subset=ranking.paid)
    by_task = best.groupby(ranking.tasks, dropna=False, observed=True) if ranking.tasks else None
    best = best.assign(task=0 if by_task is None else by_task.ngroup())
    return best[best["task"].isin(spread(best["task"].nunique(), MAX_TASKS))]


def add_curves(page: Page, sweep: Ranked, control: Ranked | None) -> None:
    """Add a figure for each task. ``control`` stands in where the sweep has no RandomSampler."""
    ranking, shown = sweep.ranking, shown_tasks(sweep.ranking)
    if ranking.tasks and len(ranking.best[ranking.tasks].drop_duplicates()) > MAX_TASKS:
        page.text(f"Curves are drawn for {MAX_TASKS} of the data settings, evenly spaced.")
    sweep = Ranked(ranking, matching(sweep.curves, shown, ranking.keys))
    for number, (_, best) in enumerate(shown.groupby("task"), 1):
        is_control = best["learner"] == CONTROL_NAME
        ours, random = best[~is_control], best[is_control]
        if control:
            random = control.ranking.best
            random = matching(random, best, ranking.tasks) if ranking.tasks else random
        lines = [*_lines(sweep, ours), *_control_lines(control or sweep, random, ours)]
        has_budgets = ours["learner"].duplicated().any() or len(random) > 1
        xs = ["examples_seen", ranking.paid]
        path, width = page.folder / f"curves-{ranking.family.name}-{number}.png", 2 + has_budgets
        height = 3.0 + 0.09 * len(lines) / len(ranking.scores)
        with drawing.figure(path, width, len(ranking.scores), (12 / width, height)) as panels:
            for row, score in enumerate(ranking.scores):
                _draw_curves(panels[row * width : row * width + 2], lines, xs, score)
                if has_budgets:
                    _draw_ends(panels[row * width + 2], ours, random, ranking.paid, score)
            drawing.legend_below(panels, 2)
        task = describe(best.iloc[0], ranking.tasks)
        page.picture(
            path,
            f"The best setting at each budget{', for ' * bool(task)}{task}. Lines are means over "
            "seeds, and bands their 95% intervals.",
        )


def _lines(sweep: Ranked, best: pd.DataFrame) -> Iterator[_Line]:
    learners = best.groupby("learner", observed=True)
    is_alone = learners.ngroups == 1
    for number, (_, budgets) in enumerate(learners):
        most = _MAX_LINES if is_alone else np.clip(_MAX_LINES // learners.ngroups, 1, len(_DASHES))
        budgets = budgets.sort_values(sweep.ranking.paid)
        for place, row in enumerate(spread(len(budgets), most)):
            colour = COLOURS[place if is_alone else number % len(COLOURS)]
            dashes = _DASHES[0 if is_alone else (place + number // len(COLOURS)) % len(_DASHES)]
            yield _line(sweep, budgets.iloc[[row]], {"color": colour, "linestyle": dashes})


def _control_lines(source: Ranked, random: pd.DataFrame, ours: pd.DataFrame) -> Iterator[_Line]:
    """Yield the RandomSampler settings whose counts of labels are nearest to the samplers'."""
    if random.empty:
        return
    random = random.sort_values("labels_queried")
    counts, wanted = (
        np.log1p(part["labels_queried"].to_numpy(float))
        for part in (random, ours if len(ours) else random)
    )
    nearest = np.unique(np.abs(wanted[:, None] - counts).argmin(1))
    for row, grey in zip(nearest[spread(len(nearest), len(_GREYS))][::-1], _GREYS, strict=False):
        yield _line(source, random.iloc[[row]], CONTROL | {"color": grey})


def _line(source: Ranked, setting: pd.DataFrame, style: dict[str, Any]) -> _Line:
    ranking, row = source.ranking, setting.iloc[0]
    details = describe(row, [*ranking.budgets, *ranking.tuned])
    label = shorten(f"{row['learner']}{': ' * bool(details)}{details}", 90)
    return _Line(label, matching(source.curves, setting, ranking.keys), style)


def _draw_curves(panels: list[Axes], lines: list[_Line], xs: list[str], score: str) -> None:
    for label, points, style in lines:
        means = over_seeds(scored(points), ["step"], score, xs)
        for panel, x in zip(panels, xs, strict=True):
            paid = means[means[x] > 0]
            drawing.band(panel, paid[x], paid, label, **style)
    for panel, x in zip(panels, xs, strict=True):
        _finish(panel, TITLES[x], score)


def _draw_ends(
    panel: Axes, ours: pd.DataFrame, random: pd.DataFrame, paid: str, score: str
) -> None:
    """Draw each learner's last scores, with a point for each budget."""
    learners = ours.groupby("learner", observed=True)
    lines: list[tuple[pd.DataFrame, str, dict[str, Any]]] = [(random, "_", CONTROL)]
    for number, (name, budgets) in enumerate(learners):
        if learners.ngroups == 1:  # the first colours then stand for its budgets
            lines.append((budgets, f"{name}, budget by budget", {"color": COLOURS[_MAX_LINES]}))
        else:
            lines.append((budgets, "_", {"color": COLOURS[number % len(COLOURS)]}))
    names = {score: "mean", f"{score}_low": "low", f"{score}_high": "high"}
    for budgets, label, style in lines:
        budgets = budgets[budgets[paid] > 0].sort_values(paid).rename(columns=names)
        budgets = budgets.iloc[spread(len(budgets), _MAX_BUDGETS)]
        drawing.band(panel, budgets[paid], budgets, label, marker="o", **style)
    _finish(panel, f"{TITLES[paid]} in all, budget by budget", score)


def _finish(panel: Axes, x_title: str, score: str) -> None:
    panel.set(xlabel=x_title, ylabel=TITLES[score])
    low, high = panel.dataLim.intervaly
    drawing.log_scale(panel, "xy" if 0 < 20 * low < high else "x")
