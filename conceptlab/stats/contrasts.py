"""A concept as weights on its examples: the weighted sum of any value is the concept's effect on it."""

import math

import numpy as np
from scipy import linalg

from conceptlab.stats import groups as grouping

# With less of its variance left than this, a slope would be fitted to the errors of the adjustment itself.
_LEAST_OF_ITS_OWN = 0.02


class Contrast:
    """Each group is one unit. `sides` names the sets whose sampling is reported apart."""

    weights: np.ndarray
    has_spread: bool  # are there enough groups for an interval?
    freedoms: dict[str, float]

    def __init__(self, groups: np.ndarray, sides: dict[str, np.ndarray]) -> None:
        self.code, self._sides = grouping.codes(groups), sides
        self._by_group = grouping.summing(self.code, np.ones(len(groups)))
        self._counts = {name: len(np.unique(self.code[side])) for name, side in sides.items()}

    def pulls(self, table: np.ndarray) -> np.ndarray:
        """How far each example (a column) pulls each row's contrast."""
        raise NotImplementedError

    def variance(self, pulls: np.ndarray) -> float:
        """Summed over the rows."""
        return float(((self._by_group @ pulls.T) ** 2).sum())

    def variances(self, pulls: np.ndarray) -> dict[str, float]:
        return {name: self.variance(pulls * side) for name, side in self._sides.items()}


class Difference(Contrast):
    """The concept's mean minus the others'."""

    def __init__(self, in_concept: np.ndarray, groups: np.ndarray) -> None:
        super().__init__(groups, {"concept": in_concept, "others": ~in_concept})
        self.in_concept = in_concept
        self.weights = np.empty(len(groups))
        self.weights[in_concept] = grouping.weights(self.code[in_concept])
        self.weights[~in_concept] = -grouping.weights(self.code[~in_concept])
        self.has_spread = min(self._counts.values()) > 1
        # Groups on both sides do not give their degrees of freedom twice.
        share = min(int(self.code.max()) / max(sum(self._counts.values()) - 2, 1), 1)
        self.freedoms = {name: float((count - 1) * share) for name, count in self._counts.items()}

    def pulls(self, table: np.ndarray) -> np.ndarray:
        pulls = np.empty_like(table)
        for name, side in self._sides.items():
            deviations = table[:, side] - (table[:, side] @ np.abs(self.weights[side]))[:, None]
            pulls[:, side] = deviations * self.weights[side] * math.sqrt(self._counts[name] / (self._counts[name] - 1))
        return pulls


class Slope(Contrast):
    """The regression slope on `amounts`, with the columns of `covariates` held equal.

    It runs from no to yes if the amounts are booleans, and over one standard deviation if they are numbers.
    """

    def __init__(self, amounts: np.ndarray, covariates: np.ndarray, groups: np.ndarray) -> None:
        yes_or_no = amounts.dtype == bool
        everyone = {"concept": np.ones(len(groups), bool)}
        super().__init__(groups, {"concept": amounts, "others": ~amounts} if yes_or_no else everyone)
        self.amounts, self.shares = amounts, grouping.weights(groups)
        self._root = np.sqrt(self.shares)
        self._held = linalg.orth(self._root[:, None] * np.c_[np.ones(len(groups)), _standardised(covariates)], 1e-9)

        centred = amounts - self.shares @ amounts
        self.scaled = centred if yes_or_no else centred / (math.sqrt(self.shares @ centred**2) or 1)
        self.own = self.residuals(self.scaled)  # the part of the amounts that the covariates do not explain
        spread = self.shares @ self.own**2
        self.separable = bool(spread > _LEAST_OF_ITS_OWN * (self.shares @ self.scaled**2))
        self.weights = self.shares * self.own / spread if self.separable else np.zeros(len(groups))
        self.has_spread = False
        if not self.separable:
            return

        # A fit is drawn towards the groups that weigh most in it, so their residuals are too small. They are scaled
        # back up, and the degrees of freedom count the groups that really carry the slope (Bell and McCaffrey 2002).
        direction = self._root * self.own / math.sqrt(spread)
        weight = self._by_group @ direction**2
        fitted = ((self._by_group @ (direction[:, None] * self._held)) ** 2).sum(axis=1) + weight**2
        left = np.clip(1 - fitted / np.maximum(weight, 1e-300), 1e-3, 1)
        self._gain = self.weights / np.sqrt(left)[self.code]
        freedom = float(weight @ left / (weight @ weight))
        self.has_spread = freedom >= 1 and min(self._counts.values()) > 1
        # The sides share one fit, so the count is split between them and not given to each.
        self.freedoms = {name: freedom * float(direction[side] @ direction[side]) for name, side in self._sides.items()}

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        """What the covariates leave unexplained of each row."""
        return rows - (rows @ (self._root[:, None] * self._held)) @ (self._held.T / self._root)

    def pulls(self, table: np.ndarray) -> np.ndarray:
        return (self.residuals(table) - np.outer(table @ self.weights, self.own)) * self._gain


def _standardised(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    varies = spread > 1e-12 * np.abs(columns).max(axis=0, initial=0)
    return (columns - columns.mean(axis=0))[:, varies] / spread[varies]
