"""Columns mean what their authors meant, and a blank is unknown."""

import datetime

import numpy as np
import pandas as pd
import pytest

from conceptlab.data.sheets.columns import as_values, find_column, matching
from conceptlab.errors import ConceptLabError


def column(values):
    return pd.Series(values, index=range(2, len(values) + 2), name="x")


def listed(series):
    return [None if pd.isna(value) else value for value in series]


def test_finding_a_column():
    frame = pd.DataFrame(columns=["Age ", "sex", "Sex", 7])
    assert [find_column(frame, name) for name in ("age", "Sex", "7")] == ["Age ", "Sex", 7]
    with pytest.raises(ConceptLabError, match="fits several"):
        find_column(frame, "SEX")
    with pytest.raises(ConceptLabError, match=r"no column 'Agee'\. The nearest: 'Age '"):
        find_column(frame, "Agee")


@pytest.mark.parametrize(
    "values",
    [
        [True, False, None],
        [1, 0, np.nan],
        pd.array([1, 0, None], "Int64"),
        [" Yes", "NO", ""],
        ["y", 0, "unknown"],
        ["yes", "no", "Ungradable"],
        ["Ja", "nein", "N/A"],
        ["present", "Absent", None],
        ["+", "-", None],
        pd.Categorical(["positive", "negative", None]),
    ],
)
def test_yes_and_no(values):
    found = as_values(column(values))
    assert (found.dtype, listed(found), list(found.index)) == ("boolean", [True, False, None], [2, 3, 4])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1, 2], [0, 1, 2]),
        (["0", "1", "0", "1", "2"], [0, 1, 0, 1, 2]),
        (["1,5", "2", "?"], [1.5, 2, None]),
        (["1970-01-02", "1970/2/1 12:00", None], [1, 31.5, None]),
        (["02/01/1970", "13/01/1970", "1970-01-03"], [1, 12, 2]),
        (["02/01/1970", "1/13/1970 12:00 PM"], [31, 12.5]),
        (["02.01.1970", "3 Jan 1970", "January 4, 1970"], [1, 2, 3]),
        ([datetime.date(1970, 1, 2), None], [1, None]),
        (pd.to_datetime(["1969-12-31", None]), [-1, None]),
        (pd.to_timedelta(["36h", None]), [1.5, None]),
    ],
)
def test_measurements(values, expected):
    found = as_values(column(values))
    assert (found.dtype, listed(found)) == (np.float64, expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Left eye", "left  EYE ", "Left eye", "None", None], ["Left eye"] * 3 + ["None", None]),
        (["F", "F", "M"], ["F", "F", "M"]),
        (["no", "no", "no", "mild"], ["no", "no", "no", "mild"]),
        (["positive", "negative", "neutral"], ["positive", "negative", "neutral"]),
    ],
)
def test_categories(values, expected):
    found = as_values(column(values))
    assert (found.dtype, listed(found)) == ("category", expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["yes", "no", "maybe"], "Row 4 of column 'x' holds 'maybe'"),
        (["1,5", "<5", "7"], "Row 3 .* '<5'"),
        ([1.5, np.inf], "Row 3 .* inf"),
        ([f"{size} mm" for size in range(20)], "Row 2 .* '0 mm'"),
        (["01/02/2024", "03/04/2024"], "Row 2 .* day or the month"),
        (["13/02/2024", "02/13/2024"], "Row 3 .* day first"),
        (["13/02/24"], "century"),
        (["2024-01-01", "2024-02-30"], "Row 3 .* not a date"),
    ],
)
def test_stray_cells_are_named(values, message):
    with pytest.raises(ConceptLabError, match=message):
        as_values(column(values))


FRAME = pd.DataFrame(
    {
        "grade": [1, 2, None, 3],
        "Sex": ["Female", "male", "female ", None],
        "bleed": ["Y", "no", None, "yes"],
        "marital status": ["a", "b", "c & d", "a"],
        "seen": ["2024-01-01", "2024-06-01", None, "2025-01-01"],
        "lesion": ["yes", "no", "maybe", "yes"],
        "patient": ["007", "7", "8", "9"],
    },
    index=[2, 3, 5, 6],
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("grade >= 2", "-+?+"),
        ("GRADE != 2", "+-?+"),
        ("grade not in [1, 3]", "-+?-"),
        ("1 < grade <= 2", "-+?-"),
        ("-grade * 2 < -3", "-+?+"),
        ("grade == '2'", "-+?-"),
        ("sex == 'FEMALE'", "+-+?"),
        ("\u2018male\u2019 == sex", "-+-?"),
        ("sex == 'female' AND grade < 3", "+-?-"),
        ("sex == 'female' | grade > 2", "+-++"),
        ("`marital status` in ['A', 'c & d']", "+-++"),
        ("bleed", "+-?+"),
        ("not bleed", "-+?-"),
        ("~bleed", "-+?-"),
        ("bleed == 'yes'", "+-?+"),
        ("bleed == False", "-+?-"),
        ("bleed == grade", "+-?-"),
        ("seen >= '2024-06-01'", "-+?+"),
        ("lesion != 'maybe'", "++-+"),
        ("patient == '007'", "+---"),
    ],
)
def test_filters(expression, expected):
    found, _ = matching(FRAME, expression)
    assert (found.dtype, list(found.index)) == ("boolean", [2, 3, 5, 6])
    assert listed(found) == [{"+": True, "-": False, "?": None}[sign] for sign in expected]


def test_filters_agree_with_pandas_where_nothing_is_blank(rng):
    frame = pd.DataFrame(rng.integers(5, size=(200, 3)), columns=["a", "b", "c d"])
    for expression in ("a > 1 & b < 3 | `c d` == 0", "not a + b ** 2 > 6 or a in [1, 4]", "~(a % 2 == b // 2)"):
        assert matching(frame, expression)[0].tolist() == frame.eval(expression).tolist()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("grde > 1", "nearest: 'grade'"),
        ("sex == 'femal'", "never holds 'femal'. The nearest: 'Female'"),
        ("sex == male", "put it in quotes"),
        ("grade = 2", "single ="),
        ("grade + 1", "not yes or no"),
        ("grade and bleed", "not yes or no"),
        ("'grade' == 2", "not a column"),
        ("marital status == 'a'", "backticks"),
        ("", "Cannot read"),
        ("sex > 'a'", "no order"),
        ("sex == 1", "compared with"),
        ("seen > 2024", "compared with"),
        ("seen > 2024-10-10", "compared with"),
        ("grade == 'high'", "Compare it with a number"),
        ("lesion == 'yes'", "Row 5 .* 'maybe'"),
        ("grade > @limit", "Cannot read"),
        ("grade.isna()", "not allowed"),
        ("abs(grade) > 1", "not allowed"),
    ],
)
def test_bad_filters_say_why(expression, message):
    with pytest.raises(ConceptLabError, match=message):
        matching(FRAME, expression)


def test_a_final_full_stop_makes_no_other_category():
    frame = pd.DataFrame({"camera": ["Canon.", "canon", "Topcon"]})
    assert matching(frame, "camera == 'Canon'")[0].tolist() == [True, True, False]
