"""The errors that users see, and the phrases that they share."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class ConceptLabError(ValueError):
    """Bad input. The message names the value and the fix."""


class UnknownCovariateError(ConceptLabError):
    """What a concept is to be adjusted for is not known for its examples. The first argument says so, with no fix."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. List those examples in a table with that column, or exempt the concept: "
            "adjust=False in Python, or adjust = false in a study file."
        )


class ExpectationError(ConceptLabError, AssertionError):
    """A verdict is not the one that was expected."""


@contextmanager
def within(place: str) -> Iterator[None]:
    """Says where a mistake was made."""
    try:
        yield
    except ConceptLabError as error:
        raise ConceptLabError(f"In {place}: {error}") from error


def check_choice(argument: str, value: object, choices: Collection[str], otherwise: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        valid = ", ".join(map(repr, choices)) + (f", or {otherwise}" if otherwise else "")
        raise ConceptLabError(f"{argument}={value!r} is not known. Use one of {valid}.")


def check_whole_number(argument: str, value: object, least: int, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= (most or value):  # type: ignore[operator]
        bounds = f"from {least} to {most:,}" if most else f"of at least {least}"
        raise ConceptLabError(f"{argument}={value!r} must be a whole number {bounds}.")


def check_share(argument: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ConceptLabError(f"{argument}={value!r} must be between 0 and 1, such as 0.05.")


def check_min_effect(min_effect: float | None) -> None:
    if not (min_effect is None or (isinstance(min_effect, Real) and 0 <= min_effect < math.inf)):
        raise ConceptLabError(f"min_effect={min_effect!r} must be a number of at least 0, in the measure's units.")


def nearest(name: str, known: Iterable[str]) -> str:
    """The known names most like `name`, ready to print."""
    return ", ".join(map(repr, difflib.get_close_matches(name, list(known), n=3, cutoff=0)))


def gist(error: BaseException) -> str:
    """Another library's message on one line, without Keras's colours and argument dumps."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).split("Arguments received")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:400]}".rstrip(":. ")
