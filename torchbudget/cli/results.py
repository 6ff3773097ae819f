"""The commands that read a sweep's results."""

from typing import TYPE_CHECKING, Any

from torchbudget.cli.options import SweepDirectory

if TYPE_CHECKING:
    from torchbudget.sweep import SweepTables

_MOST_ROWS = 40


def report(directory: SweepDirectory) -> None:
    """Write a sweep's page and figures. The sweep may still be running."""
    from torchbudget.report import write_report

    print(f"Report: {write_report(directory)}")


def best_text(summary: "SweepTables") -> str:
    from torchbudget.data.files.reading import printable
    from torchbudget.sweep import best_settings

    best = best_settings(summary)
    if best.empty:
        return "There are no scores to rank by: set `validation` or give test rows."
    keys = [*summary.learner_columns, *summary.data_columns]
    blocks = ["Best settings, by mean over seeds, for each learner, budget and task:"]
    for (name, score), rows in best.groupby(["learner", "ranked_by"], sort=False):
        runs = summary.results.loc[summary.results["learner"] == name, keys]
        rows = rows.drop(columns=[key for key in keys if runs[key].nunique(dropna=False) < 2])
        rows = rows.drop(columns=["learner", "ranked_by", score], errors="ignore")
        rows = rows.rename(columns={"score": score}).dropna(axis=1, how="all")
        caveat = "" if score.startswith("validation") else " (not on validation data)"
        cells = rows.head(_MOST_ROWS).map(lambda value: printable(_cell(value)))
        more = f"\n… and {len(rows) - _MOST_ROWS:,} more" * (len(rows) > _MOST_ROWS)
        blocks.append(f"{name}, ranked by {score}{caveat}\n{cells.to_string(index=False)}{more}")
    return "\n\n".join(blocks)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return str(value)


COMMANDS = (report,)
