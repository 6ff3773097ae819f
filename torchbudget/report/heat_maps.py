"""A learner's score over pairs of its parameters."""

import itertools
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report.drawing import figure, file_name, paper_figure
from torchbudget.report.page import Page
from torchbudget.sweep.contests import Criterion
from torchbudget.sweep.results.frames import varying
from torchbudget.sweep.results.ranking import Ranking
from torchbudget.sweep.results.wording import shorten, text, title

MAX_PAIRS = 6
MAX_VALUES = 16
_RANGES = 8  # of an axis with more values than that, as a random search has


def add_heat_maps(page: Page, ranking: Ranking, suffix: str, figures: str | None) -> None:
    criterion, stems = ranking.criterion, set()
    keys = [*ranking.axes(), *ranking.task_keys]
    if not ranking.has_choice and any(key in keys for key in ranking.is_contestant):
        return  # the curves and the areas say it all
    keys.sort(key=lambda key: (key in ranking.tables.data_columns, key in ranking.is_budget))
    for learner in ranking.keys["learner"].unique():
        own = (ranking.keys["learner"] == learner).to_numpy()
        axes = varying(ranking.keys.loc[own, list(dict.fromkeys(keys))], dict.fromkeys(keys))
        pairs = list(itertools.combinations(axes, 2))[:MAX_PAIRS]
        if not pairs or not ranking.standings["may_win"][own].any():
            continue
        stem = file_name("heat-map", f"{learner}{suffix}")
        while stem.lower() in stems:
            stem += "_"
        stems.add(stem.lower())
        tables = [cells(ranking, own, *pair) for pair in pairs]
        path, columns = page.folder / f"{stem}.png", min(len(pairs), 3)
        with figure(path, columns, math.ceil(len(pairs) / columns), (4.2, 3.4)) as panels:
            for panel, table in zip(panels, tables, strict=False):
                _draw(panel, table, criterion)
            for panel in panels[len(pairs) :]:
                panel.set_visible(False)
        for number, table in enumerate(tables * bool(figures), 1):
            with paper_figure(page.folder / f"{stem}-{number}.{figures}", 2.5) as panel:
                _draw(panel, table, criterion)
        others = (
            " Other parameters are at their best, and the rest is averaged."
            if len(axes) > 2
            else ""
        )
        unlike = " Some of these settings spent over a tenth more than others at their budget."
        page.picture(
            path,
            f"{learner}: mean {title(criterion.column)} over seeds; lighter is better.{others} A "
            f"blank cell has no finished setting. An axis of over {MAX_VALUES} values is cut into "
            f"ranges.{unlike * bool(ranking.standings['unlike'][own].any())}",
        )


def cells(ranking: Ranking, own: np.ndarray, rows: str, columns: str) -> pd.DataFrame:
    """Return the score of these settings for each pair of values, labelled with their text."""
    standings, sign = ranking.standings[own], ranking.criterion.sign
    (down, up), (along, across) = (_ranges(ranking.keys.loc[own, key]) for key in (rows, columns))
    loss = sign * standings["score"].where(standings["may_win"])
    best = loss.groupby([down, along, standings["contest"]]).min()
    table = sign * best.groupby(level=[0, 1]).mean().unstack()
    return table.set_axis(pd.Index(up, name=rows)).set_axis(pd.Index(across, name=columns), axis=1)


def _ranges(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each setting's place along an axis, and the label of each place."""
    codes, values = pd.factorize(np.asarray(column), sort=True, use_na_sentinel=False)
    if len(values) <= MAX_VALUES:
        return codes, [_short(value) for value in values]
    starts = np.searchsorted(np.arange(len(values)) * _RANGES // len(values), np.arange(_RANGES))
    return codes * _RANGES // len(values), [f"{_short(values[start])}…" for start in starts]


def _short(value: object) -> str:
    is_long = isinstance(value, float) and len(text(value)) > 6
    return f"{value:.3g}" if is_long else text(value)


def _draw(panel: Axes, table: pd.DataFrame, criterion: Criterion) -> None:
    values = table.to_numpy(float)
    known = values[np.isfinite(values)]
    # One wild corner of a grid would otherwise leave every other cell the same colour.
    may_clip = len(known) and np.median(known) > 0 and not criterion.higher_is_better
    top = min(known.max(), 3 * np.median(known)) if may_clip else None
    colours = "viridis" if criterion.higher_is_better else "viridis_r"
    image = panel.imshow(values, cmap=colours, vmax=top, aspect="auto", origin="lower")
    is_clipped = top is not None and top < known.max()
    label = shorten(title(criterion.column), 36)
    panel.figure.colorbar(image, label=label, extend="max" if is_clipped else "neither")
    across, up = ([shorten(label, 18) for label in axis] for axis in (table.columns, table.index))
    is_crowded = len(across) * max(map(len, across)) > 32
    panel.set_xticks(range(len(across)), across, rotation=90 * is_crowded)
    panel.set_yticks(range(len(up)), up)
    panel.set(xlabel=table.columns.name, ylabel=table.index.name)
    panel.grid(False)
    if len(across) <= (7 if panel.figure.bbox.width > 350 else 5) and len(up) <= 10:
        for row, column in np.argwhere(np.isfinite(values)):
            green = image.cmap(image.norm(values[row, column]))[1]
            style = {"color": "black" if green > 0.6 else "white", "fontsize": 7}
            panel.text(column, row, f"{values[row, column]:.3g}", style, ha="center", va="center")
