"""The one error that a sweep raises for a fault that its user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchbudget.core.errors import UsageError


class SweepError(UsageError):
    """A spec, a directory or a machine that a sweep cannot use. The message names the way out."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message for the user."""
    try:
        yield
    except OSError as error:
        raise SweepError(
            f"cannot write {path}: {error.strerror or error.__cause__ or error}. Finished runs are "
            "safe. Mend that and run the same command again, or choose another directory."
        ) from error
