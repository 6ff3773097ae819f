"""The flags that say how a user's table is read."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

Command = Callable[..., None]

# The keys of a spec's [data] table that say how a file is written.
_FILE_FLAGS: dict[str, tuple[Any, str]] = {
    "format": (str, "csv, xlsx, parquet, arff, npz or libsvm. Default: by the suffix."),
    "encoding": (str, "Such as cp1252 or utf-16. Default: UTF-8."),
    "separator": (str, "The character between cells."),
    "sheet": (str, "A workbook's sheet. Default: the first."),
    "skip_rows": (int, "Lines above the table."),
    "skip_footer": (int, "Rows below the table."),
    "header": (bool, "Whether the first row names the columns."),
    "units_row": (bool, "Whether the row under the header holds units."),
    "row_names": (bool, "Whether each row starts with its name."),
    "quotes": (bool, "Whether double quotes enclose cells."),
    "single_quotes": (bool, "Whether cells may be in single quotes."),
    "decimal": (str, "The decimal mark."),
    "thousands": (str, "The mark between thousands."),
    "day_first": (bool, "Whether 9/3/2021 is in March."),
    "first_year": (int, "The first of the hundred years that two digits stand for."),
    "missing_values": (list[str], "A mark for a gap. May be repeated."),
}
# And those that say what its columns mean.
_COLUMN_FLAGS: dict[str, tuple[Any, str]] = {
    "drop": (list[str], "A column to leave out. May be repeated, as may the next five."),
    "categorical": (list[str], "A column to read as categories."),
    "units": (list[str], "A column of numbers with a unit or a currency."),
    "dates": (list[str], "A column of dates."),
    "times": (list[str], "A column of times of day."),
    "flag_gaps": (list[str], "A column in which an empty cell is a feature."),
    "similar_names": (str, "merge or keep names that differ only in case or spacing."),
}
# Keys that some commands take by an option of their own.
_OWN_OPTIONS = {"task": "task", "positive": "positive", "free_text": "text"}


def _with_flags(flags: dict[str, tuple[Any, str]], command: Command) -> Command:
    """Give a command these options. It gets those that were set as its parameter ``keys``."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        from torchbudget.data import DataError

        given = {key: arguments.pop(key, None) for key in flags}
        try:
            command(**arguments, keys={k: v for k, v in given.items() if v not in (None, [])})
        except DataError as error:
            takes = {key: f"--{key.replace('_', '-')}" for key in flags}
            takes |= {
                key: f"{flag} or --no-{flag[2:]}"
                for key, flag in takes.items()
                if flags[key][0] is bool
            }
            takes |= {key: f"--{name}" for key, name in _OWN_OPTIONS.items() if name in arguments}
            hints = [takes[key] for key in takes if re.search(rf"`{key}`|\b{key} = ", str(error))]
            if not hints:
                raise
            raise DataError(f"{error}\nThis command takes that as {', '.join(hints)}.") from None

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "keys"]
    added = [
        inspect.Parameter(
            key,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=about, show_default=False)],
        )
        for key, (kind, about) in flags.items()
    ]
    wrapped.__dict__["__signature__"] = inspect.Signature([*own, *added])
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapped


with_reading_flags = functools.partial(_with_flags, _FILE_FLAGS | _COLUMN_FLAGS)
with_file_flags = functools.partial(_with_flags, _FILE_FLAGS)
