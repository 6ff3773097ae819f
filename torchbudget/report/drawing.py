"""Figures in one style, drawn without pyplot so that no global state or display is touched."""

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

# Paul Tol's colours, which readers with colour blindness can tell apart. Black is the control's.
COLOURS = (
    *("#0077bb", "#ee7733", "#009988", "#cc3311", "#33bbee"),
    *("#ee3377", "#999933", "#332288", "#882255", "#888888"),
)
CONTROL: dict[str, Any] = {"color": "black", "linestyle": "--"}

TITLES = {
    "step": "examples",
    "examples_seen": "examples",
    "attributes_read": "attributes read",
    "labels_queried": "labels asked for",
    "cost": "money spent",
    "test_mse": "test squared error",
    "test_error": "test error",
    "validation_mse": "validation squared error",
    "validation_error": "validation error",
    "online_error": "online error",
    "online_f1": "online F1",
    "regret": "regret",
    "risk": "risk",
}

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


@contextmanager
def figure(
    path: Path, columns: int = 1, rows: int = 1, panel: tuple[float, float] = (4.6, 3.5)
) -> Iterator[list[Axes]]:
    """Yield the panels of a figure, row by row, then save it as a PNG file."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((panel[0] * columns, panel[1] * rows), layout="constrained")
        yield list(canvas.subplots(rows, columns, squeeze=False).flat)
        canvas.savefig(path, dpi=100, metadata={"Software": None})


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
    if len(summary) == 1:
        style.setdefault("marker", "o")
    (line,) = axes.plot(x, summary["mean"], label=label, **style)
    # The view follows the means: with few seeds an interval can be wide enough to flatten them.
    limits = axes.dataLim.frozen()
    axes.fill_between(x, summary["low"], summary["high"], color=line.get_color(), alpha=0.16, lw=0)
    axes.dataLim = limits


def legend_below(panels: list[Axes], columns: int) -> None:
    """Give the figure one legend, with each label of any panel once."""
    lines = {str(line.get_label()): line for axes in panels for line in axes.get_lines()}
    lines = {label: line for label, line in lines.items() if not label.startswith("_")}
    panels[0].figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns)


def shorten(text: str, width: int) -> str:
    """Return text on one line, with its middle left out if it is too long."""
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
