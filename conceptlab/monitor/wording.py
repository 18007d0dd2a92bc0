"""A monitor, and what it found, in plain sentences."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptlab.stats import conformal

if TYPE_CHECKING:
    from conceptlab.monitor.result import DomainResult

_MUCH_OF_THE_MOVE = 0.25
_STRANGE = 4


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def about(settings: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"The monitor ({settings['method']}) watches {', '.join(settings['layers'])}, and was fitted on "
        f"{settings['examples']:,} examples."
    )
    groups, asked = settings["held_out"], settings["false_alarm_rate"]
    mean, low, high = map(percent, conformal.real_rate(groups, asked))
    yield (
        f"Its threshold comes from {settings['held_out']:,} held-out examples"
        + (", one from each of as many groups" if settings["grouped"] else "")
        + f". It flags about {mean} of ordinary inputs"
        + (f" ({percent(asked)} was asked for)" if mean != percent(asked) else "")
        + f"; the real rate probably lies between {low} and {high}."
    )
    if settings["held_out_from"] == "examples":
        yield (
            "If the network was trained on these very examples and has overfitted, that rate is off, and any new "
            "batch may seem to have drifted. Give `calibration` data that it never trained on."
        )


def doubts(scores: np.ndarray, rate: float, strangest: str, own_calibration: bool) -> Iterator[str]:
    """A score is about minus the log of a p-value, if the held-out examples are like the others."""
    source = "the calibration" if own_calibration else "the examples"
    if np.median(scores) > _STRANGE:
        yield (
            f"Warning: most held-out examples of {source} are themselves out of domain, so inputs like them will pass. "
            "Check that they are ordinary data, prepared as the training examples were."
        )
    elif np.sort(scores)[-conformal.places(len(scores), rate)] > 2 * _STRANGE - np.log(rate):
        yield (
            f"Warning: a few extreme held-out examples, such as {strangest} of {source}, set the threshold so high "
            "that the monitor will miss much. Remove any that are faulty, or give more examples."
        )


def of_inputs(result: "DomainResult") -> Iterator[str]:
    frame = result.to_frame()
    finite = frame[np.isfinite(frame["score"])]
    count, broken, layers = (
        len(finite),
        len(frame) - len(finite),
        finite["layer"][finite["out_of_domain"]].value_counts(),
    )
    inputs = "other inputs" if broken else "inputs"
    if broken:
        yield (
            f"{broken:,} of {len(frame):,} inputs {'has' if broken == 1 else 'have'} a blank, a NaN or an infinity, or "
            "made the model give one. That is always out of domain."
        )
    if count == 1:
        verdict = f"is out of domain, at {layers.index[0]}" if len(layers) else "is not flagged"
        yield f"The {inputs[:-1]} {verdict} (p = {finite['p_value'].iloc[0]:.2g})."
    elif count and layers.empty:
        yield f"None of the {count:,} {inputs} is flagged as out of domain."
    elif count:
        yield (
            f"{layers.sum():,} of {count:,} {inputs} ({percent(layers.sum() / count)}) "
            f"{'is' if layers.sum() == 1 else 'are'} flagged as out of domain, "
            f"{'most often ' if len(layers) > 1 else ''}at {layers.index[0]}."
        )
        yield _against_chance(result, count)


def _against_chance(result: "DomainResult", count: int) -> str:
    rate = conformal.real_rate(result.settings["held_out"], result.settings["false_alarm_rate"])[0]
    beyond = result.excess_p_value <= result.settings["alpha"]
    verdict = "That is more than chance explains" if beyond else "Chance could explain that many"
    if not beyond and result.flagged_units == result.units:
        return "They are too few independent inputs to judge a batch by: copies, and a group's examples, count once."
    units = f"Counting copies and groups once, it is {result.flagged_units:,} of {result.units:,}. " * (
        result.units < count
    )
    usual = f"about {rate * result.units:,.0f}" if rate * result.units >= 1 else "one at most"
    return f"{units}{verdict}: {usual} would be usual (p = {result.excess_p_value:.2g})."


def of_drift(result: "DomainResult") -> Iterator[str]:
    if result.drifted is None:
        if len(result.to_frame()) > 1:
            yield "There are too few independent examples to tell whether the batch has drifted."
        return
    if not result.drifted:
        yield (
            f"There is no clear sign that the batch as a whole has drifted (p = {result.drift_p_value:.2g}; "
            f"{result.settings['alpha']:g} or less would count)."
        )
        return
    where = f", at {', '.join(result.drift_layers)}" if result.drift_layers else ""
    yield f"The batch as a whole has drifted from the held-out examples{where} (p = {result.drift_p_value:.2g})."
    if result.settings["held_out_from"] == "examples" and result.settings["layers"][0] not in result.drift_layers:
        yield "Overfitting alone can cause that, if the network was trained on the examples that were held out."
    for row in result.directions.to_dict("records"):
        if row["moved"]:
            share = f"{'' if row['share'] >= _MUCH_OF_THE_MOVE else 'only '}{row['share']:.0%}"
            yield (
                f"It has moved {'towards' if row['shift'] > 0 else 'away from'} '{row['concept']}' by "
                f"{abs(row['shift']):.2g} times the concept's own size, which is {share} of its move at {row['layer']}."
            )
        else:
            yield f"There is no clear move along '{row['concept']}'."
    if result.directions["moved"].any():
        yield "A move along a concept is a likeness, not a cause: other changes may look the same at that layer."
