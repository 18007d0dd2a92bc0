"""Where the table lies among a file's cells: its header, and the titles and totals around it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest

import pandas as pd

from conceptlab.data.sheets import grid
from conceptlab.data.sheets.grid import Cell, Grid, as_shown, column_letters, some
from conceptlab.data.sheets.spellings import BLANKS, UNKNOWN, YES_NO, is_date, is_number, plain
from conceptlab.errors import ConceptLabError

Row = Sequence[Cell]

_SAMPLE_ROWS = 2 * grid.MOST_TITLE_ROWS
_MOST_WIDE_TITLES = 10
_FILE_NAME = re.compile(r".\.(jpe?g|png|tiff?|bmp|gif|webp|dcm)\b", re.I)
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
    names = _take_header(cells) if header is None else _given_header(cells, header)
    _drop_repeated_headers(cells, names)
    _drop_units(cells)
    _drop_footers(cells)
    if not cells.rows:
        raise ConceptLabError(f"{cells.source} has a header but no rows under it. Add the data.")
    grid.check_limit(cells.source, len(cells.rows), grid.MOST_ROWS, "rows")
    _even_out(cells, names)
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
    start = _first_row(rows, numbers)
    _pass_over(cells, numbers[:start], "what stands above the table was")
    first, below = rows[start], rows[start + 1 :]
    names = [" ".join(as_shown(cell).split()) for cell in first]
    if below and _is_pandas_header(first):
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
            "Add a header row, or pass header= with a name for each column (these same ones, if they are names)."
        )
    del cells.rows[numbers[start]]
    return names


def _first_row(rows: Sequence[Row], numbers: Sequence[int]) -> int:
    """The position of the first row under the titles, which fill fewer cells than the table does."""
    counts = [1 if _is_labelled_fact(row) else len(_filled(row)) for row in rows]
    usual = max(Counter(counts).items(), key=lambda item: item[::-1])[0]
    if usual == counts[0] == 1 and all(_is_numeric(row) for row in rows if len(_filled(row)) > 1):
        # In a single column, only a blank row and a name over the values tell a title from the header.
        titled = len(rows) > 3 and numbers[1] > numbers[0] + 1 and _names_columns(rows[1], rows[2:])
        return int(titled)
    start = next(position for position, count in enumerate(counts) if count >= min(max(2, usual), max(counts)))
    for position, row in enumerate(rows[:start]):
        if len(row) > 1 and all(map(_is_numeric, rows[position:])):
            return position  # numbers with blanks, or pandas' numbered header
    # In a table with many blanks, "Exported, 3 May" is as full as most rows.
    for position in range(start + 1, min(len(rows), start + _MOST_WIDE_TITLES)):
        wider = counts[position] > max(counts[:position])
        if wider and _names_columns(rows[position], rows[position + 1 :]):
            return position
    above = start - 1
    if start and (counts[above] > 1 or rows[above][0] == ""):
        below = rows[start + 1 :]
        adjoins = counts[above] > 1 and numbers[start] == numbers[above] + 1
        if _looks_like_data(rows[start], below) or (adjoins and not _votes(rows[start], below)[1]):
            return above  # a header with nameless columns
    return start


def _is_labelled_fact(row: Row) -> bool:
    """Such as "Site:" with "Leeds" beside it."""
    return [str(cell).endswith(":") for cell in _filled(row)] == [True, False]


def _names_columns(row: Row, below: Sequence[Row]) -> bool:
    alike, unlike = _votes(row, below)
    return unlike > 0 and not alike


def _is_pandas_header(row: Row) -> bool:
    names = [as_shown(cell) for cell in _filled(row)]
    return names == [str(position) for position in range(len(names))]


def _could_be_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the whole numbers in `row` stand over columns that hold some too."""
    columns = zip(row, _columns(below), strict=False)
    return all(any(text.lstrip("-").isdigit() for text in column) for cell, column in columns if cell != "")


def _votes(row: Row, below: Sequence[Row]) -> tuple[int, int]:
    """How many of the row's cells are like the column under them, and how many are plainly unlike it."""
    alike = unlike = 0
    words = list(map(plain, _filled(row)))
    others = [other for other in below if len(words) < 2 or list(map(plain, _filled(other))) != words]
    for cell, column in zip(row, _columns(others), strict=False):
        text = as_shown(cell)
        if _is_blank(cell):
            continue
        if is_number(text) or is_date(text):
            alike += 1
        elif _mostly(is_number, column) or _mostly(is_date, column):
            unlike += 1
        elif plain(text) in map(plain, column) or (_has_digit(text) and _shape(text) in map(_shape, column)):
            alike += 1
        elif _mostly(_is_sentence, column):
            alike += _is_sentence(text) and not text.endswith(("?", ")"))  # a questionnaire's header is a sentence
        else:
            unlike += any(_mostly(test, column) and not test(text) for test in (_has_digit, _is_answer))
    return alike, unlike


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _is_answer(text: str) -> bool:
    return plain(text) in YES_NO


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
    if list(map(plain, map(as_shown, _filled(rows[start])))) == list(map(plain, names)):
        _pass_over(cells, [numbers[start]], "a row that holds the column names was")
    elif _names_columns(rows[start], rows[start + 1 :]):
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


def _drop_units(cells: Grid) -> None:
    """A row under the header with nothing but words, such as "years" and "mm", over columns of numbers."""
    rows = list(islice(cells.rows.values(), _SAMPLE_ROWS))
    if len(rows) < 3 or not _filled(rows[0][1:]):
        return

    def is_unit(text: str, column: list[str]) -> bool:
        no_value = text.lower() in BLANKS | UNKNOWN and text != "-"
        return bool(_UNIT.fullmatch(text)) and not no_value and _mostly(is_number, column)

    pairs = zip_longest(map(as_shown, rows[0]), _columns(rows[1:]), fillvalue="")
    if all(is_unit(text, list(column)) for text, column in pairs if text):
        _pass_over(cells, [next(iter(cells.rows))], "a row of units was")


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
    if _mostly(_is_sentence, column):
        return False
    return text[0] in "#*`" or text.count(" ") > max(value.count(" ") for value in column)


def _is_summary(row: Row, table: Sequence[Row]) -> bool:
    label, *values = _filled(row)
    summary = _SUMMARY.fullmatch(str(label))
    if not summary or not _is_numeric(values):
        return False
    if summary["also_a_name"] and not _SUMMARY.fullmatch(str(_filled(table[-1])[0])):
        return False  # Max may be a patient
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


def _even_out(cells: Grid, names: list[str]) -> None:
    width = len(names)
    short = []
    for number, row in cells.rows.items():
        if len(row) == width:
            continue
        if _filled(row[width:]):
            raise ConceptLabError(
                f"{cells.source}, row {number} ({_quote(row)}) has more cells than the header's {width}. "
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
