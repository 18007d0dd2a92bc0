"""The answer to `uncertainty`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conceptlab.data import archive
from conceptlab.report import plots
from conceptlab.report.page import Page, csv_text, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 10
_NEARLY_ALL, _SPLIT = 0.95, 0.8 + 1e-9
_PLOT_ROWS = 7


@dataclass(frozen=True, eq=False, repr=False)
class UncertaintyResult:
    _inputs: pd.DataFrame
    concepts: pd.DataFrame  # a row per concept
    sensitivities: pd.DataFrame  # a row per concept and input
    notes: tuple[str, ...]
    settings: Mapping[str, Any]
    method: str  # what was drawn: "dropout masks" or "models"
    classifies: bool
    background: np.ndarray = field(default_factory=lambda: np.zeros(0))  # its uncertainties
    p_value: float = math.nan  # that the inputs' uncertainty is no higher than the background's
    share_above: float = math.nan  # of the pairs of an input and a background example

    def to_frame(self) -> pd.DataFrame:
        """A row per input, in the order given."""
        return self._inputs.copy()

    @property
    def less_sure(self) -> bool | None:
        """Is the model less sure of the inputs than of the background? None with no background to tell by."""
        return None if math.isnan(self.p_value) else self.p_value <= self.settings["alpha"]

    @property
    def sentences(self) -> list[str]:
        rows, draws = self._inputs, f"{self.settings['draws']} {self.method}"
        spread = f"by a standard deviation of {rows['spread'].median():.2g} for a typical input"
        if self.classifies:
            split = f"{(rows['agreement'] <= _SPLIT).sum():,} of {len(rows):,} inputs"
            found = [
                f"For {split}, a fifth or more of the {draws} make another decision. Its probability varies {spread}."
            ]
        else:
            found = [f"Over {draws}, the output varies {spread}."]
        if self.less_sure is not None:
            verdict = "The model is less sure of these inputs than" if self.less_sure else _NO_SIGN
            found.append(
                f"{verdict} of the background: on average, an input is more uncertain than "
                f"{self.share_above:.0%} of it (p = {self.p_value:.2g})."
            )
        for row in self.concepts.to_dict("records"):
            sure = row["positive"] >= _NEARLY_ALL or row["positive"] <= 1 - _NEARLY_ALL
            found.append(
                f"The effect of '{row['concept']}' is {row['effect']:+.3g}, give or take {row['effect_spread']:.2g}, "
                f"and positive in {row['positive']:.0%} of the {draws}{'' if sure else ', so its sign is unsure'}."
            )
        if len(self.concepts):
            found.append("That is for these very examples. Whether a random set would do as much is for tcav to test.")
        return found

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The inputs' uncertainties, beside the background's."""
        title = "Uncertainty, in nats" if self.classifies else "Standard deviation of the output"
        return plots.distributions(self._inputs["uncertainty"].to_numpy(), self.background, "background", title, ax)

    def to_html(self, path: str | PathLike[str]) -> None:
        archive.write_text(path, self._page().html(self.plot, _PLOT_ROWS, whole=True))

    def to_csv(self, path: str | PathLike[str]) -> None:
        archive.write_text(path, csv_text(self._inputs))

    def save(self, path: str | PathLike[str]) -> None:
        frames = {name: one.to_dict("list") for name, one in vars(self).items() if isinstance(one, pd.DataFrame)}
        archive.write(path, "uncertainty", vars(self) | frames)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "UncertaintyResult":
        frames = {name: archive.as_frame(fields[name]) for name in ("_inputs", "concepts", "sensitivities")}
        numbers = {name: math.nan for name in ("p_value", "share_above") if fields[name] is None}
        return cls(**{**fields, **frames, **numbers, "notes": tuple(fields["notes"])})

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html(self.plot, _PLOT_ROWS, whole=False)

    def _page(self) -> Page:
        rows = self._inputs.nlargest(_LISTED, "uncertainty").dropna(axis=1, how="all")
        table = rows.map(lambda cell: shortened(cell) if isinstance(cell, str) else f"{cell:.3g}")
        notes = [
            *([f"These are the {_LISTED} least sure. to_frame() has all."] if len(self._inputs) > _LISTED else []),
            "Networks can agree and be wrong, above all outside their domain. DomainMonitor checks for that.",
            *self.notes,
        ]
        return Page("Uncertainty", [], self.sentences, table, notes, self.settings)


_NO_SIGN = "There is no clear sign that the model is less sure of these inputs than"
