"""Write tables, figures and pages, and never over a file that is not an earlier one of ours."""

import base64
import re
import zlib
from pathlib import Path

from torchbudget.core.errors import UsageError
from torchbudget.core.files import write_whole

PAGE = "index.html"
_OUR_PAGE = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_OUR_CSV = re.compile(rb"(\A|,|\xbf)learner,other,measure,difference,low,high,p,[a-z_,]*note\r?\Z")
_SIGNED = re.compile(rb"(.*)% torchbudget ([0-9a-f]{8})\n", re.DOTALL)
_UNSIGNED_LATEX = re.compile(
    rb"\\begin\{tabular\}.*\{\\footnotesize Differences are paired by seed[^\n]*\\par\}\n",
    re.DOTALL,
)


def signed(words: str) -> str:
    """Return text with a last line that shows, later, that nobody has edited it."""
    return f"{words}% torchbudget {zlib.crc32(words.encode()):08x}\n"


def figure_mark(path: Path) -> str:
    """Return what a figure's metadata holds. A copy under another name is then the user's."""
    return f"torchbudget: {path.name};"


def write_own(path: Path, words: str) -> None:
    check_replaceable(path)
    write_whole(path, words.encode(errors="replace"))


def check_replaceable(path: Path) -> None:
    path = path.expanduser()
    if path.is_file() and not (is_ours(path) or _is_unmarked_figure(path)):
        raise UsageError(
            f"{path} exists, and torchbudget did not write it as it stands. It was left alone: "
            "move it, or write elsewhere."
        )


def is_ours(path: Path) -> bool:
    content = path.read_bytes()
    if path.name == PAGE:
        return _OUR_PAGE in content[:500]
    if path.name == "tables.md":  # a study writes it just after its page
        return path.with_name(PAGE).is_file() and is_ours(path.with_name(PAGE))
    if not content or figure_mark(path).encode() in content or _is_on_page(path, content):
        return True
    if found := _SIGNED.fullmatch(content):
        return zlib.crc32(found[1]) == int(found[2], 16)
    return bool(_OUR_CSV.search(content.partition(b"\n")[0]) or _UNSIGNED_LATEX.fullmatch(content))


def _is_on_page(path: Path, content: bytes) -> bool:
    """The pictures of 0.1 have no mark, but the page beside them holds each whole, by name."""
    if path.suffix != ".png" or not (page := path.with_name(PAGE)).is_file():
        return False
    markup = page.read_bytes()
    return f"({path.name})".encode() in markup and base64.b64encode(content) in markup


def _is_unmarked_figure(path: Path) -> bool:
    """Those of 0.1 for a paper tell only by lacking the date that matplotlib gives others."""
    content = path.read_bytes() if path.suffix in (".pdf", ".svg") else b""
    return b"Matplotlib v" in content and not re.search(rb"/CreationDate|<dc:date>", content)
