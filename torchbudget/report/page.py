"""One HTML file that needs nothing beside it. Whatever it is given is shown as text."""

import base64
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from torchbudget.sweep.results.outputs import PAGE, check_replaceable, write_own
from torchbudget.sweep.results.wording import shorten, text

MAX_ROWS = 200
_MAX_LISTING = 20_000


class _Block(NamedTuple):
    kind: str
    content: Any
    caption: str = ""


class Page:
    """Collects headings, text, tables and pictures in order, for ``folder/index.html``."""

    def __init__(self, folder: Path, title: str) -> None:
        check_replaceable(folder / PAGE)
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.title = folder, title
        self._blocks: list[_Block] = []

    def heading(self, words: str) -> None:
        self._blocks.append(_Block("heading", words))

    def text(self, words: str) -> None:
        self._blocks.append(_Block("text", shorten(words, 1000)))

    def warning(self, words: str) -> None:
        self._blocks.append(_Block("warning", shorten(words, 1000)))

    def verdict(self, lines: list[str]) -> None:
        self._blocks.append(_Block("verdict", [shorten(line, 1000) for line in lines]))

    def listing(self, source: str) -> None:
        more = len(source) - _MAX_LISTING
        ending = f"\n… and {more:,} more characters" if more > 0 else ""
        self._blocks.append(_Block("listing", source[:_MAX_LISTING] + ending))

    def table(self, frame: pd.DataFrame, caption: str, n_rows: int = 0) -> None:
        """Add a table, or the head of one that has ``n_rows`` in all."""
        if (n_rows := max(n_rows, len(frame))) > MAX_ROWS:
            caption += f" Only the first {MAX_ROWS} of {n_rows:,} rows are shown."
        rows = [frame.columns, *frame.head(MAX_ROWS).itertuples(index=False)]
        cells = [[shorten(text(value), 160) for value in row] for row in rows]
        self._blocks.append(_Block("table", cells, caption))

    def picture(self, path: Path, caption: str) -> None:
        encoded = base64.b64encode(path.read_bytes()).decode()
        self._blocks.append(_Block("picture", encoded, f"{shorten(caption, 1000)} ({path.name})"))

    def file(self, name: str, content: str) -> None:
        """Write a table beside the page, and name it in the last block's caption."""
        write_own(self.folder / name, content)
        last = self._blocks.pop()
        self._blocks.append(last._replace(caption=f"{last.caption} ({name})"))

    def tables_as_markdown(self) -> str:
        parts = []
        for _, cells, caption in (block for block in self._blocks if block.kind == "table"):
            widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
            rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
            lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
            parts.append("\n".join([caption, "", *lines, ""]))
        return "\n".join(parts)

    def write(self) -> Path:
        source = files("torchbudget.report").joinpath("page.html").read_text("utf-8")
        template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        write_own(self.folder / PAGE, template.render(title=self.title, blocks=self._blocks))
        return self.folder / PAGE
