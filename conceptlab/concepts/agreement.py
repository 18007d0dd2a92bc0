"""The answer to one concept test put to several models: where they agree, and where they do not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import permutations
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy.special import ndtri

from conceptlab.concepts import wording
from conceptlab.concepts.finding import Finding
from conceptlab.concepts.result import TCAVResult
from conceptlab.data import archive
from conceptlab.errors import ExpectationError
from conceptlab.report import plots
from conceptlab.report.page import Page, csv_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EQUALLY_ACCURATE = 0.05
_ALL = {
    "raises": "{concept} raises {target} in all {count} models",
    "lowers": "{concept} lowers {target} in all {count} models",
    "negligible": "{concept} has a negligible effect on {target} in all {count} models",
}


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    results: Mapping[str, TCAVResult]  # by model

    def to_frame(self, *, details: bool = False) -> pd.DataFrame:
        """A concept test's rows for each model, with the share of the inputs that it gives the target."""
        frames = []
        for name, result in self.results.items():
            frame = result.to_frame(details=details)
            frame.insert(0, "model", name)
            predicted = {target.label: target.predicted for target in result.targets}
            frames.append(frame.assign(model_accuracy=frame["target"].map(predicted)))
        return pd.concat(frames, ignore_index=True)

    @property
    def disagreements(self) -> pd.DataFrame:
        """A row for each concept and pair of models of which `model` uses it, and `other` surely does so far less."""
        rows = [
            (*key, name, other, found[name].effect, found[other].effect)
            for key, found in self._deepest().items()
            for name, other in self._pairs_apart(found)
        ]
        return pd.DataFrame(rows, columns=["target", "concept", "model", "other", "effect", "other_effect"])

    @property
    def warnings(self) -> list[str]:
        return [f"{name}: {warning}" for name, result in self.results.items() for warning in result.warnings]

    @property
    def sentences(self) -> list[str]:
        """One for each target and concept."""
        return [self._sentence(*key, found) for key, found in self._deepest().items()]

    def expect(self, expected: Mapping[Any, str]) -> None:
        """Raise `ExpectationError` unless every model meets the expectations."""
        failures = []
        for name, result in self.results.items():
            try:
                result.expect(expected)
            except ExpectationError as error:
                failures += [f"{name}: {line}" for line in str(error).splitlines()]
        if failures:
            raise ExpectationError("\n".join(failures))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each model's effect at its deepest tested layer."""
        several = len(self._first.targets) > 1
        rows = pd.DataFrame(
            asdict(row) | {"name": f"{target}: {concept}" if several else concept, "detail": name}
            for (target, concept), found in self._deepest().items()
            for name, row in found.items()
        )
        return plots.effects(rows, self._first.axis_title(), ax)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page. Each of `results` has a full report of its own."""
        archive.write_text(path, self._html(whole=True))

    def to_csv(self, path: str | PathLike[str]) -> None:
        archive.write_text(path, csv_text(self.to_frame(details=True)))

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "comparison", {"results": {name: asdict(one) for name, one in self.results.items()}})

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "ComparisonResult":
        return cls({name: TCAVResult.from_fields(one) for name, one in fields["results"].items()})

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._html(whole=False)

    @property
    def _first(self) -> TCAVResult:
        return next(iter(self.results.values()))

    def _deepest(self) -> dict[tuple[int | str, str], dict[str, Finding]]:
        """Models need not have the same layers, and the deepest is the nearest to the decision."""
        found: dict[tuple[int | str, str], dict[str, Finding]] = {}
        for name, result in self.results.items():
            for row in result.findings:
                found.setdefault((row.target, row.concept), {})[name] = row
        return found

    def _pairs_apart(self, found: Mapping[str, Finding]) -> list[tuple[str, str]]:
        """That one effect is significant and another is not would show no difference between them."""
        pairs = len(self._first.sentences) * math.comb(len(found), 2)
        stretch = ndtri(self._first.settings["alpha"] / pairs / 2) / ndtri(0.025)

        apart: list[tuple[str, str]] = []
        for (name, row), (other, other_row) in permutations(found.items(), 2):
            if row.verdict in ("raises", "lowers") and not other_row.doubted and (other, name) not in apart:
                # In units of each model's own band, as each model's logits have their own scale.
                units = [math.copysign(one.band or 1, row.effect) for one in (row, other_row)]
                strong, weak = row.effect / units[0], other_row.effect / units[1]
                margins = [
                    (one.effect_high - one.effect) / unit for one, unit in zip((row, other_row), units, strict=True)
                ]
                if strong - weak - stretch * math.hypot(*margins) > bool(row.band) and strong > 2 * weak:
                    apart.append((name, other))
        return apart

    def _sentence(self, label: int | str, concept: str, found: Mapping[str, Finding]) -> str:
        summaries = [next(one for one in result.targets if one.label == label) for result in self.results.values()]
        words = {"concept": f"'{concept}'", "target": summaries[0].name, "count": len(found)}
        by_verdict: dict[str, list[str]] = {}
        for name, row in found.items():
            by_verdict.setdefault(row.verdict, []).append(f"{name} ({wording.number(row.effect, row.band)})")
        each = "; ".join(f"{verdict} in {', '.join(names)}" for verdict, names in by_verdict.items())
        if self._pairs_apart(found):
            accuracy = _accuracy([one.predicted for one in summaries])
            return f"The models disagree about '{concept}' for {words['target']}{accuracy}: {each}."
        if len(by_verdict) == 1 and (verdict := next(iter(by_verdict))) in _ALL:
            return f"{_ALL[verdict].format(**words)}: {', '.join(by_verdict[verdict])}."
        return f"No clear difference between the models about '{concept}' for {words['target']}: {each}."

    def _html(self, *, whole: bool) -> str:
        return self._page().html(self.plot, sum(map(len, self._deepest().values())), whole=whole)

    def _page(self) -> Page:
        named = [(name, row) for found in self._deepest().values() for name, row in found.items()]
        table = wording.table([row for _, row in named]).drop(columns=["score", "accuracy", "presence", "reliance"])
        table.insert(list(table).index("layer"), "model", [name for name, _ in named])
        notes = dict.fromkeys(note for result in self.results.values() for note in result.notes)
        weights = {name: result.settings["fingerprint"] for name, result in self.results.items()}
        settings = dict(self._first.settings) | {"model": None, "fingerprint": weights}
        return Page("Comparison of models", self.warnings, self.sentences, table, list(notes), settings)


def _accuracy(shares: Sequence[float]) -> str:
    if any(map(math.isnan, shares)):
        return ""
    low, high = f"{min(shares):.0%}", f"{max(shares):.0%}"
    span = low if low == high else f"{low} to {high}"
    if max(shares) - min(shares) <= _EQUALLY_ACCURATE:
        return f", though they are about equally accurate on these inputs ({span})"
    return f", and their accuracy on these inputs differs too ({span})"
