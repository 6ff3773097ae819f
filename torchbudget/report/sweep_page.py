"""What the page about a sweep says, section by section."""

import os
from pathlib import Path

import pandas as pd

from torchbudget.report.control import random_labels
from torchbudget.report.curves import Ranked, add_curves
from torchbudget.report.drawing import TITLES
from torchbudget.report.heat_maps import add_heat_maps
from torchbudget.report.page import Page
from torchbudget.report.ranking import ATTRIBUTES, LABELS, Ranking, family_of, rank
from torchbudget.report.summary import CONTROL_NAME, describe, text, varying, with_interval
from torchbudget.sweep import SweepTables, read_sweep

STATUSES = ("ok", "diverged", "stalled", "dropped")
_MAX_NOTES = 20
_MAX_FAILURES = 10
_ROWS_WITH_RUNNERS_UP = 40


def write_report(directory: str | os.PathLike[str]) -> Path:
    """Write ``directory/report/index.html``, with its figures beside it, and return its path.

    The sweep may be unfinished, or still running.
    """
    directory = Path(directory)
    tables = read_sweep(directory)
    page = Page(directory / "report", f"Sweep: {directory.resolve().name}")
    for pattern in ("curves-*.png", "heat-map-*.png"):
        for stale in page.folder.glob(pattern):
            stale.unlink()
    _add_overview(page, tables)
    learners = tables.results["learner"]
    for family in (ATTRIBUTES, LABELS):
        names = [name for name in learners.unique() if family_of(name) is family]
        runs = tables.results[learners.isin(names)]
        if names:
            page.heading(f"Paying for {family.name}")
            _add_family(
                page, tables, rank(runs, family, tables.data_columns, tables.learner_columns)
            )
    if len(tables.results):
        _add_statuses(page, tables)
    page.heading("Spec and versions")
    page.listing(tables.spec_text)
    versions = pd.DataFrame(list(tables.versions.items()), columns=["name", "version"])
    page.table(versions, "What the sweep ran on.")
    return page.write()


def _add_overview(page: Page, tables: SweepTables) -> None:
    counts = tables.results["status"].value_counts()
    page.text(
        f"{tables.n_finished:,} of {tables.n_planned:,} runs are finished: "
        + ", ".join(f"{counts.get(status, 0):,} {status}" for status in STATUSES)
        + "."
    )
    if tables.n_finished < tables.n_planned:
        page.warning(
            "This sweep is partial. Settings may have different numbers of seeds, and the best "
            "ones may change."
        )
    for note in tables.notes[:_MAX_NOTES]:
        page.text(note)


def _add_family(page: Page, tables: SweepTables, ranking: Ranking | None) -> None:
    if ranking is None:
        page.warning("These runs have no scores. Give the data a test set or validation rows.")
        return
    criterion = TITLES[ranking.criterion]
    if ranking.criterion.startswith("validation"):
        page.text(f"Settings are ranked on validation data, by mean {criterion}.")
    else:
        page.warning(
            f"Settings were not ranked on validation data, but by mean {criterion}, so the score "
            "of a setting that was chosen from several is optimistic. To choose fairly, set "
            "validation or folds in the spec."
        )
    page.table(
        _best_settings(ranking),
        "The best settings for each learner and budget: means over seeds, with 95% intervals.",
    )
    control = None
    if ranking.family is LABELS and CONTROL_NAME not in ranking.settings["learner"].unique():
        control = random_labels(page, tables, ranking)
    add_curves(page, Ranked(ranking, tables.curves), control)
    add_heat_maps(page, ranking)


def _best_settings(ranking: Ranking) -> pd.DataFrame:
    places = min(max(_ROWS_WITH_RUNNERS_UP // len(ranking.best), 1), 3)
    top = ranking.settings[ranking.settings["place"] <= places]
    table = top[[*ranking.keys, *["place"] * bool(top["place"].max() > 1)]].copy()
    for score in dict.fromkeys([ranking.criterion, *ranking.scores]):
        parts = (top[score], top[f"{score}_low"], top[f"{score}_high"])
        table[TITLES[score]] = list(map(with_interval, *parts))
    table[TITLES[ranking.paid]] = [
        f"{paid:,.0f}" if paid >= 1000 else text(round(paid, 1)) for paid in top[ranking.paid]
    ]
    table["seeds"] = top["seeds"]
    if top["unfinished"].any():
        table["runs diverged or dropped"] = top["unfinished"]
    return table


def _add_statuses(page: Page, tables: SweepTables) -> None:
    runs = tables.results
    page.heading("Failed and stalled runs")
    counts = runs.groupby(["learner", "status"], observed=True).size().unstack(fill_value=0)
    page.table(
        counts.reindex(columns=STATUSES, fill_value=0).reset_index(),
        "Runs by status. Diverged runs overflowed: they are left out of the means, and their "
        "settings rank last. Stalled runs stopped asking before they had seen every class, and "
        "are in the means. Dropped runs were ended by successive halving.",
    )
    failed = runs[runs["status"].isin(["diverged", "stalled"])]
    if len(failed):
        keys = varying(runs, dict.fromkeys([*tables.data_columns, *tables.learner_columns]))
        sizes = failed.groupby(["learner", *keys, "status"], dropna=False, observed=True).size()
        worst = sizes.nlargest(_MAX_FAILURES).reset_index(name="runs")
        worst["setting"] = [describe(row, keys) for _, row in worst.iterrows()]
        page.table(worst[["learner", "setting", "status", "runs"]], "Where most of them are.")
