"""Where the table lies among a file's cells: its header, and the titles and totals around it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest

import pandas as pd

from conceptlab.data import grid
from conceptlab.data.grid import Cell, Grid, as_shown, column_letters, some
from conceptlab.data.spellings import BLANKS, is_date, is_number, plain
from conceptlab.errors import ConceptLabError

Row = Sequence[Cell]

_SAMPLE_ROWS = 2 * grid.MOST_TITLE_ROWS
_FILE_NAME = re.compile(r".\.(jpe?g|png|tiff?|bmp|gif|webp|dcm)\b", re.I)
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*|mean|average|avg|median|mittelwert|moyenne"
    r"|sd|std|stdev|min|max|count)\b( ?\(.*\))? ?:?",
    re.I,
)


def find_table(cells: Grid, header: Sequence[str] | None) -> pd.DataFrame:
    """The data cells, by row number and column name. What is passed over goes into the grid's notes."""
    if not cells.rows:
        raise ConceptLabError(f"{cells.source} is empty. Give a table with a header row.")
    names = _take_header(cells) if header is None else _given_header(cells, header)
    _drop_repeated_headers(cells, names)
    _drop_footers(cells)
    if not cells.rows:
        raise ConceptLabError(f"{cells.source} has a header but no rows under it. Add the data.")
    grid.check_limit(cells.source, len(cells.rows), grid.MOST_ROWS, "rows")
    _even_out(cells, len(names))
    frame = pd.DataFrame(list(cells.rows.values()), index=list(cells.rows), dtype=object)
    return _name_columns(cells, frame, names)


def _filled(row: Row) -> list[Cell]:
    return [cell for cell in row if cell != ""]


def _is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or is_number(cell)


def _is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in BLANKS


def _is_numeric(row: Row) -> bool:
    return all(_is_number(cell) or _is_blank(cell) for cell in row)


def _mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def _columns(rows: Sequence[Row]) -> list[list[str]]:
    return [[as_shown(cell) for cell in column if not _is_blank(cell)] for column in zip_longest(*rows, fillvalue="")]


def _quote(row: Row) -> str:
    text = ", ".join(map(as_shown, _filled(row)))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _pass_over(cells: Grid, numbers: Sequence[int], role: str) -> None:
    if numbers:
        rows = some([f"row {number} ({_quote(cells.rows.pop(number))})" for number in numbers], 3)
        cells.notes.append(f"In {cells.source}, {role} passed over: {rows}.")


def _take_header(cells: Grid) -> list[str]:
    """Removes the titles and the header from the grid, and returns the header, with "" for a nameless column."""
    numbers, rows = list(islice(cells.rows, _SAMPLE_ROWS)), list(islice(cells.rows.values(), _SAMPLE_ROWS))
    start = _first_row(rows)
    _pass_over(cells, numbers[:start], "what stands above the table was")
    first, below = rows[start], rows[start + 1 :]
    names = [" ".join(as_shown(cell).split()) for cell in first]
    if _is_pandas_header(first, below):
        if len(_filled(first)) < 3 and first[0] != "" and _could_be_data(first, below):
            raise ConceptLabError(
                f"{cells.source}, row {numbers[start]} ({_quote(first)}) may be the header or data. If it is data, "
                "pass header= with a name for each column. If not, give the columns names in words."
            )
        cells.notes.append(f"In {cells.source}, row {numbers[start]} ({_quote(first)}) was taken for the header.")
    elif _is_numeric(first) and all(map(_is_numeric, below)):
        cells.notes.append(f"{cells.source} has no header row, so its columns are numbered from 0.")
        return _spread([str(position) for position in range(len(_used(cells)))], _used(cells))
    elif _looks_like_data(first, below):
        raise ConceptLabError(
            f"{cells.source}, row {numbers[start]} ({_quote(first)}) looks like data, not like column names. "
            "Add a header row, or pass header= with a name for each column."
        )
    del cells.rows[numbers[start]]
    return names


def _first_row(rows: Sequence[Row]) -> int:
    """The position of the first row under the titles, which fill fewer cells than the table does."""
    counts = [len(_filled(row)) for row in rows]
    usual = max(Counter(counts).items(), key=lambda item: item[::-1])[0]
    if usual == 1 and counts[0] == 1 and not any(_looks_like_header(row) for row in rows):
        return 0
    enough = min(max(counts), max(2, usual, max(counts) // 2 + 1))
    start = next(position for position, count in enumerate(counts) if count >= enough)
    for position, row in enumerate(rows[:start]):
        if len(row) > 1 and _is_numeric(row) and all(map(_is_numeric, rows[position:])):
            return position  # data with blanks, or pandas' numbered header
    if start and (counts[start - 1] > 1 or rows[start - 1][0] == ""):
        above, below = rows[start - 1], rows[start + 1 :]
        only_index_nameless = above[0] == "" and counts[start - 1] == counts[start] - 1 > 1
        if _looks_like_data(rows[start], below) or (only_index_nameless and not _votes(rows[start], below)[1]):
            return start - 1  # a header with nameless columns
    return start


def _looks_like_header(row: Row) -> bool:
    return len(_filled(row)) > 1 and not any(map(_is_number, row))


def _is_pandas_header(row: Row, below: Sequence[Row]) -> bool:
    names = [as_shown(cell) for cell in _filled(row)]
    return bool(below) and names == [str(position) for position in range(len(names))] and _is_unbroken(row)


def _is_unbroken(row: Row) -> bool:
    filled = [position for position, cell in enumerate(row) if cell != ""]
    return filled[-1] - filled[0] + 1 == len(filled)


def _could_be_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the whole numbers in `row` stand over columns that hold some too."""
    columns = zip(row, _columns(below), strict=False)
    return all(any(text.lstrip("-").isdigit() for text in column) for cell, column in columns if cell != "")


def _votes(row: Row, below: Sequence[Row]) -> tuple[int, int]:
    """How many of the row's cells are like the column under them, and how many are words over numbers or dates."""
    alike = unlike = 0
    others = [other for other in below if list(map(plain, other)) != list(map(plain, row))]
    for cell, column in zip(row, _columns(others), strict=False):
        text = as_shown(cell)
        if _is_blank(cell):
            continue
        if is_number(text) or is_date(text):
            alike += 1
        elif _mostly(is_number, column) or _mostly(is_date, column):
            unlike += 1
        else:
            same_code = any(map(str.isdigit, text)) and _shape(text) in map(_shape, column)
            sentence = _is_sentence(text) and not text.endswith(("?", ")")) and _mostly(_is_sentence, column)
            alike += same_code or sentence or plain(text) in map(plain, column)
    return alike, unlike


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _is_sentence(text: str) -> bool:
    return text.count(" ") >= 4 or (text.count(" ") >= 2 and text.endswith((".", "!")))


def _looks_like_data(row: Row, below: Sequence[Row]) -> bool:
    alike, unlike = _votes(row, below)
    return alike > unlike or any(_FILE_NAME.search(as_shown(cell)) for cell in row)


def _used(cells: Grid) -> list[int]:
    """The positions of the columns that hold something."""
    columns = zip_longest(*cells.rows.values(), fillvalue="")
    return [position for position, column in enumerate(columns) if column.count("") < len(column)]


def _spread(names: Sequence[str], positions: Sequence[int]) -> list[str]:
    at = dict(zip(positions, names, strict=True))
    return [at.get(position, "") for position in range(positions[-1] + 1)]


def _given_header(cells: Grid, header: Sequence[str]) -> list[str]:
    names = [str(name).strip() for name in header]
    numbers, rows = list(islice(cells.rows, _SAMPLE_ROWS)), list(islice(cells.rows.values(), _SAMPLE_ROWS))
    start = 0
    while len(names) > 1 and start < len(rows) - 1 and _is_remark(rows[start], rows[start + 1 :]):
        start += 1
    _pass_over(cells, numbers[:start], "what stands above the table was")
    alike, unlike = _votes(rows[start], rows[start + 1 :])
    if list(map(plain, map(as_shown, _filled(rows[start])))) == list(map(plain, names)):
        _pass_over(cells, [numbers[start]], "a row that holds the column names was")
    elif unlike and not alike:
        raise ConceptLabError(
            f"{cells.source}, row {numbers[start]} ({_quote(rows[start])}) looks like column names. "
            "header= is for a file that has none: leave it out, or delete that row."
        )
    used = _used(cells)
    if len(used) == len(names):
        return _spread(names, used)
    if not used or used[-1] < len(names) <= max(map(len, rows)):  # some columns are blank
        return names
    raise ConceptLabError(f"header= has {len(names)} names, but {cells.source} has {len(used)} columns. Give one each.")


def _drop_repeated_headers(cells: Grid, names: list[str]) -> None:
    if len(_filled(names)) < 2 or _is_numeric(names):
        return  # such a row may as well be data
    position, name = next((position, name.lower()) for position, name in enumerate(names) if name)
    wanted = list(map(plain, _filled(names)))
    repeats = [
        number
        for number, row in cells.rows.items()
        if position < len(row)
        and str(row[position]).lstrip("\ufeff").lower() == name
        and list(map(plain, map(as_shown, _filled(row))))[1:] == wanted[1:]
    ]
    _pass_over(cells, repeats, "a repeat of the header was")


def _is_remark(row: Row, table: Sequence[Row]) -> bool:
    """A lone text that is unlike the column that it stands in."""
    filled = _filled(row)
    if len(filled) > 1 or _is_numeric(row) or _FILE_NAME.search(text := str(filled[0])):
        return False
    wide = [other for other in table if len(_filled(other)) > 1]
    columns, position = _columns(wide), row.index(text)
    if not wide or position >= len(columns) or not columns[position]:
        return bool(wide)
    column = columns[position]
    if _mostly(is_number, column):
        return position == 0 and sum(map(str.isalpha, text)) > 3
    return text[0] in "#*" or text.count(" ") > max(value.count(" ") for value in column)


def _is_summary(row: Row, table: Sequence[Row]) -> bool:
    label, *values = _filled(row)
    if not _SUMMARY.fullmatch(str(label)) or not values or not _is_numeric(values):
        return False
    return not any(plain(label) == plain(cell) for other in table for cell in other[: row.index(label) + 1])


def _is_bare_sum(row: Row, table: Sequence[Row]) -> bool:
    """A row with no label, whose every number is the sum of its column."""
    if len(table) < 3 or not _is_numeric(row) or "" not in row:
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
        row, above = rows[end - 1], rows[max(0, end - 1 - _SAMPLE_ROWS) : end - 1]
        if not (_is_remark(row, above) or _is_summary(row, above) or _is_bare_sum(row, rows[: end - 1])):
            break
        end -= 1
    _pass_over(cells, list(cells.rows)[end:], "a total or remark under the table was")


def _even_out(cells: Grid, width: int) -> None:
    short = []
    for number, row in cells.rows.items():
        if len(row) == width:
            continue
        if _filled(row[width:]):
            raise ConceptLabError(
                f"{cells.source}, row {number} ({_quote(row)}) has more cells than the header's {width}. "
                f"Name every column, and put quotes around a text or number that holds {cells.separator!r}."
            )
        if len(row) < width:
            short.append(number)
        row[:] = row[:width] + [""] * (width - len(row))
    if 0 < len(short) < len(cells.rows):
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
