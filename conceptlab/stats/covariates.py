"""What is adjusted for becomes the columns of a regression."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from conceptlab.errors import ConceptLabError

MOST_LEVELS = 200
_GROUPS_PER_TERM = 20
_MOST_TERMS = 8


def terms(covariates: pd.DataFrame, groups: int) -> np.ndarray:
    """A term for each category, and a curve for a number, as supple as this many groups allow."""
    allowed = int(np.clip(groups // _GROUPS_PER_TERM, 1, _MOST_TERMS))
    blocks = [np.empty((len(covariates), 0))]
    for name, column in covariates.items():
        code, levels = pd.factorize(column)
        if column.dtype.kind == "f" and len(levels) > allowed + 1:
            blocks.append(_curve(column.to_numpy(), allowed))
        elif len(levels) <= MOST_LEVELS:
            blocks.append(np.eye(len(levels))[code])
        else:
            raise ConceptLabError(
                f"{name!r} has {len(levels):,} different values, and adjust_for takes up to {MOST_LEVELS}. "
                "Merge the rare ones. If it names patients, give it as groups."
            )
    return np.hstack(blocks)


def _curve(values: np.ndarray, count: int) -> np.ndarray:
    """A straight line would leave a curved dependence behind, to be blamed on the concept."""
    degree = min(count, 2)
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count - degree + 2)))
    return BSpline.design_matrix(values, np.pad(knots, degree, "edge"), degree).toarray()
