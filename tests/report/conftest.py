from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure


class Parsed(HTMLParser):
    """A page's tags, its visible text, and its tables as lists of rows."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.tables, self._in_cell = [], "", [], False
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
        self._in_cell = tag in ("td", "th")

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, words):
        self.text += words
        if self._in_cell:
            self.tables[-1][-1][-1] += words

    def rows(self, column):
        """Return the rows, as dicts, of the first table that has this column."""
        header, *rows = next(table for table in self.tables if column in table[0])
        return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.fixture(scope="session")
def parse():
    return Parsed


@pytest.fixture
def panels(monkeypatch):
    """The axes of every figure. Rendering takes most of a report's time, so files are stand-ins."""
    drawn = []

    def record(figure, path, **_):
        drawn.extend(figure.axes)
        path.write_text(path.name)

    monkeypatch.setattr(Figure, "savefig", record)
    return drawn
