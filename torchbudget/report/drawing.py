"""Figures in one style, drawn without pyplot so that no global state or display is touched."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from torchbudget.core.files import replacing
from torchbudget.sweep.results.outputs import check_replaceable, figure_mark

# Paul Tol's colours, which readers with colour blindness can tell apart. Black is the control's.
COLOURS = (
    *("#0077bb", "#ee7733", "#009988", "#cc3311", "#33bbee"),
    *("#ee3377", "#999933", "#332288", "#882255", "#888888"),
)
CONTROL: dict[str, Any] = {"color": "black", "linestyle": "--"}

MARKERS = "os^Dv<P>Xh"  # tell lines apart in grey
PAPER_FORMATS = ("pdf", "svg")
_COLUMN_INCHES = 3.25  # the narrower of the usual columns of a two-column paper

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a user's name is only a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "grid.color": "#e8e8e8",
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 3.5,
}
_PAPER_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType, embedded: publishers refuse the default, Type 3
    "pdf.use14corefonts": False,
    "svg.fonttype": "path",
    "svg.hashsalt": "torchbudget",
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.handlelength": 3,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
}


@contextmanager
def figure(
    path: Path, columns: int = 1, rows: int = 1, panel: tuple[float, float] = (4.6, 3.5)
) -> Iterator[list[Axes]]:
    """Yield the panels of a figure, row by row, then save it as a PNG file."""
    with _styled({}):
        canvas = Figure((panel[0] * columns, panel[1] * rows), layout="constrained")
        yield list(canvas.subplots(rows, columns, squeeze=False).flat)
        _save(canvas, path, dpi=100, metadata={"Software": figure_mark(path)})


@contextmanager
def paper_figure(path: Path, height: float) -> Iterator[Axes]:
    """Yield one panel a column wide, then save it as the PDF or SVG file that ``path`` names."""
    with _styled(_PAPER_STYLE):
        canvas = Figure((_COLUMN_INCHES, height), layout="constrained")
        yield canvas.subplots()
        date = "CreationDate" if path.suffix == ".pdf" else "Date"
        _save(canvas, path, metadata={date: None, "Creator": figure_mark(path)})


def _save(canvas: Figure, path: Path, **options: Any) -> None:
    check_replaceable(path)
    with replacing(path) as draft:
        canvas.savefig(draft, **options)


@contextmanager
def _styled(changes: dict[Any, Any]) -> Iterator[None]:
    with matplotlib.rc_context(_STYLE | changes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def file_name(*parts: object) -> str:
    """Return a name that is safe in a path, whatever a user's learner or metric is called."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", "-".join(map(str, parts)))[:120]


def log_scale(axes: Axes, which: str) -> None:
    """Make the x axis, the y axis or both logarithmic, with ticks that need no mathtext."""
    for name in which:
        if not np.isfinite(getattr(axes.dataLim, f"minpos{name}")):
            continue
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        low, high = axis.get_view_interval()
        if high < 6 * low:
            axes.set(**{f"{name}scale": "linear"})
            continue
        multiples = (1, 2, 5) if high < 100 * low else (1,)
        axis.set_major_locator(LogLocator(subs=multiples, numticks=8))
        axis.set_major_formatter(FuncFormatter(_tick))
        axis.set_minor_locator(NullLocator())


def _tick(value: float, _position: int) -> str:
    if 1e3 <= value < 1e9:
        return f"{value / 1e3:g}k" if value < 1e6 else f"{value / 1e6:g}M"
    return f"{value:g}"


def band(axes: Axes, x: Any, summary: pd.DataFrame, label: str, **style: Any) -> None:
    """Draw the ``mean`` of a summary, shaded from its ``low`` to its ``high``."""
    shade = style.pop("shade", 0.16)
    if len(summary) == 1:
        style.setdefault("marker", "o")
    (line,) = axes.plot(x, summary["mean"], label=label, **style)
    interval, colour = (x, summary["low"], summary["high"]), line.get_color()
    if len(summary) == 1:
        axes.vlines(*interval, color=colour, linewidth=1)
    else:
        axes.fill_between(*interval, color=colour, alpha=shade, lw=0)


def legend_below(panels: list[Axes], columns: int) -> None:
    """Give the figure one legend, with each label of any panel once."""
    lines = {str(line.get_label()): line for axes in panels for line in axes.get_lines()}
    lines = {label: line for label, line in lines.items() if not label.startswith("_")}
    panels[0].figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns)
