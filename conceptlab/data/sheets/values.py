"""What a column's cells mean: yes or no, a measurement, a date or a category."""

import re
from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd

from conceptlab.data.sheets import spellings
from conceptlab.data.sheets.spellings import UNKNOWN, YES_NO, plain
from conceptlab.errors import ConceptLabError

Kind = Literal["yes/no", "number", "date", "text"]

# These mean yes and no only as a whole column: beside "M", "F" is female.
_PAIRS = [("t", "f"), ("+", "-"), ("pos", "neg"), ("positive", "negative")]
_WITH_UNIT = re.compile(r"[<>≤≥~$€£]?=? ?[-+]?\d[\d.,]* ?(?:[%€°]|[^\W\d][\w/%]{0,7})?")
_MOST_LEVELS_WITH_UNITS = 10  # "5 mg" and "10 mg" are categories; a great many such values are a measurement


def interpret(column: pd.Series) -> tuple[Kind, pd.Series]:
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date", spellings.days(column).astype(float).rename(column.name)
    if pd.api.types.is_timedelta64_dtype(column):
        return "number", column / pd.Timedelta(days=1)
    if pd.api.types.is_numeric_dtype(column):
        return _measured(pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name))
    texts = _Texts(column)
    known = [text for text in texts.counts if plain(text) not in UNKNOWN]
    if (answers := _answers(texts, known)) is not None:
        return "yes/no", texts.spread(answers).astype("boolean")
    if texts.mostly(known, spellings.is_number, "numbers"):
        mark = spellings.decimal_mark(known, texts.place, point_is_usual=True)
        return _measured(texts.spread({text: float(spellings.in_python_spelling(text, mark)) for text in known}))
    if texts.mostly(known, spellings.is_date, "dates"):
        return "date", texts.spread(dict(zip(known, spellings.read_dates(known, texts.place), strict=True)))
    if len(known) > _MOST_LEVELS_WITH_UNITS and all(map(_WITH_UNIT.fullmatch, known)):
        text = next(text for text in known if not spellings.is_number(text))
        raise ConceptLabError(f"{texts.place(text)} holds {text!r}. Write numbers alone, with the unit in the header.")
    return "text", texts.categories()


def as_categories(column: pd.Series) -> pd.Series:
    """The column as text, whatever it mostly holds."""
    return _Texts(column).categories()


def _measured(numbers: pd.Series) -> tuple[Kind, pd.Series]:
    infinite = numbers[np.isinf(numbers)]
    if len(infinite):
        raise ConceptLabError(
            f"Row {infinite.index[0]} of column {numbers.name!r} holds {infinite.iloc[0]}. "
            "Write a finite number, or leave it blank."
        )
    if numbers.dropna().isin([0, 1]).all():
        return "yes/no", numbers.astype("boolean")
    return "number", numbers


def _answers(texts: "_Texts", known: list[str]) -> dict[str, bool] | None:
    words = {text: plain(text) for text in known}
    distinct = set(words.values())
    meanings = next(({yes: True, no: False} for yes, no in _PAIRS if distinct == {yes, no}), YES_NO)
    answers = {text: meanings[word] for text, word in words.items() if word in meanings}
    if len(answers) == len(known):
        return answers
    # "no", "mild" and "severe" are a category, however common "no" is; 0, 1 and 2 are numbers.
    if len(set(answers.values())) == 2 and not all(map(spellings.is_number, answers)):
        texts.mostly(known, answers.__contains__, "yes or no")
    return None


class _Texts:
    """A column's distinct texts, with blanks left out."""

    def __init__(self, column: pd.Series) -> None:
        self._cells = column.astype(object).map(lambda cell: str(cell).strip(), na_action="ignore").astype(object)
        counts = self._cells.value_counts(sort=False)
        blanks = spellings.blanks_among(counts.index)
        self.counts: dict[str, int] = {text: count for text, count in counts.items() if text not in blanks}

    def place(self, text: str) -> str:
        return f"Row {(self._cells == text).idxmax()} of column {self._cells.name!r}"

    def mostly(self, texts: list[str], fits: Callable[[str], bool], kind: str) -> bool:
        """Whether all of these texts fit. Where most rows do and some do not, that is an error."""
        strays = [text for text in texts if not fits(text)]
        count = sum(self.counts[text] for text in strays)
        if strays and 2 * count <= sum(self.counts[text] for text in texts):
            others = f" ({count:,} rows are like it)" if count > 1 else ""
            raise ConceptLabError(
                f"{self.place(strays[0])} holds {strays[0][:60]!r}{others}, where the rest holds {kind}. "
                "Correct it, or leave it blank if it is unknown."
            )
        return not strays

    def spread(self, values: dict[str, float] | dict[str, bool]) -> pd.Series:
        return self._cells.map(values).astype(float)

    def categories(self) -> pd.Series:
        """Each goes by its commonest spelling, whatever the order of the rows."""
        usual: dict[str, str] = {}
        ranked = sorted(self.counts, key=lambda text: (-self.counts[text], text))
        return self._cells.map({text: usual.setdefault(plain(text), text) for text in ranked}).astype("category")
