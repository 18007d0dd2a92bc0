"""Detectors at several depths, fused into one score, and the threshold on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conceptlab.errors import ConceptLabError
from conceptlab.monitor import detectors
from conceptlab.monitor.detectors import Detector, View
from conceptlab.monitor.moments import Moments
from conceptlab.stats import conformal

METHODS = ("fused", "mahalanobis", "neighbours", "hull")
MOST_REFERENCES = 5000
_MOST_EARLY_REFERENCES = 1000  # at layers before the last, where examples differ in fewer ways
_LAST_LAYERS_SHARE = 0.7  # of the false alarms; it alone knows one kind of object from another
_TAIL, _IN_THE_TAIL = 0.3, 30  # the largest share, and the most scores, that a detector's tail is judged by
_LEAST_SCALE = 0.4  # over the root of the dimensions: somewhat less than normal data gives
_TIE = 0.003  # rounding differs between batches, and must not lift an example above its equals

Summaries = Mapping[str, Any]
Plan = list[tuple[View, str, float]]  # each detector's view, kind, and share of the false alarms


def plan(method: str, layers: Sequence[str], raw: Mapping[str, str]) -> Plan:
    """`layers` are in order of depth. `raw` gives the form of those that are the model's own inputs."""
    found: list[tuple[View, str]] = []
    for layer in layers:
        plain, direction = (View(layer, raw.get(layer, form)) for form in ("plain", "direction"))
        if method == "hull":
            own = [(plain, "hull"), (plain, "residual")]
        elif method != "fused":
            own = [(direction, method)]
        else:
            # A direction is blind to size, so the first and the last layer are also taken as they are.
            first = layer in raw or layer == next((one for one in layers if one not in raw), None)
            own = [(plain, "mahalanobis")] if first or layer == layers[-1] else []
            if not first or layer == layers[-1] or raw.get(layer) == "columns":
                own += [(direction, "mahalanobis"), (direction, "neighbours")]
        found += dict.fromkeys(own)
    last = sum(view.layer == layers[-1] for view, _ in found)
    shares = {True: _LAST_LAYERS_SHARE / last, False: (1 - _LAST_LAYERS_SHARE) / max(len(found) - last, 1)}
    return [(view, kind, shares[view.layer == layers[-1]]) for view, kind in found]


@dataclass(frozen=True)
class Domain:
    detectors: tuple[Detector, ...]
    # "starts" and "scales" put the detectors on one scale. "held_out" and "threshold" judge their sum.
    arrays: Mapping[str, Any]

    def scores(self, xp: Any, summaries: Summaries) -> tuple[Any, Any]:
        """The fused score, infinite for anything that is not finite, and the detectors' own."""
        parts = xp.stack([detector.score(xp, summaries) for detector in self.detectors], axis=1)
        parts = (parts - self.arrays["starts"]) / self.arrays["scales"]
        # Looked at again, because a maximum or a sort may drop a NaN.
        total = sum(xp.sum(values * values, axis=1) for values in summaries.values()) + xp.sum(parts, axis=1)
        top = xp.max(parts, axis=1)
        fused = top + xp.log(xp.sum(xp.exp(parts - top[:, None]), axis=1))
        return xp.where(xp.abs(total) < math.inf, fused, math.inf), parts

    def judge(self, xp: Any, scores: Any) -> tuple[Any, Any]:
        """The p-values, and which scores are out of domain."""
        p_values = conformal.p_values(xp, self.arrays["held_out"], scores)
        return xp.where(scores < math.inf, p_values, 0.0), scores > self.arrays["threshold"]

    def calibrated(self, scores: np.ndarray, rate: float) -> "Domain":
        if not np.isfinite(scores).all():
            raise ConceptLabError("Some held-out examples are too extreme to score. Look for wild values among them.")
        held_out = np.sort(scores + _TIE).astype(np.float32)
        threshold = held_out[[-conformal.places(len(scores), rate)]]
        return replace(self, arrays={**self.arrays, "held_out": held_out, "threshold": threshold})

    def flat(self) -> tuple[list[list[str]], dict[str, Any]]:
        """What each detector is, and every array under a name of its own."""
        owners: list[Any] = [*self.detectors, self]
        arrays = {f"{index}_{name}": one for index, owner in enumerate(owners) for name, one in owner.arrays.items()}
        return [[one.view.layer, one.view.form, one.kind] for one in self.detectors], arrays

    @classmethod
    def from_flat(cls, kinds: Sequence[Sequence[str]], arrays: Mapping[str, Any]) -> "Domain":
        def owned(index: int) -> dict[str, Any]:
            return {name.partition("_")[2]: one for name, one in arrays.items() if name.startswith(f"{index}_")}

        found = (Detector(View(layer, form), kind, owned(index)) for index, (layer, form, kind) in enumerate(kinds))
        return cls(tuple(found), owned(len(kinds)))


def fit(
    blocks: Iterable[Summaries], plan: Plan, labels: np.ndarray, aside: int, dimensions: int
) -> tuple[Domain, dict[str, np.ndarray]]:
    """A domain that still lacks its threshold, and the summaries of the first examples, which it keeps as references.

    `blocks` hold the training examples in a random order. The detectors are first fitted without the first `aside`,
    whose scores then show how large each detector's run on new examples.
    """
    views, moments, kept, done = list(dict.fromkeys(view for view, *_ in plan)), {}, [], 0
    for block in blocks:
        count, skipped = len(block[views[0].layer]), max(aside - done, 0)
        for view in views:
            rows = view.of(np, block)
            if view not in moments:
                moments[view] = Moments(rows, labels.max() + 1)
            moments[view].add(rows[skipped:], labels[done + skipped : done + count])
        if done < MOST_REFERENCES:
            kept.append({layer: values[: MOST_REFERENCES - done] for layer, values in block.items()})
        done += count
    references = {layer: np.concatenate([block[layer] for block in kept]) for layer in kept[0]}

    def fitted(rows: slice) -> tuple[Detector, ...]:
        found = []
        for view, kind, _ in plan:
            most = None if view.layer == views[-1].layer else _MOST_EARLY_REFERENCES
            found.append(detectors.fit(view, kind, moments[view], view.of(np, references)[rows][:most], dimensions))
        return tuple(found)

    new = {layer: values[:aside] for layer, values in references.items()}
    drafts = fitted(slice(aside, None))
    scores = np.stack([detector.score(np, new) for detector in drafts], axis=1)
    for view in views:
        moments[view].add(view.of(np, new), labels[:aside])
    # Were the tails exponential, each score would now be minus the log of its p-value over its share.
    tail = min(_TAIL, _IN_THE_TAIL / aside)
    starts, least = np.quantile(scores, 1 - tail, axis=0), _LEAST_SCALE / np.sqrt([one.width for one in drafts])
    scales = np.maximum(np.maximum(scores - starts, 0).mean(axis=0) / tail, least)
    starts -= scales * np.log([share / tail for *_, share in plan])
    arrays = {"starts": starts.astype(np.float32), "scales": scales.astype(np.float32)}
    return Domain(fitted(slice(None)), arrays), references
