"""How much of a concept the inputs show, from inner products of activations."""

import math
from dataclasses import dataclass

import numpy as np

from conceptlab.stats import groups as grouping


@dataclass(frozen=True)
class Presence:
    value: float = math.nan  # 0 like the others, 1 like the concept; NaN if the layer cannot tell those apart
    apart: bool = False  # from 0 by more than sampling explains, along a direction that parts the two sides


def presence(gram: np.ndarray, weights: np.ndarray, origin: np.ndarray, groups: np.ndarray) -> Presence:
    """(inputs - origin) . direction / |direction|^2, each set standing for its mean.

    `gram` and `groups` cover the examples that the direction is made of, and then the inputs. `weights` make the
    direction from those examples, and `origin` the point that counts as none of the concept.
    Products within a group are left out. That cross-fits both anchors: a mean multiplied by itself
    would keep its own noise, and the ratio would come out low.
    """
    count = len(weights)
    sets = np.zeros((len(groups), 4))  # the direction's two ends, the origin and the inputs
    sets[:count, :3] = np.c_[np.maximum(weights, 0), np.maximum(-weights, 0), origin]
    sets[count:, 3] = grouping.weights(groups[count:])
    if not (totals := sets.sum(axis=0)).all():
        return Presence()
    sets /= totals
    free = groups[:, None] != groups
    sums, shares = (gram * free) @ sets, free @ sets
    if not (shares[:, :3] > 0).all():
        return Presence()
    products = (sets.T @ sums) / np.maximum(sets.T @ shares, 1e-12)
    # Each example's mean product with each set, about that of a set that it is in: its pull on `products`.
    pulls = sets[:, :, None] * (sums[:, None] - shares[:, None] * products)

    def product(left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
        pull = pulls @ right @ left + pulls @ left @ right
        return left @ products @ right, math.sqrt((np.bincount(grouping.codes(groups), pull) ** 2).sum())

    direction = np.array([1, -1, 0, 0])
    reach, reach_error = product(np.array([0, 0, -1, 1]), direction)
    length, length_error = product(direction, direction)
    # Where ordinary examples spread far wider than the concept moves them, the inputs' place along the
    # direction tells of their content, not of the concept.
    places = (sums[:, :2] / shares[:, :2]) @ direction[:2]
    spread = math.sqrt(sets[:, 1] @ (places - sets[:, 1] @ places) ** 2)
    if length <= max(length_error, spread / 2):
        return Presence()
    value = reach / length / totals[:2].mean()
    return Presence(float(value), bool(abs(reach) > 2 * reach_error and length > spread))
