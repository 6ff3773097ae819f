"""What the page about a sweep says, section by section."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from torchbudget.core.errors import UsageError
from torchbudget.report.control import random_labels
from torchbudget.report.curves import add_curves, scores_of
from torchbudget.report.drawing import PAPER_FORMATS, file_name
from torchbudget.report.heat_maps import add_heat_maps
from torchbudget.report.league import add_leagues
from torchbudget.report.page import MAX_ROWS, Page
from torchbudget.sweep.results.comparing import Comparison, comparisons, table_of
from torchbudget.sweep.results.curves import Ranked
from torchbudget.sweep.results.evidence import Side, intervals
from torchbudget.sweep.results.frames import beside, group_numbers, plain, varying
from torchbudget.sweep.results.outputs import is_ours
from torchbudget.sweep.results.printing import latex_table, readable
from torchbudget.sweep.results.ranking import tables_keys
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.status import mixed_versions
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.verdict import verdict
from torchbudget.sweep.results.wording import (
    amount,
    describe,
    listed,
    spending_title,
    title,
    with_interval,
)
from torchbudget.sweep.storage.directory import STATUSES

_HEADINGS = {
    "attributes": "Paying for attributes",
    "labels": "Paying for labels",
    "prediction": "Paying at prediction",
}
_KINDS = ("curves-", "heat-map-", "areas-", "wins-", "pairs-")
_MAX_NOTES = 20
_MAX_FAILURES = 10
_ROWS_WITH_RUNNERS_UP = 40


def write_report(
    directory: str | os.PathLike[str], *, figures: str | None = None, control: bool = True
) -> Path:
    """Write ``directory/report/index.html``, with its figures beside it, and return its path.

    The sweep may be unfinished, or still running.

    Args:
        figures: "pdf" or "svg" also writes each plot for a paper, one column wide.
        control: Where samplers or pools have no random labels beside them, train those, for
            some tens of seconds at most, in ``directory/report/control``.
    """
    if figures not in (None, *PAPER_FORMATS):
        raise UsageError(f"figures = {figures!r}: choose from {', '.join(PAPER_FORMATS)}.")
    directory = Path(directory).expanduser()
    runs = open_runs(directory)
    tables, found = runs.tables, comparisons(runs)
    page = Page(directory / "report", f"Sweep: {directory.resolve().name}")
    for stale in list(page.folder.iterdir()):
        if (
            stale.suffix[1:] in ("png", "tex", figures)
            and stale.stem.startswith(_KINDS)
            and is_ours(stale)
        ):
            stale.unlink()
    controls, about = dict[int, Ranked](), dict[int, str]()
    for number, ranking in enumerate(ranked.ranking for ranked, _ in found):
        if ranking.family == "labels":
            random, about[number] = random_labels(directory, ranking, control)
            controls |= {number: random} if random else {}

    page.heading("Verdict")
    lines, caveats = verdict(found, controls)
    page.verdict(lines)
    if caveats:
        page.text(" ".join(caveats))
    _add_overview(page, tables)
    families = [comparison.ranked.ranking.family for comparison in found]
    for number, (comparison, family) in enumerate(zip(found, families, strict=True)):
        suffix = f"-{file_name(comparison.ranked.ranking.criterion.column)}"
        suffix *= family in families[:number]
        page.heading(_HEADINGS[family])
        if about.get(number):
            (page.text if number in controls else page.warning)(about[number])
        _add_family(page, comparison, controls.get(number), suffix, figures)
    if len(tables.results):
        _add_statuses(page, tables)
    page.heading("Spec and versions")
    page.listing(tables.spec_text)
    page.table(_versions(tables), "What the sweep ran on, and the versions of its learners.")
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
    for sentence in mixed_versions(_learner_versions(tables)):
        page.warning(sentence)
    for note in tables.notes[:_MAX_NOTES]:
        page.text(note)


def _add_family(
    page: Page, comparison: Comparison, control: Ranked | None, suffix: str, figures: str | None
) -> None:
    ranked, pairs = comparison
    ranking = ranked.ranking
    if not len(ranking.winners):
        no_scores = "These runs have no scores. Give the data a test set or validation rows."
        page.warning(" ".join(ranking.failures()) or no_scores)
        return
    criterion = title(ranking.criterion.column)
    if ranking.criterion.on_validation:
        page.text(f"Settings are ranked on validation data, by mean {criterion}.")
    elif ranking.has_choice:
        page.warning(
            f"Settings were not ranked on validation data, but by mean {criterion}: "
            f"{ranking.caveat()}, so the score of a setting that was chosen from several is "
            "optimistic. To choose fairly, set validation or folds in the spec."
        )
    page.table(*_best_settings(ranked))
    if len(pairs):
        cells, notes = readable(table_of([Comparison(ranked, pairs.head(MAX_ROWS))]))
        caption = "Each pair of contestants at their best settings: the first less the second."
        page.table(cells, caption, len(pairs))
        latex = latex_table(cells, cells.columns.get_loc("difference"), notes)
        page.file(f"pairs-{ranking.family}{suffix}.tex", latex)
        page.text(" ".join(notes))
    add_curves(page, ranked, control, ranking.family + suffix, figures)
    add_leagues(page, comparison, ranking.family + suffix, figures)
    add_heat_maps(page, ranking, suffix, figures)


def _best_settings(ranked: Ranked) -> tuple[pd.DataFrame, str, int]:
    ranking, standings = ranked.ranking, ranked.ranking.standings
    places = min(max(_ROWS_WITH_RUNNERS_UP // len(ranking.winners), 1), 3)
    heats = standings.assign(
        won=standings["wins"].to_numpy()[standings["heat"]],
        size=standings["spent"].to_numpy()[standings["heat"]],
    )
    top = heats[heats["won"] & (heats["place"] <= places)]
    n_rows, top = len(top), top.sort_values(["task", "contest", "size", "place"]).head(MAX_ROWS)
    table = top[["place"] * bool(top["place"].max() > 1)].copy()
    for score in dict.fromkeys([ranking.criterion.column, ranking.measure.column]):
        if score.startswith("validation_") or ranking.by_area:
            table[title(score)] = [f"{mean:.3g}" for mean in ranking.mean(score)[top.index]]
    for score in scores_of(ranking):
        ends = intervals(score, Side.at(ranked, top.index.to_numpy()))
        table[title(score)] = [with_interval(*row) for row in ends.itertuples(index=False)]
    table[spending_title(ranking.paid, ranking.family)] = top["spent"].map(amount) + np.where(
        top["unlike"], " *", ""
    )
    table["seeds"] = top["seeds"]
    if (unfinished := top["diverged"] + top["dropped"]).any():
        table["runs diverged or dropped"] = unfinished
    budgets = [key for key, mask in ranking.is_budget.items() if mask[top.index].any()]
    keys = list(dict.fromkeys([*ranking.task_keys, "learner", *budgets, *ranking.axes()]))
    caption = (
        "The best settings of each contestant and budget: means over seeds, with 95% intervals."
    )
    if top["unlike"].any():
        caption += (
            " * Settings of this budget spent over a tenth apart. Only those of like spending "
            "are ranked together, so it may have several firsts."
        )
    return (
        beside(plain(ranking.keys[keys].iloc[top.index]).set_axis(top.index), table),
        caption,
        n_rows,
    )


def _add_statuses(page: Page, tables: SweepTables) -> None:
    runs = tables.results
    page.heading("Failed and stalled runs")
    counts = runs.groupby(["learner", "status"], observed=True).size().unstack(fill_value=0)
    page.table(
        counts.rename(columns=str).reindex(columns=STATUSES, fill_value=0).reset_index(),
        "Runs by status. Diverged runs overflowed: they are left out of the means, and their "
        "settings never win. Stalled runs stopped asking before they had seen every class, and "
        "are in the means. Dropped runs were ended by successive halving.",
    )
    keys = varying(runs, tables_keys(tables)[1:])
    failed = runs.loc[runs["status"].isin(["diverged", "stalled"]), ["learner", "status", *keys]]
    if len(failed):
        _, firsts, sizes = np.unique(
            group_numbers(failed, failed.columns), return_index=True, return_counts=True
        )
        most = np.argsort(-sizes, kind="stable")[:_MAX_FAILURES]
        worst = [
            (row["learner"], describe(row, keys), row["status"], size)
            for row, size in zip(
                failed.iloc[firsts[most]].to_dict("records"), sizes[most], strict=True
            )
        ]
        table = pd.DataFrame(worst, columns=["learner", "setting", "status", "runs"])
        page.table(table, "Where most of them are.")


def _learner_versions(tables: SweepTables) -> dict[str, np.ndarray]:
    return tables.results.groupby("learner", observed=True)["learner_version"].unique().to_dict()


def _versions(tables: SweepTables) -> pd.DataFrame:
    learners = _learner_versions(tables)
    own = [(name, listed([f"{v:g}" for v in sorted(found)])) for name, found in learners.items()]
    return pd.DataFrame([*tables.versions.items(), *own], columns=["name", "version"])
