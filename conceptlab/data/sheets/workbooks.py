"""The cells of one sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.grid import Cell, Grid, column_letters
from conceptlab.data.sheets.spellings import plain
from conceptlab.errors import ConceptLabError, gist

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )?r="([A-Z]+)(\d+)"[^>]*+(?<!/)>')
_UNCOMPUTED = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?\br="(\w+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, sheet: str | int | None) -> Grid:
    try:
        parts = _sheet_parts(path)
        # From an open file, the kind is told by the content and not by the extension.
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            names = [meta.name for meta in book.sheets_metadata if meta.typ == calamine.SheetTypeEnum.WorkSheet]
            if sheet is not None:
                return _read_sheet(book, path, _find_sheet(path, names, sheet), parts)
            hidden = [meta.name for meta in book.sheets_metadata if meta.visible != calamine.SheetVisibleEnum.Visible]
            filled = (_read_sheet(book, path, name, parts) for name in names if name not in hidden)
            filled = (cells for cells in filled if cells.rows)
            cells = next(filled, Grid(str(path), {}))
            if next(filled, None):
                raise ConceptLabError(f"{path} has several sheets with data. Pass sheet= with one of {names}.")
            cells.notes += [f"The hidden sheet {name!r} of {path} was not read." for name in hidden]
            return cells
    except ConceptLabError:
        raise
    except calamine.PasswordError as error:
        raise ConceptLabError(f"{path} is protected by a password. Save a copy without one.") from error
    except Exception as error:  # the archive, its XML and the reader each have errors of their own
        raise ConceptLabError(
            f"Cannot read {path} as a workbook ({gist(error)}). It is damaged, of another kind, or too large. "
            'Open it, and save the table as .xlsx or "CSV UTF-8".'
        ) from error


def _find_sheet(path: Path, names: list[str], sheet: str | int) -> str:
    if isinstance(sheet, str):
        found = [name for name in names if plain(name) == plain(sheet)]
        if sheet in found or len(found) == 1:
            return sheet if sheet in found else found[0]
    elif sheet in range(len(names)):
        return names[sheet]
    raise ConceptLabError(f"{path} has no sheet {sheet!r}. Pass one of {names}, or its position counted from 0.")


def _sheet_parts(path: Path) -> dict[str, str]:
    """Where in an .xlsx archive each sheet lies. Empty for the other kinds of workbook."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        grid.check_limit(path, unpacked, grid.MOST_UNPACKED_BYTES, "bytes, unpacked")
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): "xl/" + link.attrib["Target"].removeprefix("/xl/") for link in links}
        return {
            sheet.attrib["name"]: targets[link]
            for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }


def _check_sheet(path: Path, part: str, source: str) -> None:
    """What calamine does not tell: it allocates a sheet's whole rectangle, and reads a bare formula as blank."""
    with zipfile.ZipFile(path) as archive:
        xml = archive.read(part)
    letters, last_row = set(), b"0"
    for cell in _FILLED_CELL.finditer(xml):
        letters.add(cell[1])
        last_row = cell[2]
    last_column = max(letters, key=lambda name: (len(name), name), default=b"A").decode()
    width = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last_column)))
    grid.check_extent(
        f"{source}, whose cells reach column {last_column} and row {int(last_row)},", int(last_row), width
    )
    if b"<f" in xml and (formula := _UNCOMPUTED.search(xml)):
        raise ConceptLabError(
            f"{source}, cell {formula[1].decode()} holds a formula with no stored value. "
            "Open the file in a spreadsheet program and save it, so that the values are computed."
        )


def _read_sheet(book: calamine.CalamineWorkbook, path: Path, name: str, parts: dict[str, str]) -> Grid:
    source = f"{path}, sheet {name!r}" if len(book.sheet_names) > 1 else str(path)
    if name in parts:
        _check_sheet(path, parts[name], source)
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.end is None:
        return Grid(source, {})
    grid.check_extent(source, sheet.end[0] + 1, sheet.end[1] + 1)
    stored: Any = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = {number: [_cell(value) for value in row] for number, row in enumerate(stored, 1)}
    cells = Grid(source, {number: row for number, row in rows.items() if row.count("") < len(row)})
    _spread_merged(cells, merged)
    return cells


def _cell(value: Any) -> Cell:
    """Dates, booleans and errors become the text that a CSV file would hold, so that both read alike."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value)
    return value.value if isinstance(value, calamine.CellError) else str(value).strip()


def _spread_merged(cells: Grid, merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A cell merged down holds for all its rows. One merged across is mostly a heading, and is not repeated."""
    across = []
    for (top, left), (bottom, right) in merged:
        first = cells.rows.get(top + 1, [])
        if left >= len(first):
            continue
        for number in range(top + 2, bottom + 2):
            if number in cells.rows:
                cells.rows[number][left] = first[left]
        if right > left and len(first) - first.count("") > 1:
            across.append(f"{column_letters(left)}{top + 1}")
    if across:
        cells.notes.append(
            f"In {cells.source}, cells merged across columns count for the first of them only: {grid.some(across)}."
        )
