"""What a monitor knows of a table's columns by name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from conceptlab.data.batches import Table, as_matrix, is_text
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sheets.columns import has_column
from conceptlab.errors import ConceptLabError
from conceptlab.model import summaries
from conceptlab.model.feed import Feed
from conceptlab.monitor.detectors import View
from conceptlab.monitor.fitted import Fitted

_FAR = 3  # standard deviations


def column_names(feed: Feed, examples: ExampleSet) -> list[str]:
    """Of a table whose columns reach the model by their order."""
    row = examples[:1].batch()
    by_order = isinstance(row, Table) and not callable(feed.preprocess)
    return list(row) if by_order and all(isinstance(name, str) for name in row) else []


def check_columns(given: Sequence[str], fitted_on: Sequence[str]) -> None:
    if not all(has_column(pd.DataFrame(columns=[one]), name) for one, name in zip(given, fitted_on, strict=False)):
        raise ConceptLabError(f"The monitor was fitted on the columns {fitted_on}, and the inputs have {given}.")


def at_fault(fitted: Fitted, feed: Feed, examples: ExampleSet, flagged: np.ndarray) -> np.ndarray | None:
    """For each flagged row of a table, the column that is blank or far from its mean, if one is."""
    if not column_names(feed, examples):
        return None
    table = examples[flagged].batch()
    raw = next((one for one in fitted.domain.detectors if one.view == View(summaries.INPUT, "columns")), None)
    if raw is None or raw.width != len(table) or any(map(is_text, table.values())):
        return None
    sizes = np.nan_to_num(np.abs(as_matrix(table) - raw.arrays["centre"]) / raw.arrays["scale"], nan=np.inf)
    found = np.full(len(flagged), "", object)
    found[flagged] = np.where(sizes.max(axis=1) > _FAR, np.array(list(table))[sizes.argmax(axis=1)], "")
    return found
