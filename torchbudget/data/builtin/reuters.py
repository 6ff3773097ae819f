"""Reuters-21578, read in place from its public archive of SGML files."""

import functools
import html
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from torchbudget.data.builtin.newswire import NewswireSource, Stories
from torchbudget.data.disk import READ_FAULTS, FileStamp, data_root, digest_files, stamp
from torchbudget.data.source import DataError

_ARCHIVE = Path("reuters", "reuters21578.tar.gz")
_HOME = "https://kdd.ics.uci.edu/databases/reuters21578/reuters21578.tar.gz"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
# Some dates have two spaces before the time, or text after it.
_DATE = re.compile(r"\s*(\d+)-([A-Z]{3})-(\d{4})\s+(\d+):(\d+):(\d+(?:\.\d+)?)")
_NOTE = (
    "Reuters-21578: the stories with a topic and text. "
    "Terms and their TF-IDF weights come from the text of all of them, but from no labels."
)


class Reuters21578(NewswireSource):
    """The 11,305 stories of 1987 that have a topic and text, by date, as unit-norm log TF-IDF."""

    path_keys: ClassVar[frozenset[str]] = frozenset({"root"})

    source: Literal["reuters21578"] = "reuters21578"
    root: Path | None = None

    def fingerprint(self) -> str:
        return digest_files(self._archive())

    def _stories(self) -> Stories:
        return _read(stamp(self._archive()))

    def _archive(self) -> Path:
        root = data_root(self.root)
        for path in (root / _ARCHIVE, root / _ARCHIVE.name):
            if os.path.isfile(path):
                return path
        raise DataError(
            f"Reuters-21578 is not in {root}.\nSave {_HOME} as {root / _ARCHIVE}.\n"
            f"Or set `root` or TORCHBUDGET_DATA to the folder that holds {_ARCHIVE}."
        )


class _Story(NamedTuple):
    date: str  # the minute, and the seconds past it
    topics: frozenset[str]
    text: str


@functools.lru_cache(maxsize=1)
def _read(file: FileStamp) -> Stories:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        sublinear_tf=True, stop_words="english", min_df=2, token_pattern="[a-z]{2,}"
    )
    with _blaming(file.path):
        pages = _pages(file.path)
    stories = [story for page in pages for story in _parse(page)]
    with _blaming(file.path):
        if not stories:
            raise ValueError("it holds no .sgm file with stories")
        stories.sort(key=lambda story: _time(story.date))
        x = vectorizer.fit_transform([story.text for story in stories])
    x.sort_indices()
    terms = tuple(vectorizer.get_feature_names_out())
    return Stories(x, [story.topics for story in stories], terms=terms, notes=(_NOTE,))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (*READ_FAULTS, tarfile.TarError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{path} is damaged ({cause}). Replace it with {_HOME}.") from error


def _pages(path: Path) -> list[str]:
    pages = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".sgm") and (page := archive.extractfile(member)):
                pages[member.name] = page.read().decode("latin-1")
    return [pages[name] for name in sorted(pages)]


def _parse(page: str) -> list[_Story]:
    stories = []
    for markup in page.split("</REUTERS>")[:-1]:
        topics = frozenset(re.findall("<D>([^<]*)</D>", _element(markup, "TOPICS")))
        text = f"{_element(markup, 'TITLE')} {_element(markup, 'BODY')}"
        if topics and text.strip():
            stories.append(_Story(_element(markup, "DATE"), topics, html.unescape(text)))
    return stories


def _element(markup: str, name: str) -> str:
    return markup.partition(f"<{name}>")[2].partition(f"</{name}>")[0]


def _time(text: str) -> tuple[datetime, float]:
    if not (match := _DATE.match(text)):
        raise ValueError(f"{text!r} is no date")
    day, month, year, hour, minute, seconds = match.groups()
    day_parts = (int(year), _MONTHS.index(month) + 1, int(day))
    return datetime(*day_parts, int(hour), int(minute)), float(seconds)
