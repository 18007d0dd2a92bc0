"""What a row of cells looks like."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.grid import Cell, Grid, as_shown, some
from conceptlab.data.sheets.spellings import BLANKS, is_number

Row = Sequence[Cell]
FILE_NAME = re.compile(r".\.(jpe?g|png|tiff?|bmp|gif|webp|dcm)\b", re.I)
SAMPLE_ROWS = 2 * grid.MOST_TITLE_ROWS


def filled_cells(row: Row) -> list[Cell]:
    return [cell for cell in row if cell != ""]


def _is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or is_number(cell)


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in BLANKS


def is_numeric(row: Row) -> bool:
    return all(_is_number(cell) or is_blank(cell) for cell in row)


def mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def column_texts(rows: Sequence[Row]) -> list[list[str]]:
    return [[as_shown(cell) for cell in column if not is_blank(cell)] for column in zip_longest(*rows, fillvalue="")]


def quote(row: Row) -> str:
    text = ", ".join(map(as_shown, filled_cells(row)))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def pass_over(cells: Grid, numbers: Sequence[int], role: str) -> None:
    if numbers:
        rows = some([f"row {number} ({quote(cells.rows.pop(number))})" for number in numbers], 3)
        cells.notes.append(f"In {cells.source}, {role} passed over: {rows}.")


def is_sentence(text: str) -> bool:
    return text.count(" ") >= 4 or (text.count(" ") >= 2 and text.endswith((".", "!")))


def is_remark(row: Row, table: Sequence[Row]) -> bool:
    """A lone text that is unlike the column that it stands in."""
    filled = filled_cells(row)
    if len(filled) > 1 or is_numeric(row) or FILE_NAME.search(text := str(filled[0])):
        return False
    wide = [other for other in table if len(filled_cells(other)) > 1]
    columns, position = column_texts(wide), row.index(text)
    if not wide or position >= len(columns) or not columns[position]:
        return bool(wide)
    column = columns[position]
    if mostly(is_number, column):
        return position == 0 and sum(map(str.isalpha, text)) > 3
    if mostly(is_sentence, column):
        return False
    return text[0] in "#*`" or text.count(" ") > max(value.count(" ") for value in column)
