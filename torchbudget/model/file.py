"""A saved model's file: what marks it, its version, and when it may be replaced."""

import os
from pathlib import Path

from torchbudget import __version__
from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle, DamagedError, read_bundle, write_bundle

FORMAT = 2
_KIND = "torchbudget model"


def write(path: str | os.PathLike[str], bundle: Bundle) -> None:
    require_replaceable(Path(path))
    marks = {"kind": _KIND, "format": FORMAT, "torchbudget": __version__}
    write_bundle(path, Bundle(marks | bundle.header, bundle.arrays))


def read(path: Path) -> Bundle:
    try:
        header, arrays = read_bundle(path)
    except DamagedError as error:
        raise UsageError(f"{error}, or is not a model that torchbudget saved.") from None
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise UsageError(
            f"{path} is not a saved model. For a sweep, give its directory. What tb.save wrote "
            "opens with tb.load."
        )
    if header["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {header['format']}, from a newer torchbudget; this release reads "
            f"formats up to {FORMAT}. Upgrade torchbudget."
        )
    return Bundle(header, arrays)


def require_replaceable(path: Path) -> None:
    """A model takes the place only of an earlier model."""
    path = path.expanduser()
    if path.is_dir() or (path.is_file() and path.stat().st_size):
        try:
            read(path)
        except (UsageError, OSError):
            raise UsageError(
                f"{path} is not a saved model, and is left as it is. Name another file."
            ) from None
