"""The cells of a CSV or TSV file."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.grid import Cell, Grid
from conceptlab.data.sheets.spellings import is_number
from conceptlab.errors import ConceptLabError, gist

_NO_SEPARATOR = "\x1f"
_SAMPLE_LINES = 300
_SHEET_ROWS = 2**20  # a spreadsheet may save this many rows of bare separators
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"(?:[^"]|"")*+"(?= *(?:[,;\t|\n]|$))')


def read_delimited(path: Path, *, columns: int | None, decimal: str | None) -> Grid:
    """`columns` and `decimal` are what the user has said of the file, if anything."""
    text = _text(path)
    if declared := re.match(r'"?sep=(.)"?[,;\t]*$', text[:1000].partition("\n")[0], re.I):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _NO_SEPARATOR if columns == 1 else _separator(text, decimal, several=columns is not None)
    grid.check_limit(path, text.count(separator), grid.MOST_CELLS, "cells")
    _check_length(text, path)
    return Grid(str(path), _rows(text, separator, str(path)), separator)


def _text(path: Path) -> str:
    save = 'In the spreadsheet program, save it as "CSV UTF-8".'
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(grid.MOST_FILE_BYTES + 1)
    except UnicodeError as error:
        raise ConceptLabError(f"{path} is not UTF-8 text. {save}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ConceptLabError(f"Cannot read {path} ({gist(error)}). {save}") from error
    grid.check_limit(path, len(text), grid.MOST_FILE_BYTES, "bytes, unpacked")
    if "\0" in text:
        raise ConceptLabError(f"{path} is not UTF-8 text. {save}")
    return text


def _check_length(text: str, path: Path) -> None:
    """Refuses far too many rows before they are parsed. Line breaks inside quotes do not count."""
    if text.count("\n") > _SHEET_ROWS:
        letters = np.frombuffer(text.encode(), np.uint8)
        quoted = np.logical_xor.accumulate(letters == ord('"'))
        breaks = (letters == ord("\n")) & ~quoted
        if (rows := np.count_nonzero(breaks[1:] & ~breaks[:-1])) > _SHEET_ROWS:
            grid.check_limit(path, int(rows), grid.MOST_ROWS, "rows")


def _separator(text: str, decimal: str | None, *, several: bool) -> str:
    """The mark that splits most lines. `csv.Sniffer` is misled by titles, decimal commas and sentences."""
    sample = _QUOTED.sub("q", text[: 2**21].lstrip("\n"))
    lines = [line for line in sample.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    if decimal == "," and not several and all(is_number(line.strip(), ",") for line in lines[1:]):
        return _NO_SEPARATOR
    split = {mark: sum(mark in line for line in lines) for mark in "\t;|"}
    # Commas also stand in numbers and sentences, so they count only where lines agree on how many there are.
    commas = Counter(line.count(",") for line in lines if "," in line)
    split[","] = max(commas.values(), default=0)
    best = max(split, key=split.__getitem__)
    if not split[best]:
        return _NO_SEPARATOR
    if several or best == "\t" or best in lines[0]:
        return best
    return _NO_SEPARATOR if _is_one_column(lines[1:], best) else best


def _is_one_column(lines: list[str], mark: str) -> bool:
    """Whether the lines under a first line with no separator are its values, and not a table under a title."""
    marked = [line.strip() for line in lines if mark in line]
    if all(map(is_number, marked)):
        return True
    # Prose has a space after its commas, no numbers between them, and no fixed count of them.
    width, count = Counter(line.count(mark) for line in marked).most_common(1)[0]
    regular = [line for line in marked if line.count(mark) == width]
    with_numbers = sum(any(is_number(cell.strip()) for cell in line.split(mark)) for line in regular)
    unspaced = sum(line.count(f"{mark} ") < line[:-1].count(mark) or f"{mark} " not in line for line in regular)
    return count < 2 or 2 * max(with_numbers, unspaced) < count or 3 * count < len(lines)


def _rows(text: str, separator: str, source: str) -> dict[int, list[Cell]]:
    if separator not in ("\t", _NO_SEPARATOR):
        return _parse(text, separator, source, csv.QUOTE_MINIMAL)
    # Most programs write these files with no quoting, so a quotation mark may be part of a sentence.
    try:
        rows = _parse(text, separator, source, csv.QUOTE_MINIMAL)
        if '"' not in text or not any("\n" in str(cell) and "\t" in str(cell) for row in rows.values() for cell in row):
            return rows
    except ConceptLabError as error:
        if not isinstance(error.__cause__, csv.Error):
            raise
    return _parse(text, separator, source, csv.QUOTE_NONE)


def _parse(text: str, separator: str, source: str, quoting: int) -> dict[int, list[Cell]]:
    if quoting != csv.QUOTE_NONE and '" ' in text:
        text = re.sub(rf'(?<!")" +(?={re.escape(separator)}|\n|$)', '"', text)  # columns padded to line up
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    rows: dict[int, list[Cell]] = {}
    number = width = 0
    try:
        for number, record in enumerate(reader, 1):
            if any(cells := list(map(str.strip, record))):
                rows[number] = cells  # type: ignore[assignment]
                if len(cells) > width or len(rows) % 1000 == 0:
                    width = max(width, len(cells))
                    grid.check_extent(source, len(rows), width)
    except csv.Error as error:
        raise ConceptLabError(
            f"{source}, row {number + 1} has a quotation mark that is not closed, or a cell of over "
            f"{csv.field_size_limit():,} characters ({error}). Correct it, or save the file again from a spreadsheet."
        ) from error
    grid.check_extent(source, len(rows), width)
    return rows
