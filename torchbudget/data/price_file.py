"""A price list as a table: each column's price and, if it has one, its panel and that one's fee."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchbudget.data.reading.columns import Column, read_column
from torchbudget.data.reading.formats import open_table
from torchbudget.data.reading.options import (
    MendableError,
    Reading,
    ReadingKeys,
    listed,
    plain,
    quoted,
)
from torchbudget.data.reading.table import Table, position
from torchbudget.data.source import DataError

_HEADER = ("column", "price", "panel", "fee")


class Prices(NamedTuple):
    by_column: dict[str, float]
    panels: list[tuple[list[str], float]]  # the columns of each, and its fee


def read_prices(path: Path, names: list[str], used: Sequence[str]) -> Prices:
    """Return the prices of the ``used`` columns, of a table whose columns are ``names``."""
    table = open_table(path, ReadingKeys(header=True), _HEADER[:2]).without_empty_rows()
    column, price, panel, fee = table.positions(_HEADER)
    if column is None or price is None or (panel is None) != (fee is None):
        raise DataError(
            f'{path} needs the columns "column" and "price", and "panel" and "fee" if tests share '
            f"a fee. It has {listed(table.names)}."
        )
    prices, fees = _amounts(table, [price, price if fee is None else fee])
    panels = [""] * len(table) if panel is None else table.text(panel)
    by_column, members, fee_of = dict[str, float](), dict[str, list[str]](), dict[str, float]()
    for row, (cell, group) in enumerate(zip(table.text(column), map(plain, panels), strict=True)):
        at = table.place(row)
        if (index := position(names, cell)) is None:
            raise DataError(f"{at}: the table has no column {quoted(cell)}, but {listed(names)}.")
        name, own = names[index], float(np.nan_to_num(prices[row]))
        if np.isnan(prices[row]) and not group and name in used:
            raise DataError(f"{at}: {quoted(name)} has no price. Write 0 if it is free.")
        if by_column.setdefault(name, own) != own:
            raise DataError(f"{at}: {quoted(name)} has another price above.")
        if fee is not None and fees[row] > 0 and not group:
            raise DataError(f"{at}: there is a fee, but no panel that it belongs to.")
        if group and not np.isnan(fees[row]) and fee_of.setdefault(group, fees[row]) != fees[row]:
            raise DataError(f"{at}: the panel {quoted(panels[row])} has another fee above.")
        if group and name in used:
            members.setdefault(group, []).append(name)
    for group in sorted(members.keys() - fee_of.keys()):
        raise DataError(
            f"{path}: the panel {quoted(group)} has no fee. Write it on any of its rows."
        )
    if unpriced := [name for name in used if name not in by_column]:
        raise DataError(
            f"{path} has no price for {listed(unpriced)}. Write 0 for a column that is free, or "
            "leave it out with `drop`."
        )
    in_panels = [(columns, float(fee_of[group])) for group, columns in members.items()]
    return Prices({name: by_column[name] for name in used}, in_panels)


def _amounts(table: Table, positions: list[int]) -> list[np.ndarray]:
    reading = Reading(table.keys, guesses=True)

    def read(index: int) -> np.ndarray:
        try:
            column = Column(name=table.names[index], kind="units", marks=("-",))
            amounts = read_column([table], index, column, reading.keys).numbers
        except MendableError as fault:
            if not fault.mend.keys() <= {"decimal", "thousands"}:
                raise DataError(f"{str(fault).partition(', though')[0]}.") from None
            reading.meet(fault)
            return np.empty(0)
        for row in np.flatnonzero(amounts < 0).tolist():
            raise DataError(f"{table.place(row)}: a price or a fee cannot be negative.")
        return amounts

    return reading.settled(lambda: list(map(read, positions)))
