"""Parts the examples, by group, into those that describe the domain and those that set its threshold."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptlab.data.example_set import ExampleSet, prepare
from conceptlab.errors import ConceptLabError
from conceptlab.stats import conformal
from conceptlab.stats import groups as grouping

FEWEST_TO_FIT = 20
_HELD_OUT = 0.3
_MOST_HELD_OUT = 5000  # groups, unless the rate needs more
_LEAST_PLACES = 10
_MOST_ASIDE = 1000
_THIN = 100
_COMMON, _FEWEST_RECURRING = 0.01, 10


@dataclass(frozen=True)
class Split:
    training: ExampleSet  # in a random order, of which the first `aside` share no group with the rest
    aside: int
    held_out: ExampleSet  # one example of each group, in a random order
    grouped: bool
    copies_kept: bool
    notes: list[str]


def split(examples: ExampleSet, calibration: ExampleSet | None, rate: float, rng: np.random.Generator) -> Split:
    sets = [examples] if calibration is None else [examples, calibration]
    copies_kept = recurs(examples, _FEWEST_RECURRING)
    prepared = prepare([one.with_copies_kept() if copies_kept else one for one in sets])
    notes = [note for one in prepared for note in one.notes]
    if copies_kept:
        notes.append(
            f"One example occurs {examples.most_copies():,} times, so equal examples are taken to be ordinary, and "
            "each counts. If they are copies that you made, fit on the originals."
        )
    training = prepared[0][rng.permutation(len(prepared[0]))]
    if calibration is None:
        count = _to_hold_out(len(np.unique(training.groups)), rate)
        chosen = grouping.shuffled(training.groups, rng) < count
        training, held_out = training[~chosen], replace(training[chosen], role="the held-out examples")
    else:
        held_out = _apart(prepared[1], training, _may_coincide(examples, calibration, copies_kept), notes)
        if (count := len(np.unique(held_out.groups))) < conformal.needed(rate):
            raise ConceptLabError(" ".join([*notes, _too_few(rate, count, "calibration", 0)]))
        if (count := len(np.unique(training.groups))) < FEWEST_TO_FIT:
            raise ConceptLabError(
                f"A domain needs {FEWEST_TO_FIT} independent examples or more, and there are {count}."
            )
    if len(training) < _THIN:
        notes.append(f"Only {len(training)} examples describe the domain, so the monitor may miss much. Give more.")
    # Whole groups are set aside, and only those examples of them that stay within the limit come first.
    order = grouping.shuffled(training.groups, rng)
    sizes = np.cumsum(np.bincount(order))
    aside = order <= np.searchsorted(sizes[: len(sizes) // 3], min(len(training) // 3, _MOST_ASIDE))
    first = np.flatnonzero(aside)[:_MOST_ASIDE]
    later = np.r_[np.flatnonzero(~aside), np.flatnonzero(aside)[_MOST_ASIDE:]]
    single = held_out[grouping.one_of_each(held_out.groups, rng)]
    return Split(training[np.r_[first, later]], len(first), single, len(single) < len(held_out), copies_kept, notes)


def recurs(examples: ExampleSet, fewest: int) -> bool:
    """Is one example, such as a blank frame, too common to be a stray copy?"""
    return examples.source.equal_means_copy and examples.most_copies() >= max(fewest, _COMMON * len(examples))


def _to_hold_out(count: int, rate: float) -> int:
    """A number at which the mean false-alarm rate is the one asked for, and not the next lower step."""
    if count < conformal.needed(rate) + FEWEST_TO_FIT:
        raise ConceptLabError(_too_few(rate, count, "examples", FEWEST_TO_FIT))
    wanted = min(_HELD_OUT * count, max(_MOST_HELD_OUT, _LEAST_PLACES / rate), count - FEWEST_TO_FIT)
    return conformal.needed(rate / max(conformal.places(int(wanted), rate), 1))


def _too_few(rate: float, count: int, argument: str, to_fit: int) -> str:
    needed = conformal.needed(rate) + to_fit
    reach = math.ceil(1000 / (count - to_fit + 1)) / 1000 if count > to_fit + 3 else None
    return (
        f"false_alarm_rate={rate:g} needs at least {needed:,} independent examples (or groups) in `{argument}`, and "
        f"there are {count:,}. Give {needed - count:,} more" + (f", or ask for a rate of {reach:g}." if reach else ".")
    )


def _may_coincide(examples: ExampleSet, calibration: ExampleSet, copies_kept: bool) -> bool:
    """Do the two share no more table rows or texts than equal ones among the examples would lead one to expect?"""
    if (examples.source.equal_means_copy and not copies_kept) or calibration.groups.any():
        return False
    ours, theirs = (pd.Series(one.source.digests) for one in (examples, calibration))
    expected = ours.duplicated(keep=False).mean()
    return bool(theirs.isin(ours).mean() <= expected + 3 * math.sqrt(expected * (1 - expected) / len(theirs)))


def _apart(calibration: ExampleSet, training: ExampleSet, may_coincide: bool, notes: list[str]) -> ExampleSet:
    shared = np.isin(calibration.groups, training.groups)
    if may_coincide or not shared.any():
        return calibration
    notes.append(f"Left out of the calibration, as they or their groups are among the examples: {shared.sum():,}.")
    return calibration[~shared]
