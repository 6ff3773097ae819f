"""A sheet as a workbook, with wrapped text or thumbnails, and a drop-down of the classes."""

import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchbudget.labelling.answers import COULD_NOT
from torchbudget.labelling.rows import KEY, Batch

_THUMBNAIL = 160  # pixels
_PIXELS_A_POINT, _POINTS_A_LINE = 4 / 3, 15
_WIDEST, _WIDTH_OF_LABELS, _WIDTH_OF_KEYS = 80, 30, 4  # characters
_TALLEST = 409  # points: Excel's limit


def write(path: Path, batch: Batch) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    columns, pictures = batch.columns(), batch.pictures(_THUMBNAIL)
    labels = columns.pop(batch.rows.target)
    if pictures:
        columns[batch.rows.view] = labels
    columns[batch.rows.target] = labels
    book = Workbook()
    tab = book.active
    tab.title, tab.freeze_panes = "to label", "A2"
    heights = [_THUMBNAIL / _PIXELS_A_POINT + 4 if pictures else _POINTS_A_LINE] * len(labels)
    for column, (name, values) in enumerate(columns.items(), 1):
        width = min(max(len(str(value)) for value in [name, *values]) + 2, _WIDEST)
        width = _WIDTH_OF_LABELS if values is labels else _WIDTH_OF_KEYS if name == KEY else width
        tab.column_dimensions[get_column_letter(column)].width = width
        for cell in _fill(tab, column, [name, *values]):
            cell.alignment = Alignment(vertical="top", wrap_text=name != KEY)
        tab.cell(1, column).font = Font(bold=True)
        if name != KEY:
            needed = (_POINTS_A_LINE * _n_lines(str(value), width) for value in values)
            heights = list(map(max, heights, needed))
    for line, height in enumerate(heights, 2):
        tab.row_dimensions[line].height = min(height, _TALLEST)
    for line, picture in enumerate(pictures, 1):
        _add_picture(tab, picture, line, len(columns) - 2)
    if batch.classes:
        letter = get_column_letter(len(columns))
        _add_drop_down(book, f"{letter}2:{letter}{len(labels) + 1}", batch.classes, batch.is_closed)
    book.save(path)


def _fill(tab: Any, column: int, values: Iterable[Any]) -> list[Any]:
    """Write text as text, so that none is a formula, and a label typed as 1.10 is no number."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    cells = []
    for line, value in enumerate(values, 1):
        cells.append(cell := tab.cell(line, column))
        if not isinstance(value, str):
            cell.value = value
            continue
        cell.number_format = "@"
        if value:
            cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value).translate({0xFFFE: " ", 0xFFFF: " "})
            cell.data_type = "s"
    return cells


def _n_lines(text: str, width: int) -> int:
    return sum(math.ceil((len(line) + 1) / (width - 1)) for line in text.split("\n"))


def _add_picture(tab: Any, jpeg: bytes, line: int, column: int) -> None:
    """Both corners are tied to one cell, counted from 0, so that it moves with a sorted row."""
    from openpyxl.drawing.image import Image
    from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
    from openpyxl.utils.units import pixels_to_EMU

    image = Image(io.BytesIO(jpeg))
    end = AnchorMarker(column, pixels_to_EMU(image.width), line, pixels_to_EMU(image.height))
    image.anchor = TwoCellAnchor("twoCell", AnchorMarker(col=column, row=line), end)
    tab.add_image(image)


def _add_drop_down(book: Any, cells: str, classes: list[str], is_closed: bool) -> None:
    """The choices have a tab of their own, since a list in the rule may hold 255 characters."""
    from openpyxl.worksheet.datavalidation import DataValidation

    choices = [*classes, COULD_NOT]
    _fill(book.create_sheet("classes"), 1, choices)
    source = f"classes!$A$1:$A${len(choices)}"
    rule = DataValidation("list", source, allow_blank=True, showErrorMessage=is_closed, sqref=cells)
    book.active.add_data_validation(rule)
