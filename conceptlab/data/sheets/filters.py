"""Row filters in the syntax of `DataFrame.eval`, with a third answer: unknown.

pandas' own evaluation calls a blank "not 2", tells "Female" from "female", and can call functions.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.data.sheets import spellings
from conceptlab.data.sheets.spellings import YES_NO, plain
from conceptlab.data.sheets.values import Kind, as_categories, interpret
from conceptlab.errors import ConceptLabError, nearest

LONGEST_FILTER = 100_000
_EXAMPLE = "Write it like: grade >= 2 and sex == 'female'. Put `backticks` around a column name with spaces or signs"
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|[<>=!]=|[=&|\n]|\b(?:and|or|not|in)\b""", re.I)
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}


@dataclass(frozen=True)
class _Term:
    kind: Kind
    values: Any  # a Series, or one value


def evaluate(expression: str, column: Callable[[str], pd.Series]) -> pd.Series:
    if not isinstance(expression, str) or len(expression) > LONGEST_FILTER:
        raise ConceptLabError(f"A filter is a text of at most {LONGEST_FILTER:,} characters. {_EXAMPLE}.")
    try:
        return _Filter(expression, column).answer().rename(None)
    except (SyntaxError, RecursionError, OverflowError) as error:
        raise ConceptLabError(f"Cannot read the filter {expression[:200]!r}. {_EXAMPLE}.") from error
    except ConceptLabError as error:
        hint = " Put `backticks` around a column name with brackets." if re.search(r"\w \(\w+\)", expression) else ""
        raise ConceptLabError(f"In the filter {expression[:200]!r}: {error}{hint}") from None


class _Filter:
    def __init__(self, expression: str, column: Callable[[str], pd.Series]) -> None:
        self._find = column
        self._backticked: dict[str, str] = {}
        if not re.search("['\"`]", expression):
            expression = expression.translate(_STRAIGHT_QUOTES)
        self._tree = ast.parse(_TOKEN.sub(self._as_python, expression).strip(), mode="eval").body

    def _as_python(self, match: re.Match[str]) -> str:
        token = match[0]
        if token == "=":
            raise ConceptLabError("Write == to compare, not a single =.")
        if token[0] == "`":
            stand_in = f"__column_{len(self._backticked)}"
            self._backticked[stand_in] = token[1:-1]
            return f" {stand_in} "
        # As in pandas, & and | bind as loosely as "and" and "or".
        return token if token[0] in "'\"" else {"&": " and ", "|": " or ", "\n": " "}.get(token, token.lower())

    def answer(self) -> pd.Series:
        return self._condition(self._tree)

    def _show(self, node: ast.expr) -> str:
        return re.sub(r"__column_\d+", lambda name: f"`{self._backticked.get(name[0])}`", ast.unparse(node))

    def _column(self, node: ast.Name) -> pd.Series:
        return self._find(self._backticked.get(node.id, node.id))

    def _condition(self, node: ast.expr) -> pd.Series:
        term = self._term(node)
        if term.kind != "yes/no" or not isinstance(term.values, pd.Series):
            raise ConceptLabError(f"{self._show(node)} is not yes or no for each row. Compare a column with a value.")
        return term.values

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name():
                return _Term(*interpret(self._column(node)))
            case ast.Constant(value=str(text)):
                return _Term("text", text)
            case ast.Constant(value=int(number) | float(number)):
                return _Term("number", float(number))
            case ast.BoolOp(op=op, values=parts):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return _Term("yes/no", reduce(join, map(self._condition, parts)))
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
                return _Term("yes/no", ~self._condition(operand))
            case ast.UnaryOp(op=op, operand=operand):
                return self._arithmetic(ast.Constant(0), ast.Sub() if isinstance(op, ast.USub) else ast.Add(), operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self._arithmetic(left, op, right)
            case ast.Compare(left=left, ops=ops, comparators=rights):
                return _Term("yes/no", reduce(operator.and_, map(self._compare, [left, *rights], ops, rights)))
        raise ConceptLabError(f"{self._show(node)} is not allowed. Use columns, values, comparisons and arithmetic.")

    def _arithmetic(self, left: ast.expr, op: ast.operator, right: ast.expr) -> _Term:
        first, second = self._term(left), self._term(right)
        if "text" in (first.kind, second.kind):
            raise ConceptLabError(f"{self._show(left if first.kind == 'text' else right)} is text, not a number.")
        a, b = _numbers(first), _numbers(second)
        with np.errstate(all="ignore"):
            result = _ARITHMETIC[type(op)](a, b) + 0 * a + 0 * b  # a blank to the power of 0 is still unknown
            result += 0 * result  # and so is a division by zero
        return _Term("date" if (first.kind == "date") != (second.kind == "date") else "number", result)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> pd.Series:
        if isinstance(op, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
            if isinstance(left, ast.Constant) and isinstance(op, ast.Eq | ast.NotEq):
                left, right = right, left
            if isinstance(right, ast.List | ast.Tuple | ast.Set):
                found = self._is_among(left, right.elts)
            elif isinstance(op, ast.In | ast.NotIn) and not isinstance(right, ast.Constant):
                raise ConceptLabError("After 'in', list the values: camera in ['a', 'b'].")
            else:
                found = self._is_among(left, [right])
            return ~found if isinstance(op, ast.NotIn | ast.NotEq) else found
        if type(op) not in _ORDERINGS:
            raise ConceptLabError("Write == or != in place of 'is'. Rows with a blank never match.")
        first, second = self._term(left), self._term(right)
        first, second = _read_like(first, second, self._show(right)), _read_like(second, first, self._show(left))
        if "text" in (first.kind, second.kind):
            raise ConceptLabError(
                f"{self._show(left if first.kind == 'text' else right)} is text, which has no order. "
                "Use ==, or list the values: stage in ['III', 'IV']."
            )
        self._check_comparable(left, first, second)
        a, b = _numbers(first), _numbers(second)
        return _ORDERINGS[type(op)](a, b).astype("boolean").mask(pd.isna(a) | pd.isna(b))

    def _is_among(self, left: ast.expr, choices: list[ast.expr]) -> pd.Series:
        if not choices:
            raise ConceptLabError("The list of values is empty.")
        others = [self._choice(choice) for choice in choices]
        subject = self._subject(left, others)
        others = [_read_like(other, subject, self._show(left)) for other in others]
        for other in others:
            self._check_comparable(left, subject, other)
        if subject.kind == "text":
            values, wanted = _plain(subject), [_plain(other) for other in others]
            self._check_held(left, subject, others)
        else:
            values, wanted = _numbers(subject), [_numbers(other) for other in others]
        found = values.isin([value for value in wanted if not isinstance(value, pd.Series)]).astype("boolean")
        for column in (value for value in wanted if isinstance(value, pd.Series)):
            found |= (values == column).astype("boolean").mask(column.isna())
        return found.mask(values.isna())

    def _choice(self, node: ast.expr) -> _Term:
        if isinstance(node, ast.Name):
            try:
                self._column(node)
            except ConceptLabError as error:
                raise ConceptLabError(f"{error} If it is a value, put it in quotes.") from None
        return self._term(node)

    def _subject(self, node: ast.expr, others: list[_Term]) -> _Term:
        """A column that is compared with words is read as words, so that `lesion != 'maybe'` can leave strays out."""
        texts = [other.values for other in others if isinstance(other.values, str)]
        if isinstance(node, ast.Name) and len(texts) == len(others):
            column = self._column(node)
            try:
                term = self._term(node)
            except ConceptLabError:
                words = [text for text in texts if plain(text) not in YES_NO and not spellings.is_date(text)]
                if not words or pd.api.types.is_numeric_dtype(column):
                    raise
                return _Term("text", as_categories(column))
            # Identifiers kept as text: "007" is not "7". And a yes/no column may have words of its own.
            own_words = term.kind == "yes/no" and any(plain(text) not in YES_NO for text in texts)
            if not pd.api.types.is_numeric_dtype(column) and (term.kind == "number" or own_words):
                return _Term("text", as_categories(column))
            return term
        return self._term(node)

    def _check_comparable(self, node: ast.expr, first: _Term, second: _Term) -> None:
        if not any(isinstance(term.values, pd.Series) for term in (first, second)):
            raise ConceptLabError(f"{self._show(node)} is not a column. Put `backticks` around a name, not quotes.")
        kinds = {first.kind, second.kind}
        if len(kinds) > 1 and kinds != {"yes/no", "number"}:
            raise ConceptLabError(
                f"{self._show(node)} is of the kind {first.kind!r}, and is compared with {second.kind!r}. "
                "Put texts and dates ('2024-01-31') in quotes, and numbers without."
            )

    def _check_held(self, node: ast.expr, subject: _Term, others: list[_Term]) -> None:
        held = list(subject.values.cat.categories)
        known = set(map(plain, held))
        for text in (other.values for other in others):
            if isinstance(text, str) and plain(text) not in known:
                raise ConceptLabError(f"{self._show(node)} never holds {text!r}. The nearest: {nearest(text, held)}.")


def _numbers(term: _Term) -> Any:
    return term.values.astype(float) if isinstance(term.values, pd.Series) else term.values


def _plain(term: _Term) -> Any:
    return plain(term.values) if isinstance(term.values, str) else term.values.map(plain, "ignore").astype(object)


def _read_like(term: _Term, column: _Term, name: str) -> _Term:
    """A quoted value, read as what the column that it is compared with holds."""
    if not isinstance(term.values, str) or column.kind == "text" or not isinstance(column.values, pd.Series):
        return term
    text = term.values.strip()
    if column.kind == "yes/no" and plain(text) in YES_NO:
        return _Term("number", float(YES_NO[plain(text)]))
    if column.kind == "date" and spellings.is_date(text):
        return _Term("date", spellings.read_dates([text], lambda _: "The comparison")[0])
    if column.kind != "date" and re.fullmatch(r"-?\d+(\.\d+)?", text):
        return _Term("number", float(text))
    fitting = {"yes/no": "'yes' or 'no'", "number": "a number", "date": "a date such as '2024-01-31'"}[column.kind]
    raise ConceptLabError(f"{name} never holds {text!r}. Compare it with {fitting}.")
