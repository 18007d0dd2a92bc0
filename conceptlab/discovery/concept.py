"""A discovered concept: an ordinary one, with the evidence for it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.data import archive, batches, concept_folders
from conceptlab.data.concept import Concept
from conceptlab.data.containers import Opened
from conceptlab.data.examples import Examples
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.locator import Locator
from conceptlab.errors import ConceptLabError, check_whole_number
from conceptlab.report.exhibits import Exhibit

COLUMNS = (
    "layer",
    "importance",
    "importance_low",
    "importance_high",
    "p_value",
    "p_adjusted",
    "stability",
    "prevalence",
    "background_prevalence",
    "suggestion",
    "verdict",
)
DETAILS = ("reason", "evidence", "chance")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiscoveredConcept(Concept):
    layer: str
    importance: float
    importance_low: float
    importance_high: float
    p_value: float
    p_adjusted: float
    stability: float
    prevalence: float  # the share of the held-out inputs that show it
    background_prevalence: float
    suggestion: str  # a name, or empty
    verdict: str
    reason: str  # why it is inconclusive
    evidence: float  # all that it gives the inputs, with what the background gets too
    chance: float  # importances smaller than this are usual by chance
    excerpts: Excerpts
    found_in: frozenset[str]
    shown: tuple[Exhibit, ...]  # one for each excerpt
    located: tuple[Exhibit, ...]  # in held-out inputs
    locator: Locator
    index: int  # among the locator's concepts

    @classmethod
    def of(cls, name: str, excerpts: Excerpts, found_in: frozenset[str], **rest: Any) -> "DiscoveredConcept":
        return cls(name, _as_examples(excerpts, found_in), excerpts=excerpts, found_in=found_in, **rest)

    @property
    def crops(self) -> Any:
        """Its best crops or signal windows as an array, phrases as a list, or rows of a table."""
        if isinstance(self.excerpts.batch, batches.Table):
            return pd.DataFrame(self.excerpts.batch)
        parts = self.excerpts.parts
        return parts.ravel().tolist() if batches.is_text(parts) else parts.copy()

    @property
    def directions(self) -> np.ndarray:
        """Its unit vectors over the layer's channels. It has several if near-duplicates were merged."""
        bank = self.locator.bank
        return bank.directions[bank.members[:, self.index] > 0]

    def locate(self, inputs: Any, *, model: Any = None) -> Any:
        """Where it lies in each input, from 0 to 1, which is as strong as in its good examples.

        An array of inputs x height x width, or inputs x time; for texts, a list with a number per word of each.
        `model` is needed only by a result that was loaded from a file.
        """
        return self.locator.locate(self.index, inputs, model)

    def rename(self, name: str) -> "DiscoveredConcept":
        return replace(self, name=name)

    def without(self, *numbers: int) -> "DiscoveredConcept":
        """A copy that lacks some examples, numbered from 1 as in the report. Its figures stay those of the search."""
        for number in numbers:
            check_whole_number("number", number, 1, len(self.excerpts))
        if not (kept := [row for row in range(len(self.excerpts)) if row + 1 not in numbers]):
            raise ConceptLabError(f"That would leave {self.name!r} no example.")
        excerpts, shown = self.excerpts[kept], tuple(self.shown[row] for row in kept)
        return replace(self, examples=_as_examples(excerpts, self.found_in), excerpts=excerpts, shown=shown)

    def export(self, folder: str | PathLike[str]) -> Path:
        """Write its examples into a new or empty folder, which is then a concept's source like any other."""
        pictures = (re.fullmatch(r"data:image/(\w+);base64,(.*)", one.picture) for one in self.shown)
        previews = [(f".{match[1]}", base64.b64decode(match[2])) for match in pictures if match]
        folder = Path(folder).expanduser()
        concept_folders.write(folder, self.excerpts.filled(), self.excerpts.from_files, self.found_in, previews)
        return folder

    def __repr__(self) -> str:
        like = f", like {self.suggestion!r}" if self.suggestion else ""
        return f"<DiscoveredConcept {self.name!r}{like}: importance {self.importance:+.3g}, {self.verdict}>"

    # What follows is for the package's own files.

    def record(self) -> dict[str, Any]:
        return {"concept": self.name} | {name: getattr(self, name) for name in (*COLUMNS, *DETAILS)}

    def fields(self) -> dict[str, Any]:
        strips = {name: [vars(one) for one in getattr(self, name)] for name in ("shown", "located")}
        return self.excerpts.fields() | strips | {"record": self.record(), "index": self.index}

    @classmethod
    def from_fields(cls, saved: Mapping[str, Any], found_in: frozenset[str], locator: Locator) -> "DiscoveredConcept":
        record = archive.restored(saved["record"])
        strips = {name: tuple(Exhibit(**one) for one in saved[name]) for name in ("shown", "located")}
        name, excerpts = record.pop("concept"), Excerpts.from_fields(saved)
        return cls.of(name, excerpts, found_in, **record, **strips, locator=locator, index=saved["index"])


def _as_examples(excerpts: Excerpts, found_in: frozenset[str]) -> Examples:
    return Examples(Opened(excerpts.filled(), found_in=found_in, from_files=excerpts.from_files))
