"""A table's columns, as concepts, covariates and row filters need them."""

from collections.abc import Hashable

import pandas as pd

from conceptlab.data.sheets.filters import evaluate
from conceptlab.data.sheets.spellings import plain
from conceptlab.data.sheets.values import interpret
from conceptlab.errors import ConceptLabError, nearest

_CODES_FOR_UNKNOWN = [sign * (10**digits - less) for sign in (1, -1) for digits in range(1, 7) for less in (1, 2)]


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return any(plain(label) == plain(name) for label in frame.columns)


def find_column(frame: pd.DataFrame, name: str) -> Hashable:
    """The column of that name, or the only one that differs from it in case or spaces."""
    found = [label for label in frame.columns if label == name]
    found = found or [label for label in frame.columns if plain(label) == plain(name)]
    if len(found) > 1:
        raise ConceptLabError(f"{name!r} fits several columns: {found}. Rename one, or write the name exactly.")
    if not found:
        raise ConceptLabError(f"There is no column {name!r}. The nearest: {nearest(str(name), map(str, frame))}.")
    return found[0]


def as_values(column: pd.Series) -> pd.Series:
    """Dtype "boolean" for yes and no, float64 for numbers and dates (in days), or "category". A blank is unknown."""
    return interpret(column)[1]


def check_no_code_for_unknown(values: pd.Series) -> None:
    """99 or -9 for "not known", as statistics programs have it, would be taken for a measurement."""
    if values.dtype.kind != "f":
        return
    coded = values.isin(_CODES_FOR_UNKNOWN)
    low, high = values[~coded].min(), values[~coded].max()
    far = coded & ((values - high > 3 * (high - low)) | (low - values > 3 * (high - low)))
    if high > low and far.any():
        raise ConceptLabError(
            f"Row {far.idxmax()} of column {values.name!r} holds {values[far].iloc[0]:g}, and the rest run from "
            f"{low:g} to {high:g}. If that means unknown, leave such cells blank. If not, ask with a filter."
        )


def matching(frame: pd.DataFrame, expression: str) -> tuple[pd.Series, tuple[Hashable, ...]]:
    """Which rows pass a filter such as `grade >= 2`, NA where a blank decides; and the columns that it reads."""
    used: list[Hashable] = []

    def column(name: str) -> pd.Series:
        used.append(find_column(frame, name))
        return frame[used[-1]]

    return evaluate(expression, column), tuple(dict.fromkeys(used))
