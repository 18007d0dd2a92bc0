"""The answer to a concept test."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from conceptlab.concepts import reporting, wording
from conceptlab.concepts.finding import EXPECTABLE, Alike, Finding, Remote, TargetSummary
from conceptlab.data import archive
from conceptlab.errors import ConceptLabError, ExpectationError, check_choice, nearest
from conceptlab.report import plots
from conceptlab.report.exhibits import Strip
from conceptlab.report.page import Page, csv_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class TCAVResult:
    findings: tuple[Finding, ...]
    targets: tuple[TargetSummary, ...]
    notes: tuple[str, ...]  # what was left out, and why
    settings: Mapping[str, Any]
    alike: tuple[Alike, ...] = ()
    remote: tuple[Remote, ...] = ()
    strips: tuple[Strip, ...] = ()  # the report's thumbnails

    def to_frame(self, *, details: bool = False) -> pd.DataFrame:
        """A row per target, concept and layer. `details` adds reasons, counts and the band."""
        frame = pd.DataFrame(map(asdict, self.findings))
        return frame if details else frame.loc[:, :"verdict"]

    @property
    def warnings(self) -> list[str]:
        found = [warning for target in self.targets for warning in wording.warnings(target)]
        found += [note for note in self.notes if note.startswith("Warning")]
        return found + ([wording.remote(self.remote)] if self.remote else [])

    @property
    def sentences(self) -> list[str]:
        """One for each target and concept."""
        return list(map(str, self.statements()))

    def expect(self, expected: Mapping[Any, str]) -> None:
        """Raise `ExpectationError` unless each concept has its verdict at every layer.

        A key is a concept's name, which stands for every target, or a pair (target, name).
        """
        if not isinstance(expected, Mapping) or not expected:
            raise ConceptLabError('expect takes a dict from concepts to verdicts, such as {"blue": "negligible"}.')
        failures = [
            f"{row.concept!r} was expected to be {verdict!r} for {row.target}, and is {row.verdict!r} at {row.layer}"
            + (f" ({row.reason})." if row.reason else ".")
            for verdict, rows in self.expected_rows(expected)
            for row in rows
            if row.verdict != verdict
        ]
        if failures and all(
            row.verdict in (wanted, "inconclusive") for wanted, rows in self.expected_rows(expected) for row in rows
        ):
            failures.append("No verdict is against an expectation: the evidence does not settle them.")
        if failures:
            raise ExpectationError("\n".join(self.warnings + failures))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each effect with its interval, against chance and the band of negligible effects."""
        return plots.effects(self.plotted_rows(), self.axis_title(), ax)

    def to_html(
        self,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        expect: Mapping[Any, str] | None = None,
        study: str = "",
    ) -> None:
        """Write the report, as one self-contained page.

        Args:
            expect: Expectations as for `expect`, to mark as met or not.
            study: The text of a study file, to print under "To repeat it".
        """
        archive.write_text(path, reporting.report(self, title, expect or {}, study).html())

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the detailed table for a spreadsheet."""
        archive.write_text(path, csv_text(self.to_frame(details=True)))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the thumbnails, in strict JSON types."""
        fields = asdict(replace(self, strips=()))
        del fields["strips"]
        return archive.plain({"warnings": self.warnings, "sentences": self.sentences} | fields)

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "tcav", asdict(self))

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html(self.plot, len(self.plotted_rows()), whole=False)

    # What follows is for the package's own pages and files.

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "TCAVResult":
        return cls(
            tuple(Finding(**archive.restored(row)) for row in fields["findings"]),
            tuple(TargetSummary(**archive.restored(target)) for target in fields["targets"]),
            tuple(fields["notes"]),
            fields["settings"],
            tuple(Alike(**pair) for pair in fields["alike"]),
            tuple(Remote(**one) for one in fields["remote"]),
            tuple(map(Strip.from_fields, fields["strips"])),
        )

    @property
    def remarks(self) -> list[str]:
        """The notes that are no warnings."""
        return [note for note in self.notes if note not in self.warnings]

    def statements(self, measure: str = "") -> list[wording.Statement]:
        rows: dict[tuple[int | str, str], list[Finding]] = {}
        for row in self.findings:
            rows.setdefault((row.target, row.concept), []).append(row)
        targets = {target.label: target for target in self.targets}
        return [wording.statement(targets[label], found, measure) for (label, _), found in rows.items()]

    def expected_rows(self, expected: Mapping[Any, str]) -> Iterator[tuple[str, list[Finding]]]:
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
            yield verdict, rows

    def plotted_rows(self) -> pd.DataFrame:
        """An edit's effect is the same at every layer, so it gets one row."""
        rows = self.to_frame(details=True)
        prefix = rows["target"].astype(str) + ": " if len(self.targets) > 1 else ""
        edits = rows["kind"] == "edit"
        rows = rows.assign(name=prefix + rows["concept"], detail=rows["layer"].mask(edits, "edit"))
        return rows[~(edits & rows.duplicated(["target", "concept"]))]

    def axis_title(self) -> str:
        return f"Effect on the {' or '.join(dict.fromkeys(map(wording.measure_name, self.targets)))}, with 95% interval"

    def _page(self) -> Page:
        bands = [
            f"For {target.name} ({target.inputs} inputs, {self.settings['background']} background examples), "
            f"an effect on the {wording.measure_name(target)} under {target.band:.2g} counts as negligible."
            for target in self.targets
        ]
        notes = [*bands, *map(wording.alike, self.alike), *self.remarks]
        return Page("Concept test", self.warnings, self.sentences, wording.table(self.findings), notes, self.settings)
