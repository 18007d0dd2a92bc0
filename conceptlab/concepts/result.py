"""The answer to a concept test."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from conceptlab.concepts import wording
from conceptlab.concepts.finding import EXPECTABLE, Finding, TargetSummary
from conceptlab.data import archive
from conceptlab.errors import ConceptLabError, ExpectationError, check_choice, nearest
from conceptlab.report import plots
from conceptlab.report.page import Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class TCAVResult:
    findings: tuple[Finding, ...]
    targets: tuple[TargetSummary, ...]
    notes: tuple[str, ...]  # what was left out, and why
    settings: Mapping[str, Any]

    def to_frame(self, *, details: bool = False) -> pd.DataFrame:
        """A row per target, concept and layer. `details` adds reasons, counts and the band."""
        frame = pd.DataFrame(map(asdict, self.findings))
        return frame if details else frame.loc[:, :"verdict"]

    @property
    def warnings(self) -> list[str]:
        return list(filter(None, map(wording.warning, self.targets)))

    @property
    def sentences(self) -> list[str]:
        """One for each target and concept."""
        rows: dict[tuple[int | str, str], list[Finding]] = {}
        for row in self.findings:
            rows.setdefault((row.target, row.concept), []).append(row)
        targets = {target.label: target for target in self.targets}
        return [wording.sentence(targets[label], found) for (label, _), found in rows.items()]

    def expect(self, expected: Mapping[Any, str]) -> None:
        """Raise `ExpectationError` unless each concept has its verdict at every layer.

        A key is a concept's name, which stands for every target, or a pair (target, name).
        """
        if not isinstance(expected, Mapping) or not expected:
            raise ConceptLabError('expect takes a dict from concepts to verdicts, such as {"blue": "negligible"}.')
        failures = []
        for key, verdict in expected.items():
            check_choice("verdict", verdict, EXPECTABLE)
            target, concept = key if isinstance(key, tuple) else (None, key)
            rows = [row for row in self.findings if row.concept == concept]
            if not rows:
                known = nearest(str(concept), {row.concept for row in self.findings})
                raise ConceptLabError(f"No concept {concept!r} was tested. The nearest names are {known}.")
            rows = [row for row in rows if target is None or str(row.target) == str(target)]
            if not rows:
                raise ConceptLabError(f"The targets are {[one.label for one in self.targets]}, not {target!r}.")
            failures += [
                f"{concept!r} was expected to be {verdict!r} for {row.target}, and is {row.verdict!r} at {row.layer}"
                + (f" ({row.reason})." if row.reason else ".")
                for row in rows
                if row.verdict != verdict
            ]
        if failures:
            raise ExpectationError("\n".join(self.warnings + failures))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each effect with its interval, against the band of negligible effects."""
        measures = " or ".join(dict.fromkeys(map(wording.measure_name, self.targets)))
        return plots.effects(self.to_frame(details=True), f"Effect on the {measures}, with 95% interval", ax)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page."""
        page = self._page().html(self.plot, whole=True)
        with archive.replacing(path) as file:
            file.write(page.encode(errors="replace"))

    def to_dict(self) -> dict[str, Any]:
        """Everything, in strict JSON types."""
        return archive.plain({"warnings": self.warnings, "sentences": self.sentences} | asdict(self))

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "tcav", asdict(self))

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "TCAVResult":
        def restored(record: Mapping[str, Any]) -> dict[str, Any]:
            return {name: math.nan if value is None else value for name, value in record.items()}

        return cls(
            tuple(Finding(**restored(row)) for row in fields["findings"]),
            tuple(TargetSummary(**restored(target)) for target in fields["targets"]),
            tuple(fields["notes"]),
            fields["settings"],
        )

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html(self.plot, whole=False)

    def _page(self) -> Page:
        def fixed(value: float) -> str:
            return "n/a" if math.isnan(value) else f"{value:z.2f}"

        table = pd.DataFrame(
            {
                "target": str(row.target),
                "concept": row.concept,
                "layer": row.layer,
                "score": fixed(row.score),
                "accuracy": fixed(row.accuracy),
                "effect": wording.number(row.effect, row.band),
                "95% interval": " to ".join(wording.number(end, row.band) for end in (row.effect_low, row.effect_high)),
                "presence": fixed(row.presence),
                "reliance": wording.number(row.reliance, row.band),
                "p_adjusted": f"{row.p_adjusted:.4f}" if row.p_adjusted >= 1e-4 else "<0.0001",
                "verdict": row.verdict,
            }
            for row in self.findings
        )
        bands = [
            f"For {target.name} ({target.inputs} inputs, {self.settings['background']} background examples), "
            f"an effect on the {wording.measure_name(target)} under {target.band:.2g} counts as negligible."
            for target in self.targets
        ]
        table = table if len(self.targets) > 1 else table.drop(columns="target")
        return Page("Concept test", self.warnings, self.sentences, table, [*bands, *self.notes], self.settings)
