"""`adjust_for`: finds what is known of each example, so that like is compared with like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptlab.concepts.comparisons import Comparison, check_size
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.examples import Examples
from conceptlab.data.sheets.spellings import plain
from conceptlab.errors import ConceptLabError
from conceptlab.stats.covariates import terms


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
        """From the examples' own table if it has them, else from any set that holds the same examples."""
        own_first = sorted(self.known, key=lambda entry: entry[0].source is not examples.source)
        found = [pd.Series(values, known.ids.astype(object)).dropna() for known, values in own_first]
        every = pd.concat([one for one in found if len(one)] or [pd.Series(dtype=float)])
        return every[~every.index.duplicated()].reindex(examples.ids.astype(object))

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
    for adjuster in (one for one in adjusters if not one.defines(comparison)):
        sides = [adjuster.values_of(examples) for examples in (comparison.examples, comparison.others)]
        shares = [side.notna().mean() for side in sides]
        if adjuster.comparison and min(shares) < 0.5:
            estimated.append(adjuster.comparison)
        elif min(shares) == 0:
            role = (comparison.examples, comparison.others)[int(np.argmin(shares))].role
            raise ConceptLabError(
                f"Cannot adjust {concept.name!r} for {adjuster.name!r}, which is not known for {role}. List those "
                "examples in a table with that column, or exempt the concept: adjust=False."
            )
        else:
            columns[adjuster.name] = np.concatenate([side.to_numpy() for side in sides])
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
    terms(covariates[np.r_[ours, kept]], 1)  # refuses too many categories before the network runs
    values = None if comparison.values is None else comparison.values[rows]
    return replace(
        comparison, examples=comparison.examples[ours], kept=kept, values=values, covariates=covariates[rows]
    )
