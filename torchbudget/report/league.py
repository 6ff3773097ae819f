"""Contestants at one budget side by side: their curves in figures, their areas, and their wins."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget.report import drawing
from torchbudget.report.curves import shown_winners
from torchbudget.report.page import Page
from torchbudget.sweep.results.comparing import Comparison
from torchbudget.sweep.results.controls import rule_key
from torchbudget.sweep.results.curves import Ranked, mean_curves, stops_at, stops_over
from torchbudget.sweep.results.evidence import Side, intervals
from torchbudget.sweep.results.frames import spread
from torchbudget.sweep.results.noise import LEVEL
from torchbudget.sweep.results.pairing import entrants
from torchbudget.sweep.results.printing import latex_table
from torchbudget.sweep.results.ranking import Ranking
from torchbudget.sweep.results.verdict import both_ways
from torchbudget.sweep.results.wording import amount, describe, shorten, title, unit, with_interval

_MAX_LEAGUES = 8
_MAX_CONTESTANTS = 30
_N_AMOUNTS = 5


def add_leagues(page: Page, comparison: Comparison, name: str, figures: str | None) -> None:
    """Add them for the budgets of pools, and wherever the area ranks."""
    ranked, pairs = comparison
    ranking = ranked.ranking
    table = entrants(ranking)
    table = table[table["setting"].isin(shown_winners(ranking))]
    table = table.sort_values("size").drop_duplicates(["budget", "contestant"], keep="last")
    leagues = [
        own["setting"].sort_values().to_numpy()[:_MAX_CONTESTANTS]
        for _, own in table.groupby(["task", "budget"])
        if ranking.by_area or rule_key(ranking, own["setting"].iat[0]) == "strategy"
    ]
    for number, place in enumerate(spread(len(leagues), _MAX_LEAGUES), 1):
        settings, stem = leagues[place], drawing.file_name(name, number)
        task = describe(ranking.keys.iloc[settings[0]], ranking.task_keys)
        where = ", ".join(filter(None, [task, ranking.budget_text(settings[0])]))
        where = f", at {where}" * bool(where)
        settings = _add_areas(page, ranked, settings, f"areas-{stem}", where, figures)
        if len(settings) > 1:
            _add_wins(page, ranking, pairs, settings, f"wins-{stem}", where, figures)


def _add_areas(
    page: Page, ranked: Ranked, settings: np.ndarray, stem: str, where: str, figures: str | None
) -> np.ndarray:
    """Return the settings that have a curve, from the best area to the worst."""
    ranking = ranked.ranking
    column = ranking.along_curves(ranking.measure.column)
    found = mean_curves(ranked, settings, column)
    settings, curves = np.array(list(found), int), list(found.values())
    low = max((curve.spent[0] for curve in curves), default=np.inf)
    if low > (high := min((curve.spent[-1] for curve in curves), default=0)):
        return settings
    amounts = np.unique(np.clip(curves[0].spent, low, high))
    amounts = amounts[spread(len(amounts), _N_AMOUNTS)]
    stops = [stops_at(curve, spent) for spent in amounts for curve in curves]
    stops += [stops_over(curve, low, high) for curve in curves]
    means = intervals(column, Side.of(ranked, np.tile(settings, len(amounts) + 1), stops))
    areas = means.tail(len(curves))
    order = np.argsort(ranking.measure.sign * areas["mean"].to_numpy(), kind="stable")
    names, bought = (
        [ranking.name(setting) for setting in settings[order]],
        unit(ranking.paid, ranking.family),
    )

    cells = np.reshape(
        [with_interval(*row) for row in means.itertuples(index=False)], (-1, len(curves))
    )
    table = pd.DataFrame(
        cells.T[order], columns=[*(f"{amount(a)} {bought}" for a in amounts), "area"]
    )
    table.insert(0, "contestant", names)
    caption = (
        f"Mean {title(column)} along the curves{where}, with 95% intervals. The area is its mean "
        f"from {amount(low)} to {amount(high)} {bought}."
    )
    page.table(table, caption)
    page.file(f"{stem}.tex", latex_table(table, 1, [caption]))

    def draw(panel: Axes) -> None:
        mean, bottom, top = areas.to_numpy()[order].T
        places = np.arange(len(names))
        panel.hlines(places, bottom, top, color=drawing.COLOURS[0])
        panel.plot(mean, places, "o")
        panel.set_yticks(places, [shorten(name, 26) for name in names])
        panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=shorten(f"area: mean {title(column)}", 32))

    caption = f"The areas{where}, with 95% intervals."
    _add_figure(page, stem, draw, (6, 0.8 + 0.22 * len(names)), caption, figures)
    return settings[order]


def _add_wins(
    page: Page,
    ranking: Ranking,
    pairs: pd.DataFrame,
    settings: np.ndarray,
    stem: str,
    where: str,
    figures: str | None,
) -> None:
    duels = both_ways(ranking, pairs[pairs[["first", "second"]].isin(settings).all(axis=1)])
    duels = duels[duels["seeds"] > 0].drop_duplicates(["first", "second"])
    if duels.empty:
        return
    is_sure = (duels["p"] < LEVEL) & (duels["lead"] > 0)
    duels = duels.assign(
        share=(1 + (duels["seeds_won"] - duels["seeds_lost"]) / duels["seeds"]) / 2,
        words=duels["seeds_won"].astype(str) + np.where(is_sure, "*", ""),
    )
    shares, words = (
        duels.pivot(index="first", columns="second", values=name).reindex(
            settings, columns=settings
        )
        for name in ("share", "words")
    )
    numbers = [str(n) for n in range(1, len(settings) + 1)]
    names = [ranking.name(setting) for setting in settings]
    names = [f"{number}: {name}" for number, name in zip(numbers, names, strict=True)]
    table = pd.DataFrame(words.fillna("–").to_numpy(), columns=numbers)
    table.insert(0, "contestant", names)
    caption = (
        f"Pairwise wins{where}: in how many of the {duels['seeds'].max():.0f} seeds the row's "
        f"{title(ranking.measure.column)} is better than the column's. * marks a lead beyond noise."
    )
    page.table(table, caption)
    page.file(f"{stem}.tex", latex_table(table, 1, [caption]))

    def draw(panel: Axes) -> None:
        # The middle of the scale alone, so that black figures can be read on any cell.
        panel.imshow(shares.to_numpy(float), cmap="RdBu", vmin=-0.4, vmax=1.4, aspect="auto")
        panel.set_xticks(range(len(names)), numbers, fontsize=min(8, 130 / len(names)))
        panel.set_yticks(range(len(names)), [shorten(name, 26) for name in names])
        panel.grid(False)
        style = {"fontsize": min(8, 0.2 * panel.figure.bbox.width / len(names))}
        for row, column in np.argwhere(words.notna().to_numpy()):
            panel.text(column, row, words.iat[row, column], style, ha="center", va="center")

    size = 2.5 + 0.4 * len(names), 0.8 + 0.25 * len(names)
    _add_figure(
        page, stem, draw, size, f"The same wins{where}: blue where the row mostly wins.", figures
    )


def _add_figure(
    page: Page,
    stem: str,
    draw: Callable[[Axes], None],
    size: tuple[float, float],
    caption: str,
    figures: str | None,
) -> None:
    with drawing.figure(path := page.folder / f"{stem}.png", panel=size) as panels:
        draw(panels[0])
    page.picture(path, caption)
    if figures:
        with drawing.paper_figure(path.with_suffix(f".{figures}"), 0.8 * size[1]) as panel:
            draw(panel)
