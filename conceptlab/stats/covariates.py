"""What is adjusted for becomes the columns of a regression."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from conceptlab.errors import ConceptLabError

MOST_LEVELS = 200
_FEW_LEVELS = 6
_UNITS_PER_LEVEL = 3
_UNITS_PER_TERM = 10
_MOST_TERMS = 12
_COMMON = 0.05  # the share of the examples above which a value, such as 0, gets a term of its own


def terms(covariates: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """A term for each of a column's values where there are examples enough, and a curve through them otherwise."""
    blocks = [np.empty((len(covariates), 0))]
    for name, column in covariates.items():
        code, levels = pd.factorize(column)
        if is_curved(column, groups):
            blocks.append(_curve(column.to_numpy(), _units(code, groups)))
        elif len(levels) <= MOST_LEVELS:
            blocks.append(np.eye(len(levels))[code])
        else:
            raise ConceptLabError(
                f"{name!r} has {len(levels):,} different values, and adjust_for takes up to {MOST_LEVELS}. "
                "Merge the rare ones. If it names patients, give it as groups."
            )
    return np.hstack(blocks)


def is_curved(column: pd.Series, groups: np.ndarray) -> bool:
    """Numbers may be grades or the codes of sites, which no curve follows, so a curve is the last resort."""
    code, levels = pd.factorize(column)
    room = np.clip(_units(code, groups) // _UNITS_PER_LEVEL, _FEW_LEVELS, MOST_LEVELS)
    return column.dtype.kind == "f" and len(levels) > room


def _units(code: np.ndarray, groups: np.ndarray) -> int:
    """Ten pictures of a patient show his age only once."""
    return len(pd.unique(code.astype(np.int64) * (groups.max() + 1) + groups))


def _curve(values: np.ndarray, units: int) -> np.ndarray:
    """A straight line would leave a curved dependence behind, to be blamed on the concept.

    The spline is of the ranks, so that it bends where the examples are, however skewed the values.
    """
    _, code, counts = np.unique(values, return_inverse=True, return_counts=True)
    common = counts > max(_COMMON * len(values), 4)
    spread = np.where(common, 1, counts)
    ranks = (spread.cumsum() - spread / 2)[code]
    knots = np.linspace(ranks.min(), ranks.max(), np.clip(units // _UNITS_PER_TERM, 2, _MOST_TERMS))
    spline = BSpline.design_matrix(ranks, np.pad(knots, 2, "edge"), 2).toarray()
    return np.c_[values, (values - values.mean()) ** 2, spline, code[:, None] == np.flatnonzero(common)]
