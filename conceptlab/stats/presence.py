"""How much of a concept the inputs show, from inner products of activations."""

import math
from dataclasses import dataclass

import numpy as np

from conceptlab.stats import groups as grouping


@dataclass(frozen=True)
class Presence:
    value: float = math.nan  # 0 like the others, 1 like the concept; NaN if the layer cannot tell those apart
    shown: bool = False  # above 0 by more than sampling explains, along a direction that parts the two sides


def presence(gram: np.ndarray, sizes: tuple[int, int, int], groups: np.ndarray) -> Presence:
    """(inputs - others) . (concept - others) / |concept - others|^2, each set standing for its mean.

    `gram` and `groups` cover the concept's examples, the others and the inputs, in that order.
    Products within a group are left out. That cross-fits both anchors: a mean multiplied by itself
    would keep its own noise, and the ratio would come out low.
    """
    member = np.repeat(np.arange(3), sizes)
    sets = np.zeros((len(member), 3))
    for index in range(3):
        sets[member == index, index] = grouping.weights(groups[member == index])
    free = groups[:, None] != groups
    sums, shares = (gram * free) @ sets, free @ sets
    if not (shares[:, :2] > 0).all():
        return Presence()
    products = (sets.T @ sums) / np.maximum(sets.T @ shares, 1e-12)
    # Each example's mean product with each set, about its own set's: its pull on `products`.
    pulls = (sums - shares * products[member]) * sets.sum(axis=1, keepdims=True)

    def product(left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
        pull = left[member] * (pulls @ right) + right[member] * (pulls @ left)
        return left @ products @ right, math.sqrt((np.bincount(grouping.codes(groups), pull) ** 2).sum())

    direction = np.array([1, -1, 0])
    reach, reach_error = product(np.array([0, -1, 1]), direction)
    length, length_error = product(direction, direction)
    # Where ordinary examples spread far wider than the concept moves them, the inputs' place along the
    # direction tells of their content, not of the concept.
    spread = ((sums[member == 1, :2] / shares[member == 1, :2]) @ direction[:2]).std()
    if length <= max(length_error, spread / 2):
        return Presence()
    return Presence(float(reach / length), bool(reach > 2 * reach_error and length > spread))
