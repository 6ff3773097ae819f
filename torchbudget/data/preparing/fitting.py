"""Fit a preparation on a table's own rows, with no need of labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchbudget.data.disk import check_room
from torchbudget.data.preparing.features import chosen_columns, read_features
from torchbudget.data.preparing.parts import Features, Parts, contents, embedded
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.preparing.raw_rows import Schema, as_table
from torchbudget.data.preparing.terms import Terms
from torchbudget.data.reading.columns import Column, Values
from torchbudget.data.reading.options import Reading, ReadingKeys
from torchbudget.data.reading.table import Table
from torchbudget.data.source import DataError


class Fitted(NamedTuple):
    preparation: Preparation
    features: Features  # with a row for each of the table's
    is_usable: np.ndarray  # [rows]; not a row with nothing to learn from, or an unreadable image
    notes: list[str]


def fit_preparation(
    rows: Any,
    keys: ReadingKeys | None = None,
    *,
    leave_out: Collection[int] = (),
    texts: Sequence[str] = (),
    encoder: str | None = None,
    guesses: bool = True,
) -> Fitted:
    """Return a Table, a DataFrame or an array as filled and standardised features.

    Args:
        leave_out: The position of the target, if the table has one.
        texts: Columns of free text, beside those that look so.
        guesses: Whether ids are dropped, dates and units read, and so on, as ``init`` does it.
    """
    whole = rows if isinstance(rows, Table) else as_table(rows)
    table, keys = whole.without_empty_rows(), keys or whole.keys
    named = [table.names[table.find(name, "--text")] for name in texts]
    if any(table.names[index] in named for index in leave_out):
        raise DataError("--text and --target name the same column.")
    if table.holds == "images" and not encoder:
        from torchbudget.data.encoders import IMAGE_ENCODER

        encoder = IMAGE_ENCODER
    keys = keys.updated(free_text=(*keys.free_text, *named), encoder=encoder or keys.encoder)
    reading = Reading(keys, guesses=guesses)

    def read_columns() -> tuple[list[Values], dict[int, Column]]:
        columns = {
            i: c for i, c in chosen_columns(table, reading.keys).items() if i not in leave_out
        }
        return read_features([table], columns, reading)

    features, free = reading.settled(read_columns)
    if not features and not free:
        raise DataError(
            f"{table.path} has no column to learn from. Name one of free text with --text."
        )
    target = next((table.names[index] for index in leave_out), "")
    preparation, parts, unusable = unfitted([table], features, free, reading.keys, target, True)
    is_usable = ~whole.is_empty
    is_usable[np.flatnonzero(is_usable)[list(unusable)]] = False
    if not is_usable.any():
        raise DataError(f"{table.path} has no row with anything to learn from.")
    own = np.maximum(np.cumsum(~whole.is_empty) - 1, 0)  # an empty row stands in as the one above
    preparation, scaled = preparation.fitted(parts.take(own[is_usable]), standardize=True)
    if not is_usable.all():
        scaled = preparation.scaled(parts.take(own))
    n_gaps = sum(int(values.gaps.sum()) for values in features if values.has_gaps)
    notes = [*reading.guessed, *reading.notes, *filter(None, unusable.values())]
    notes += [f"Gaps ({n_gaps:,}) were filled with the mean."] * bool(n_gaps)
    return Fitted(preparation, scaled, is_usable, notes)


def unfitted(
    tables: Sequence[Table],
    features: list[Values],
    texts: dict[int, Column],
    keys: ReadingKeys,
    target: str,
    with_terms: bool,
) -> tuple[Preparation, Parts, dict[int, str]]:
    """Return how the rows were read, their parts, and those that hold nothing, with any cause."""
    train, width = tables[0], sum(values.column.width for values in features)
    check_room(16 * sum(map(len, tables)) * width, train.path, "Leave columns out with `drop`.")
    if keys.encoder and not texts:
        raise DataError(
            f"{train.path} has no column of sentences for the encoder. Name one in `free_text`."
        )
    are_images, terms, record, parts = train.holds == "images", None, None, Parts(features)
    items = contents(tables, list(texts), are_images) if texts else []
    is_blank = np.array([not item for item in items]) if texts else np.array(True)
    for values in features:
        is_blank = is_blank & (values.gaps if values.has_gaps else False)
    unusable = dict.fromkeys(np.flatnonzero(is_blank).tolist(), "")
    if texts and with_terms and not are_images:
        terms, counts = Terms.of(items, len(train))
        parts = parts._replace(counts=counts)
    if keys.encoder:
        from torchbudget.data.encoders import Encoder

        encoder = Encoder.named(keys.encoder)
        vectors, unreadable = embedded(items, encoder, are_images)
        parts, record = parts._replace(embedding=vectors), encoder.record()
        unusable |= unreadable
    columns = (*(replace(v.column, had_gaps=v.has_gaps) for v in features), *texts.values())
    schema = Schema(tuple(train.names), tuple(c.name for c in columns), target, train.has_header)
    stored = keys.model_dump(mode="json", exclude_defaults=True, exclude={"encoder"})
    preparation = Preparation(
        width, schema=schema, columns=columns, keys=stored, terms=terms, encoder=record
    )
    return preparation, parts, unusable
