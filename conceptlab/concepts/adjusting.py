"""`adjust_for`: finds what is known of each example, so that like is compared with like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptlab.concepts.comparisons import Comparison, check_size
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.examples import Examples
from conceptlab.data.sheets.spellings import plain
from conceptlab.errors import UnknownCovariateError
from conceptlab.stats.covariates import is_curved, terms


@dataclass(frozen=True)
class Adjuster:
    name: str
    known: Sequence[tuple[ExampleSet, np.ndarray]]  # sets, and a value for each example: a number, a text or NaN
    comparison: Comparison | None = None  # of a concept

    @classmethod
    def of_column(cls, name: str, sets: Mapping[Examples, ExampleSet]) -> "Adjuster":
        known = []
        for examples, read in sets.items():
            if examples.has(name):
                values = examples.values(name)
                kind = object if values.dtype == "category" else float
                if kind is object:  # two tables may spell one category in two ways
                    values = values.astype(object).map(plain, na_action="ignore")
                known.append((read, read.per_example(values).to_numpy(kind, na_value=np.nan)))
        return cls(name, known)

    @classmethod
    def of_concept(cls, comparison: Comparison) -> "Adjuster":
        # That a background example is not in a concept's folder does not mean that it lacks the concept.
        labelled = comparison.concept.kind not in ("plain", "edit")
        ours, theirs = np.split(comparison.amounts.astype(float), [len(comparison.examples)])
        known = [(comparison.examples, ours), (comparison.others, theirs)] if labelled else []
        return cls(comparison.concept.name, known, comparison)

    def values_of(self, examples: ExampleSet) -> pd.Series:
        """From the examples' own table if it has them, else from any set that holds examples of the same content."""
        found = pd.Series(np.nan, range(len(examples)), object)
        settled, by_content = np.zeros(len(examples), bool), []
        for known, values in self.known:
            if (places := examples.places_in(known)) is not None:
                found[places >= 0], settled = values[places[places >= 0]], settled | (places >= 0)
            if places is None or examples.source.equal_means_copy:
                by_content.append(pd.Series(values, known.digests, object))
        if by_content and not settled.all():
            every = pd.concat(by_content)
            # Equal table rows are different people, so a value holds only if all of them have it.
            same = (every.dropna() if examples.source.equal_means_copy else every).groupby(level=0)
            agreed = same.first()[same.nunique(dropna=False) == 1]
            found[~settled] = agreed.reindex(examples.digests).to_numpy()[~settled]
        return found.infer_objects()

    def defines(self, comparison: Comparison) -> bool:
        concept = comparison.concept
        if self.comparison is None:
            return plain(self.name) in map(plain, concept.defined_by)
        other = self.comparison.concept
        return other.name == concept.name or bool(other.defined_by and set(other.defined_by) <= set(concept.defined_by))


def adjusted(comparison: Comparison, adjusters: Sequence[Adjuster], notes: list[str]) -> Comparison:
    concept, count = comparison.concept, len(comparison.examples)
    if concept.kind == "edit" or not concept.adjust:  # an edit's pairs differ in nothing else
        return comparison
    columns, estimated = {}, []
    for adjuster in adjusters:
        if adjuster.defines(comparison):
            if len(concept.defined_by) > 1:
                notes.append(f"{concept.name!r} is not adjusted for {adjuster.name!r}, which is in its own filter.")
            continue
        sides = [adjuster.values_of(examples) for examples in (comparison.examples, comparison.others)]
        shares = [side.notna().mean() for side in sides]
        if adjuster.comparison and min(shares) < 0.5:
            estimated.append(adjuster.comparison)
        elif min(shares) == 0:
            role = (comparison.examples, comparison.others)[int(np.argmin(shares))].role
            raise UnknownCovariateError(
                f"Cannot adjust {concept.name!r} for {adjuster.name!r}, which is not known for {role}"
            )
        else:
            columns[adjuster.name] = pd.concat(sides, ignore_index=True)
    if estimated:
        names = ", ".join(repr(one.concept.name) for one in estimated)
        notes.append(f"No column says which examples show {names}, so how much they show was estimated at each layer.")
    comparison = replace(comparison, estimated=tuple(estimated))
    if not columns:
        return comparison

    covariates = pd.DataFrame(columns)
    ours, theirs = np.split(covariates.notna().all(axis=1).to_numpy(), [count])
    if blank := (~ours).sum() + (comparison.kept & ~theirs).sum():
        notes.append(f"Examples left out of {concept.name!r}, as what it is adjusted for is not known: {blank}.")
    kept, rows = comparison.kept & theirs, np.r_[ours, np.ones(len(theirs), bool)]
    check_size(min(ours.sum(), kept.sum()), f"one side of {concept.name!r}, where {', '.join(columns)} is known")
    used, groups = (
        covariates[np.r_[ours, kept]],
        np.r_[comparison.examples.groups[ours], comparison.others.groups[kept]],
    )
    terms(used, groups)  # refuses too many categories before the network runs
    notes += [
        f"{name!r} is held equal along a smooth curve. If its numbers are only codes, write them as text, like s7."
        for name, column in used.items()
        if is_curved(column, groups) and not (column % 1).any()
    ]
    values = None if comparison.values is None else comparison.values[rows]
    return replace(
        comparison, examples=comparison.examples[ours], kept=kept, values=values, covariates=covariates[rows]
    )
