"""Thumbnails of the flagged inputs, each beside its nearest training examples."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError
from conceptlab.model.feed import Feed
from conceptlab.monitor.fitted import Fitted
from conceptlab.report.exhibits import Painter, Strip

_SHOWN = 8


def flagged(
    fitted: Fitted,
    feed: Feed,
    examples: ExampleSet,
    frame: pd.DataFrame,
    nearest: np.ndarray,
    references: ExampleSet | None,
) -> tuple[Strip, ...]:
    """A saved monitor holds no examples, so it can show only those whose files are still there."""
    strips = []
    for row in frame["score"][frame["out_of_domain"] & np.isfinite(frame["score"])].nlargest(_SHOWN).index:
        sets = [examples[[row]], *([references[nearest[row]]] if references else [])]
        if fitted.files:
            with suppress(ConceptLabError):
                sets.append(feed.read([Path(fitted.files[one]) for one in nearest[row]], "the nearest examples"))
        seen = [feed.as_seen(some) for some in sets]
        painter, exhibits = Painter(*seen), []
        for some, batch, lead in zip(sets, seen, ("flagged", "nearest"), strict=False):
            for at in range(len(some)):
                exhibit = painter.paint(batches.take(batch, at))
                # Only a file's own name: its folders may tell more than a report should.
                words: Any = {"caption": f"{lead}: {Path(some.name(at)).stem}"} if exhibit.picture else {}
                exhibits.append(replace(exhibit, **words or {"text": f"{lead}: {exhibit.text}"}))
        title = f"Example {row}, flagged at {frame['layer'][row]} with a score of {frame['score'][row]:.1f}"
        strips.append(Strip("flagged", str(row), title, tuple(exhibits)))
    return tuple(strips)
