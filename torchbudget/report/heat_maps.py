"""A learner's score over pairs of its parameters."""

import itertools
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report.drawing import TITLES, figure, shorten
from torchbudget.report.page import Page
from torchbudget.report.ranking import HIGHER_IS_BETTER, Ranking
from torchbudget.report.summary import spread, text, varying

MAX_PAIRS = 6
MAX_VALUES = 16


def add_heat_maps(page: Page, ranking: Ranking) -> None:
    score = ranking.criterion
    for learner, settings in ranking.settings.groupby("learner", observed=True):
        axes = varying(settings, [*ranking.tuned, *ranking.budgets, *ranking.tasks])
        pairs = list(itertools.combinations(axes, 2))[:MAX_PAIRS]
        if not pairs or settings[score].isna().all():
            continue
        path, columns = page.folder / f"heat-map-{learner}.png", min(len(pairs), 3)
        with figure(path, columns, math.ceil(len(pairs) / columns), (4.2, 3.4)) as panels:
            for panel, pair in zip(panels, pairs, strict=False):
                _draw(panel, cells(settings, ranking, *pair), score)
            for panel in panels[len(pairs) :]:
                panel.set_visible(False)
        others = (
            " Other parameters are at their best, and other budgets and data are averaged."
            if len(axes) > 2
            else ""
        )
        page.picture(
            path,
            f"{learner}: mean {TITLES[score]} over seeds; lighter is better.{others} A blank cell "
            f"has no finished setting. An axis shows at most {MAX_VALUES} values.",
        )


def cells(settings: pd.DataFrame, ranking: Ranking, rows: str, columns: str) -> pd.DataFrame:
    """Return the score for each pair of values, labelled with their text."""
    score = ranking.criterion
    finished = settings.assign(value=settings[score].where(settings["unfinished"] == 0))
    fixed = list(dict.fromkeys([rows, columns, *ranking.tasks, *ranking.budgets]))
    peers = finished.groupby(fixed, dropna=False, observed=True)["value"]
    best = (peers.max() if score in HIGHER_IS_BETTER else peers.min()).reset_index()
    labels = {}
    for name in (rows, columns):
        codes, values = pd.factorize(best[name], sort=True, use_na_sentinel=False)
        best[name] = codes
        labels[name] = {code: text(values[code]) for code in spread(len(values), MAX_VALUES)}
        best = best[best[name].isin(list(labels[name]))]
    table = best.groupby([rows, columns])["value"].mean().unstack()
    table = table.reindex(index=list(labels[rows]), columns=list(labels[columns]))
    return table.rename(index=labels[rows], columns=labels[columns])


def _draw(panel: Axes, table: pd.DataFrame, score: str) -> None:
    values = table.to_numpy(float)
    known = values[np.isfinite(values)]
    # One wild corner of a grid would otherwise leave every other cell the same colour.
    top = min(known.max(), 3 * np.median(known)) if len(known) and np.median(known) > 0 else None
    colours = "viridis" if score in HIGHER_IS_BETTER else "viridis_r"
    image = panel.imshow(values, cmap=colours, vmax=top, aspect="auto", origin="lower")
    is_clipped = top is not None and top < known.max()
    panel.figure.colorbar(image, label=TITLES[score], extend="max" if is_clipped else "neither")
    across, up = ([shorten(label, 18) for label in axis] for axis in (table.columns, table.index))
    is_crowded = len(across) * max(map(len, across)) > 32
    panel.set_xticks(range(len(across)), across, rotation=90 * is_crowded)
    panel.set_yticks(range(len(up)), up)
    panel.set(xlabel=table.columns.name, ylabel=table.index.name)
    panel.grid(False)
    if len(across) <= 7 and len(up) <= 10:
        for row, column in np.argwhere(np.isfinite(values)):
            green = image.cmap(image.norm(values[row, column]))[1]
            style = {"color": "black" if green > 0.6 else "white", "fontsize": 7}
            panel.text(column, row, f"{values[row, column]:.3g}", style, ha="center", va="center")
