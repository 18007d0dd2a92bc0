"""Has a batch moved as a whole, and along which concepts?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.errors import ConceptLabError
from conceptlab.model import names, summaries
from conceptlab.model.network import Network
from conceptlab.model.probe import Probe
from conceptlab.monitor.fitted import Fitted
from conceptlab.stats import drift
from conceptlab.stats.draws import generator
from conceptlab.stats.summaries import channels_last, pooled

COLUMNS = ["concept", "layer", "shift", "share", "p_adjusted", "moved"]


def direction(cav: Any, probe: Probe, sites: summaries.Sites, network: Network) -> tuple[str, np.ndarray]:
    """The monitor's name for the CAV's layer, and its step, pooled as that layer is."""
    if not hasattr(cav, "anchors"):
        raise ConceptLabError(f"cavs takes a list of what fit_cav returns, not a {type(cav).__name__}.")
    cav.check_model(probe)
    path, call = names.find(cav.layer, network.layers)
    watched = {name: site for name, site in sites.items() if site}
    name = next((name for name, site in watched.items() if (site.path, site.call) == (path, call or 0)), None)
    if name is None:
        raise ConceptLabError(
            f"The CAV {cav.concept!r} is at {cav.layer!r}, and the monitor watches {list(watched)}. "
            "Fit it at one of those."
        )
    return name, pooled(np, channels_last(np, cav.step[None], network.channels_first))[0]


def test(
    fitted: Fitted,
    batch: summaries.Summaries,
    cavs: Sequence[Any],
    directions: Sequence[tuple[str, np.ndarray]],
    draws: int,
    tests: int,
    alpha: float,
    seed: int,
) -> dict[str, Any]:
    """The fields of a `DomainResult` that tell of drift. `alpha` is shared between so many `tests`."""
    count = len(next(iter(batch.values())))
    both = {name: np.concatenate([batch[name], fitted.sample[name]]) for name in fitted.places}
    scores = fitted.domain.scores(np, both)[0]
    steps = [drift.along(both[name], count, step) for name, step in directions]
    along = np.array([one.places for one in steps]).reshape(-1, len(scores)).T
    moves = drift.moves(list(both.values()), scores.round(2), along, count, draws, generator(seed, "drift"))
    if tests * moves.smallest_possible > alpha:
        return {}
    rows = [
        (cav.concept, name, step.shift, step.share, p_value, p_value <= alpha)
        for cav, (name, _), step, p_value in zip(
            cavs, directions, steps, np.minimum(tests * moves.directions, 1), strict=True
        )
    ]
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values("share", ascending=False, ignore_index=True)
    moved = [name for name, p_value in zip(both, moves.layers, strict=True) if tests * p_value <= alpha]
    smallest = min(*moves.layers, moves.scores, *moves.directions)
    return {"drift_p_value": float(min(tests * smallest, 1)), "drift_layers": tuple(moved), "directions": table}
