"""The concepts that come with the library, as `concept_sets/manifest.toml` lists them."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

from conceptlab.concepts import picture_edits, signal_edits
from conceptlab.data.concept import Concept, ScaledEdit
from conceptlab.data.containers import read_lines
from conceptlab.errors import ConceptLabError, check_whole_number, nearest

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once it is installed, and beside it in a checkout.
FOLDER = (_PACKAGE if (_PACKAGE / "concept_sets").is_dir() else _PACKAGE.parent) / "concept_sets"

_EDITS = {"picture edit": picture_edits, "signal edit": signal_edits}
_US_SPELLINGS = {"checkered": "chequered", "gray": "grey", "artifact": "artefact"}


def builtin(name: str, *, input: str | int | None = None, **options: Any) -> Concept:
    """One of the concepts that `conceptlab concepts` lists, such as "striped", "blue cast" or "male to female".

    Args:
        input: For an edit or a swap, the key or position of the input to change, if the model has several.
        options: An edit's settings, such as `strength`. `conceptlab concepts NAME` lists them.
    """
    return find(name).concept(input, options)


@dataclass(frozen=True)
class Option:
    means: str
    default: Any = None
    required: bool = False
    type: str = "number"
    most: Any = None
    choices: Sequence[Any] = ()

    def check(self, name: str, value: Any) -> None:
        if self.choices:
            valid = not isinstance(value, bool | float) and any(value == choice for choice in self.choices)
            wanted = f"one of {', '.join(map(repr, self.choices))}"
        elif self.type == "whole":
            return check_whole_number(name, value, 1, self.most)
        elif self.type == "text":
            # Pillow's own font has few other letters, and draws a box for them.
            valid = isinstance(value, str) and bool(re.fullmatch(r"[ -~]{1,40}", value) and value.strip())
            wanted = "1 to 40 ASCII characters"
        else:
            real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
            valid = real and 0 < value <= (self.most or math.inf)
            wanted = "a number above 0" + (f", and at most {self.most}" if self.most else "")
        if not valid:
            raise ConceptLabError(f"{name}={value!r:.60} must be {wanted}.")


@dataclass(frozen=True)
class Entry:
    """A table of the manifest; `concept_sets/README.md` explains the fields."""

    name: str
    kind: str
    description: str
    path: str = ""
    versus: str = ""
    edit: str = ""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Option] = field(default_factory=dict)

    def concept(self, input: str | int | None, options: Mapping[str, Any]) -> Concept:
        settings = self._settings(options)
        if self.edit:
            make = getattr(_EDITS[self.kind], self.edit)
            return Concept.from_edit(self.name, ScaledEdit(lambda batch: make(batch, **self.fixed, **settings)), input)
        if self.kind == "word swap":
            return Concept.from_edit(self.name, self.swaps(), input)
        if self.kind == "words":
            return Concept(self.name, self.words(), versus=self.versus_words(), input=input)
        return Concept(self.name, FOLDER / self.path, input=input)

    def pictures(self) -> list[Path]:
        return sorted((FOLDER / self.path).glob("*.webp")) if self.kind in ("texture", "colour") else []

    def words(self) -> list[str]:
        return read_lines(FOLDER / self.path) if self.kind == "words" else []

    def versus_words(self) -> list[str]:
        return read_lines(FOLDER / self.versus) if self.versus else []

    def swaps(self) -> dict[str, str]:
        return tomllib.loads((FOLDER / self.path).read_text("utf-8")) if self.kind == "word swap" else {}

    def _settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in given.items():
            if name not in self.options:
                known = f"The nearest are {nearest(name, self.options)}." if self.options else "It has none."
                raise ConceptLabError(f"{self.name!r} has no option {name!r}. {known}")
            self.options[name].check(name, value)
        for name, option in self.options.items():
            if option.required and name not in given:
                raise ConceptLabError(f"{self.name!r} needs {name}=, {option.means}.")
        return {name: given.get(name, option.default) for name, option in self.options.items()}


@cache
def entries() -> tuple[Entry, ...]:
    found = []
    for name, table in tomllib.loads((FOLDER / "manifest.toml").read_text("utf-8")).items():
        options = {option: Option(**fields) for option, fields in table.pop("options", {}).items()}
        found.append(Entry(name, options=options, **table))
    return tuple(found)


def find(name: str) -> Entry:
    wanted = _plain(str(name))
    for entry in entries():
        if _plain(entry.name) == wanted:
            return entry
    raise ConceptLabError(
        f"No built-in concept is named {name!r:.60}. The nearest are "
        f"{nearest(str(name).lower(), (entry.name for entry in entries()))}; `conceptlab concepts` lists them all."
    )


def _plain(name: str) -> str:
    name = re.sub(r"[\s_-]", "", name.lower())
    for american, british in _US_SPELLINGS.items():
        name = name.replace(american, british)
    return name
