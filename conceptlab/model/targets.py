"""The ways to say which of a model's outputs a question is about."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from conceptlab.errors import ConceptLabError

Class = int | str


@dataclass(frozen=True, init=False)
class Contrast:
    """One logit minus another. A side may be several classes, which stand for their log-sum-exp."""

    a: tuple[Class, ...]
    b: tuple[Class, ...]

    def __init__(self, a: Class | Iterable[Class], b: Class | Iterable[Class]) -> None:
        for name, side in (("a", a), ("b", b)):
            classes = list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
            if not classes or not all(isinstance(one, Integral | str) for one in classes):
                raise ConceptLabError(f"A side of a Contrast is a class or a list of classes, not {side!r}.")
            object.__setattr__(self, name, tuple(classes))

    def __str__(self) -> str:
        return " vs ".join(",".join(map(str, side)) for side in (self.a, self.b))


@dataclass(frozen=True)
class Output:
    """A target within one output of a model that has several. `name` may also be the output's position."""

    name: str | int
    target: "Target"


Target = Class | Contrast | Output | Callable[[Any], Any]


def label(target: Target) -> int | str:
    """The target as it stands in a result's table."""
    if isinstance(target, Output):
        return f"{target.name}: {label(target.target)}"
    if callable(target):
        return getattr(target, "__name__", type(target).__name__).strip("<>")
    return int(target) if isinstance(target, Integral) else str(target)
