"""Best settings and comparisons as text for a terminal, and as LaTeX."""

import re
import shutil
import string
import sys
import textwrap
from typing import Any

import pandas as pd

from torchbudget.data.reading.options import printable
from torchbudget.sweep.results.best import best_of
from torchbudget.sweep.results.comparing import COLUMNS
from torchbudget.sweep.results.frames import varying
from torchbudget.sweep.results.outputs import signed
from torchbudget.sweep.results.ranking import UNLIKE, rank, tables_keys
from torchbudget.sweep.results.tables import SweepTables
from torchbudget.sweep.results.verdict import Verdict
from torchbudget.sweep.results.wording import amount, chance, sentence, text, title, to_precision

_MOST_ROWS = 40
_METHOD = (
    "Differences are paired by seed. Intervals and p cover the luck of the seeds and of the test "
    "rows, and allow for the number of pairs."
)
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after a row's end these are markup
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}", "…": r"\dots{}", "±": r"$\pm$"}
)


def best_text(tables: SweepTables) -> str:
    rankings, blocks = rank(tables), []
    for ranking in rankings:
        best, score = best_of(tables, [ranking]), ranking.criterion.column
        for name, rows in best.groupby("learner", sort=False):
            own = ranking.keys["learner"] == name
            axes = varying(ranking.keys[own], tables_keys(tables))
            fixed = [key for key in tables_keys(tables) if key not in axes]
            fixed = [f"{key}_" if f"{key}_" in rows else key for key in fixed]
            hidden = [*fixed, "ranked_by", score, "unlike_spending", "note"]
            shown = rows.drop(columns=hidden, errors="ignore").rename(columns={"score": score})
            cells = shown.dropna(axis=1, how="all").head(_MOST_ROWS).map(_cell)
            if has_unlike := rows["unlike_spending"].head(_MOST_ROWS).any():
                cells[" "] = rows["unlike_spending"].map({True: "*", False: ""})
            heading = str(name)
            if ranking.standings["contest"][own.to_numpy()].duplicated().any():
                heading += f", ranked by {score}" + " (not on validation data)" * bool(
                    ranking.caveat()
                )
            lines = [printable(heading), _aligned(cells, len(rows))]
            blocks.append("\n".join([*lines, *[f"* {sentence(UNLIKE)}"] * bool(has_unlike)]))
    if blocks:
        blocks.insert(0, "Best settings, by mean over seeds, for each contestant, budget and task:")
    caveats = [ranking.caveat() for ranking in rankings if len(ranking.winners)]
    blocks += [sentence(caveat) for caveat in dict.fromkeys(caveats) if caveat]
    blocks += [printable(line) for ranking in rankings for line in ranking.failures()]
    return (
        "\n\n".join(blocks) or "There are no scores to rank by: set `validation` or give test rows."
    )


def verdict_text(verdict: Verdict) -> str:
    """Return a line a budget. For a terminal, lines are folded between words."""
    lines = ["Verdict", *(f"- {line}" for line in verdict.lines), *verdict.caveats]
    lines = list(map(printable, lines))
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, 100)
        lines = [
            textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
            for line in lines
        ]
    return "\n".join(lines)


def readable(table: pd.DataFrame, most_rows: int | None = None) -> tuple[pd.DataFrame, list[str]]:
    """Return comparisons as cells of text, and the notes that go below them."""
    table = table.iloc[:most_rows]
    clauses = [[clause for clause in note.split("; ") if clause] for note in table["note"]]
    every = list(dict.fromkeys(clause for own in clauses for clause in own))
    common = [clause for clause in every if all(clause in own for own in clauses)]
    rare = [clause for clause in every if clause not in common]
    marks = dict(zip(rare, string.ascii_lowercase, strict=False))
    figures = [
        to_precision((high - low) / 2, difference, low, high)
        for difference, low, high in table[["difference", "low", "high"]].itertuples(index=False)
    ]
    ours = {
        "learner": table["learner"],
        "other": table["other"],
        "measure": table["measure"].map(title),
        "difference": [difference for difference, _, _ in figures],
        "95% interval": ["–" if low == "–" else f"{low} to {high}" for _, low, high in figures],
        "p": table["p"].map(chance),
        "seeds": table["seeds"].map(text),
        "spent": table["spent"].map(amount),
        "other spent": table["other_spent"].map(amount),
    }
    if marks:
        ours["note"] = [" ".join(marks[c] for c in own if c in marks) for own in clauses]
    where = table.drop(columns=COLUMNS).dropna(axis=1, how="all").map(text)
    notes = [f"{mark}: {sentence(clause)}" for clause, mark in marks.items()]
    return where.assign(**ours), [_METHOD, *map(sentence, common), *notes]


def comparison_text(table: pd.DataFrame) -> str:
    if table.empty:
        return (
            "There is no pair to compare: that takes two contestants of one family, with scores.\n"
        )
    cells, notes = readable(table, 10 * _MOST_ROWS)
    return "\n".join([_aligned(cells.map(printable), len(table)), "", *notes, ""])


def comparison_latex(table: pd.DataFrame) -> str:
    cells, notes = readable(table)
    return latex_table(cells, cells.columns.get_loc("difference"), notes)


def latex_table(cells: pd.DataFrame, first: int, notes: list[str]) -> str:
    """Return a ``tabular`` that needs no package. Its figures start at column ``first``."""

    def row(values: Any, n_words: int) -> str:
        words = [_latex(value) for value in values[:n_words]]
        figures = [_latex(value) for value in values[n_words:]]
        figures = [re.sub(r"-(?=\d)(?<!e-)", "$-$", figure) for figure in figures]
        return " & ".join([*words, *figures]) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{{'l' * first}{'r' * (cells.shape[1] - first)}}}",
        *(r"\hline", row(list(cells.columns), cells.shape[1]), r"\hline"),
        *(row(values, first) for values in cells.itertuples(index=False)),
        *(r"\hline", r"\end{tabular}", ""),
        rf"{{\footnotesize {_latex(' '.join(notes))}\par}}",
    ]
    return signed("\n".join(lines) + "\n")


def _latex(words: str) -> str:
    return re.sub("-(?=-)", "{-}", printable(words).translate(_LATEX)).replace("–", "--")


def _aligned(cells: pd.DataFrame, n_rows: int) -> str:
    more = f"\n… and {n_rows - len(cells):,} more" * (n_rows > len(cells))
    return cells.rename(columns=printable).to_string(index=False) + more


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return printable(str(value))
