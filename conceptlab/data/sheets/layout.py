"""Where the table lies among a file's cells, without the units, totals and remarks around it."""

import math
import re
from collections.abc import Sequence
from itertools import islice, zip_longest

import pandas as pd

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.grid import Cell, Grid, as_shown, column_letters, some
from conceptlab.data.sheets.headers import given_header, take_header
from conceptlab.data.sheets.rows import (
    SAMPLE_ROWS,
    Row,
    column_texts,
    filled_cells,
    is_numeric,
    is_remark,
    mostly,
    pass_over,
    quote,
)
from conceptlab.data.sheets.spellings import BLANKS, UNKNOWN, is_number, plain
from conceptlab.errors import ConceptLabError

_UNIT = re.compile(r"\(.*\)|\[.*\]|[^\d\s]{1,12}|[^\d\s]*m[23]")
_SUMMARY = re.compile(
    r"(?:(?:grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*|mean|average|avg|median|mittelwert|moyenne"
    r"|(?P<also_a_name>sd|std|stdev|min|max|count))(?: ?\(.*\))? ?:?",
    re.I,
)


def find_table(cells: Grid, header: Sequence[str] | None) -> pd.DataFrame:
    """The data cells, by row number and column name. What is passed over goes into the grid's notes."""
    if not cells.rows:
        raise ConceptLabError(f"{cells.source} is empty. Give a table with a header row.")
    names = take_header(cells) if header is None else given_header(cells, header)
    _drop_repeated_headers(cells, names)
    _drop_units(cells)
    _drop_footers(cells)
    if not cells.rows:
        raise ConceptLabError(f"{cells.source} has a header but no rows under it. Add the data.")
    grid.check_limit(cells.source, len(cells.rows), grid.MOST_ROWS, "rows")
    _even_out(cells, names)
    frame = pd.DataFrame(list(cells.rows.values()), index=list(cells.rows), dtype=object)
    return _name_columns(cells, frame, names)


def _drop_repeated_headers(cells: Grid, names: list[str]) -> None:
    if len(filled_cells(names)) < 2 or is_numeric(names):
        return  # such a row may as well be data
    position, name = next((position, name.lower()) for position, name in enumerate(names) if name)
    wanted = list(map(plain, filled_cells(names)))
    repeats = [
        number
        for number, row in cells.rows.items()
        if position < len(row)
        and str(row[position]).lstrip("\ufeff").lower() == name
        and list(map(plain, map(as_shown, filled_cells(row))))[1:] == wanted[1:]
    ]
    pass_over(cells, repeats, "a repeat of the header was")


def _drop_units(cells: Grid) -> None:
    """A row under the header with nothing but words, such as "years" and "mm", over columns of numbers."""
    rows = list(islice(cells.rows.values(), SAMPLE_ROWS))
    if len(rows) < 3 or not filled_cells(rows[0][1:]):
        return

    def is_unit(text: str, column: list[str]) -> bool:
        no_value = text.lower() in BLANKS | UNKNOWN and text != "-"
        return bool(_UNIT.fullmatch(text)) and not no_value and mostly(is_number, column)

    pairs = zip_longest(map(as_shown, rows[0]), column_texts(rows[1:]), fillvalue="")
    if all(is_unit(text, list(column)) for text, column in pairs if text):
        pass_over(cells, [next(iter(cells.rows))], "a row of units was")


def _is_summary(row: Row, table: Sequence[Row]) -> bool:
    label, *values = filled_cells(row)
    summary = _SUMMARY.fullmatch(str(label))
    if not summary or not is_numeric(values):
        return False
    if summary["also_a_name"] and not _SUMMARY.fullmatch(str(filled_cells(table[-1])[0])):
        return False  # Max may be a patient
    return not any(plain(label) == plain(cell) for other in table for cell in other[: row.index(label) + 1])


def _is_bare_sum(row: Row, table: Sequence[Row]) -> bool:
    """A row with no label, whose every number is the sum of its column."""
    if len(table) < 3 or not is_numeric(row) or "" not in row:
        return False

    def value(cell: Cell) -> float:
        try:
            return float(as_shown(cell).replace(",", "."))
        except ValueError:
            return 0

    columns = list(zip(row, zip_longest(*table, fillvalue=""), strict=False))
    unlabelled = any(cell == "" and "" not in column for cell, column in columns)
    return unlabelled and all(
        math.isclose(value(cell), sum(map(value, column)), rel_tol=1e-6) and value(cell) > max(map(value, column))
        for cell, column in columns
        if cell != ""
    )


def _drop_footers(cells: Grid) -> None:
    rows = list(cells.rows.values())
    end = len(rows)
    while end > max(1, len(rows) - grid.MOST_TITLE_ROWS):
        row, above = rows[end - 1], rows[max(0, end - 1 - SAMPLE_ROWS) : end - 1]
        if not (is_remark(row, above) or _is_summary(row, above) or _is_bare_sum(row, rows[: end - 1])):
            break
        end -= 1
    pass_over(cells, list(cells.rows)[end:], "a total or remark under the table was")


def _even_out(cells: Grid, names: list[str]) -> None:
    width = len(names)
    short = []
    for number, row in cells.rows.items():
        if len(row) == width:
            continue
        if filled_cells(row[width:]):
            raise ConceptLabError(
                f"{cells.source}, row {number} ({quote(row)}) has more cells than the header's {width}. "
                f"Name every column, and put quotes around a text or number that holds {cells.separator!r}."
            )
        if any(names[len(row) :]):
            short.append(number)
        row[:] = row[:width] + [""] * (width - len(row))
    if short:
        cells.notes.append(f"In {cells.source}, the missing last cells of row {some(short)} were read as blank.")


def _name_columns(cells: Grid, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    kept: dict[str, int] = {}
    for position, name in enumerate(names):
        letters = column_letters(position)
        if not name or re.fullmatch(r"Unnamed: \d+", name):  # as pandas saves a nameless column that it has read
            column = frame[position]
            if (column == "").all():
                continue
            if not kept and column.is_unique and all(as_shown(cell).isdigit() for cell in column):
                cells.notes.append(f"In {cells.source}, the nameless column {letters} of row labels was passed over.")
                continue
            name = f"column {letters}"
            cells.notes.append(f"In {cells.source}, a column with no name is called {name!r}.")
        if name in kept:
            raise ConceptLabError(
                f"In {cells.source}, columns {column_letters(kept[name])} and {letters} are both named {name!r}. "
                "Rename one."
            )
        kept[name] = position
    return frame[list(kept.values())].set_axis(list(kept), axis="columns")
