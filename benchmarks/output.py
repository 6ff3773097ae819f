"""The benchmark's tables and plot."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.contenders import OURS, Timing


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rounded(value: float) -> str:
    """Return three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def timing_tables(timings: list[Timing]) -> str:
    return f"{_timing_table(timings)}\n\n{_floor_table(timings)}"


def _timing_table(timings: list[Timing]) -> str:
    """Compare single runs with our single run, and batches with our batch."""
    ours = {(t.workload, t.runs > 1): t.rate for t in timings if t.contender == OURS}
    header = ["Workload", "Contender", "Runs", "Steps", "Run-steps a second", "Ours is"]
    rows = [
        [
            f"**{t.workload}**" if (t.contender, t.runs) == (OURS, 1) else "",
            *(t.contender, f"{t.runs:,}", f"{t.steps:,}", rounded(t.rate)),
            "" if t.contender == OURS else f"{rounded(ours[t.workload, t.runs > 1] / t.rate)}×",
            f"{t.peak_bytes / 1e6:,.0f}",
            *("" if share is None else f"{share:.1%}" for share in (t.accuracy, t.label_share)),
        ]
        for t in timings
    ]
    return markdown([*header, "Peak MB", "Accuracy", "Labels"], rows)


def _floor_table(timings: list[Timing]) -> str:
    river = {t.workload: t.rate for t in timings if _kind(t) == "river"}
    rows = [
        [
            *(t.workload, rounded(1e9 / t.rate), f"{t.floor / t.rate:.1f}×"),
            f"{t.rate / river[t.workload]:.1f}×" if t.workload in river else "",
        ]
        for t in timings
        if t.floor
    ]
    header = ["A run in a batch", "ns a step", "Time over the floor", "Speed over river's one run"]
    return markdown(header, rows)


def plot(timings: list[Timing], path: Path) -> None:
    from torchbudget.report import drawing  # the tables need no matplotlib or pydantic

    workloads = list(dict.fromkeys(t.workload for t in timings))[::-1]
    kinds = list(dict.fromkeys(map(_kind, timings)))
    with drawing.figure(path, 2, panel=(4.6, 1.4 + 0.3 * len(workloads))) as panels:
        for t in timings:
            kind, place = _kind(t), workloads.index(t.workload)
            colour, marker = drawing.COLOURS[kinds.index(kind)], "oDsv^<"[kinds.index(kind)]
            panels[t.runs > 1].plot(t.rate, place, marker, color=colour, label=kind, ms=6)
            if t.floor:
                panels[1].plot(t.floor, place, "k|", markersize=10, label="floor")
        for panel, title in zip(panels, ("One run", "A batch"), strict=True):
            panel.set(title=title, xlabel="run-steps a second", xscale="log")
            panel.xaxis.set_major_formatter(lambda value, _: f"{value:.0e}".replace("+0", ""))
            panel.set_yticks(range(len(workloads)), workloads)
        panels[1].tick_params(labelleft=False)
        drawing.legend_below(panels, 4)


def _kind(timing: Timing) -> str:
    library = timing.contender.split()[0]
    return library if library in ("river", "scikit-activeml") else timing.contender


def replace_section(page: Path, text: str, name: str = "") -> None:
    """Replace what stands between ``<!-- measured NAME -->`` and the next closing mark."""
    mark = " ".join(["<!-- measured", *name.split(), "-->\n"])
    section = re.compile(rf"(?<={re.escape(mark)}).*?(?=<!-- /measured -->)", re.DOTALL)
    # After an empty match, a second one would start at the same place and take the next section.
    page.write_text(section.sub(lambda _: text, page.read_text("utf-8"), count=1), "utf-8")
