"""The cells of a table file, before anything is known about its header or types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conceptlab.errors import ConceptLabError

MOST_FILE_BYTES = 250_000_000
MOST_UNPACKED_BYTES = 500_000_000
MOST_ROWS = 1_000_000
MOST_COLUMNS = 16_384
MOST_CELLS = 50_000_000
MOST_TITLE_ROWS = 100

Cell = str | float  # stripped text, or a number that a workbook stores as one


@dataclass
class Grid:
    source: str  # the file and sheet, for messages
    rows: dict[int, list[Cell]]  # by the number that the user sees; no blank ones
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def check_limit(source: str | Path, count: int, most: int, unit: str) -> None:
    if count > most:
        raise ConceptLabError(
            f"{source} is over the limit of {most:,} {unit}. Keep only the rows and columns that you need."
        )


def check_extent(source: str, rows: int, columns: int) -> None:
    check_limit(source, rows - MOST_TITLE_ROWS, MOST_ROWS, "rows")
    check_limit(source, columns, MOST_COLUMNS, "columns")
    check_limit(source, rows * columns, MOST_CELLS, "cells")


def as_shown(cell: Cell) -> str:
    """A workbook's 12.0 is shown as 12."""
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def column_letters(position: int) -> str:
    before, last = divmod(position, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few, ready to print."""
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")
