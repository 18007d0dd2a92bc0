"""How people write blanks, yes and no, numbers and dates in a cell."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from conceptlab.errors import ConceptLabError

Place = Callable[[str], str]  # from a cell's text to where it stands, for a message

BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "#nv", "<na>", "nan", "nat", "null", "\\n", "?", "."}
    | {"-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)
# Blank beside numbers or yes and no; else a category.
UNKNOWN = frozenset({"unknown", "not known", "missing", "ungradable", "ungradeable", "not graded", "not assessed"})
YES_NO = {
    **dict.fromkeys(["1", "1.0", "yes", "y", "true", "present", "ja", "j", "oui", "si", "sí", "sì", "sim"], True),
    **dict.fromkeys(["0", "0.0", "no", "n", "false", "absent", "nein", "nee", "nej", "non", "não"], False),
    **dict.fromkeys(["wahr", "vrai", "verdadero", "vero", "waar"], True),  # Excel's TRUE in other languages
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar"], False),
}


def plain(text: object) -> str:
    """The form in which two spellings of one name are equal."""
    words = unicodedata.normalize("NFKC", str(text)).casefold().replace("\u2019", "'").split()
    return re.sub(r"(?<=[^\W\d])\.$", "", " ".join(words))


def blanks_among(texts: Iterable[str]) -> set[str]:
    """Those of a column's stripped texts that stand for no value."""
    short = {text for text in texts if len(text) <= 4}
    return {text for text in short if text.lower() in BLANKS} - ({"-"} if "+" in short else set())


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    groups = rf"[{thousands}' \u00a0\u2009\u202f\u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:{groups}\d\d)+{groups}\d{{3}})"  # the last: lakhs
    return re.compile(rf"[-+\u2212]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf)", re.A | re.I)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_GROUP_MARKS = dict.fromkeys("' \u00a0\u2009\u202f\u2019") | {"\u2212": "-"}
_TO_PYTHON = {
    ".": str.maketrans(_GROUP_MARKS | {",": None}),
    ",": str.maketrans(_GROUP_MARKS | {".": None, ",": "."}),
}


def is_number(text: str, marks: str = ".,") -> bool:
    """Whether the text is a number under any of these decimal marks."""
    return bool(_NUMBERS[marks[0]].fullmatch(text) or (marks[1:] and _NUMBERS[marks[1]].fullmatch(text)))


def decimal_mark(numbers: Iterable[str], place: Place, *, point_is_usual: bool = False) -> str:
    """The decimal mark that these numbers show. `1.234` shows none, and needs another number to settle it."""
    shown: dict[str, str] = {}
    doubtful = None
    for text in numbers:
        if "," not in text and ("." not in text or ("." in shown and text.count(".") == 1)):
            continue
        marks = [mark for mark in ".," if is_number(text, mark)]
        if len(marks) == 1:
            shown.setdefault(marks[0], text)
        elif doubtful is None and not (point_is_usual and "." in text):
            doubtful = text
    fix = "Pass decimal='.' or decimal=',' to say which mark is the decimal one."
    if len(shown) > 1:
        point, comma = shown["."], shown[","]
        raise ConceptLabError(
            f"{place(comma)} holds {comma!r}, but {place(point)} holds {point!r}. Write both alike. Or: {fix}"
        )
    if doubtful and not shown:
        raise ConceptLabError(f"{place(doubtful)} holds {doubtful!r}, whose mark may be decimal or thousands. {fix}")
    return next(iter(shown), ".")


def in_python_spelling(number: str, decimal: str) -> str:
    return number.translate(_TO_PYTHON[decimal])


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(?:(?P<iso>\d{4}[-/.]\d\d?[-/.]\d\d?)"
    r"|(?:(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?"
    rf"|(?:{_DAY}[- /]?{_MONTH}|{_MONTH}[- ]{_DAY}),?[- /]?)(?P<year>\d{{4}}|\d\d))"
    r"(?:(?:T|,? )\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?",
    re.A | re.I,
)


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def days(dates: pd.Series) -> pd.Series:
    """Days since 1970."""
    return (pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)


def read_dates(texts: list[str], place: Place) -> np.ndarray:
    """Days since 1970, for texts that `is_date` accepts."""

    def refuse(text: str, cause: str) -> ConceptLabError:
        return ConceptLabError(f"{place(text)} holds {text!r}, {cause}. Write dates as year-month-day: 2024-01-31.")

    dates = [date for text in texts if (date := _DATE.fullmatch(text))]
    if short := next((date for date in dates if len(date["year"] or "") == 2), None):
        raise refuse(short[0], "whose century is not known")
    numeric = [date for date in dates if date["first"]]
    day_first = any(int(date["first"]) > 12 for date in numeric)
    month_first = next((date for date in numeric if int(date["second"]) > 12), None)
    if day_first and month_first:
        raise refuse(month_first[0], "though other rows put the day first")
    if not day_first and not month_first:
        for date in numeric:
            if date["mark"] != "." and int(date["first"]) != int(date["second"]):  # with points, the day is first
                raise refuse(date[0], "which may put the day or the month first")

    def year_first(date: re.Match[str]) -> str:
        if not date["first"]:
            return date[0]
        month, day = date.group("first", "second") if month_first else date.group("second", "first")
        return f"{date['year']}-{month:0>2}-{day:0>2}{date[0][date.end('year') :]}"

    found = days(pd.to_datetime(pd.Series(map(year_first, dates)), format="mixed", errors="coerce", utc=True))
    if found.isna().any():
        raise refuse(texts[found.isna().argmax()], "which is not a date")
    return found.to_numpy(float)
