"""A group of examples, such as a patient's, is one unit."""

import numpy as np
import pandas as pd
from scipy import sparse


def codes(groups: np.ndarray) -> np.ndarray:
    """Groups numbered from 0 in order of first appearance, which no other set can change."""
    return pd.factorize(groups)[0]


def firsts(groups: np.ndarray) -> np.ndarray:
    """Where each group's first example is, in order."""
    return np.unique(codes(groups), return_index=True)[1]


def shuffled(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random place for each example's group. Large groups are no likelier to come first."""
    code = codes(groups)
    return rng.permutation(code.max(initial=-1) + 1)[code]


def one_of_each(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Where each group's first example is, with the groups in a random order."""
    return np.unique(shuffled(groups, rng), return_index=True)[1]


def weights(groups: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 and give each group the same share."""
    code = codes(groups)
    sizes = np.bincount(code)
    return 1 / (sizes[code] * len(sizes))


def summing(code: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
    """The matrix that sums each group's examples, weighted."""
    return sparse.csr_array((weight, (code, np.arange(len(code)))))


def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    code = codes(groups)
    return np.bincount(code, values) / np.bincount(code)


def folds(in_concept: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each example. Groups stay whole, and each side's are dealt round evenly."""
    code = codes(groups)
    sides = np.sign(np.bincount(code, in_concept)) - np.sign(np.bincount(code, ~in_concept))
    order = np.lexsort((rng.random(len(sides)), sides))
    return (np.argsort(order) % count)[code]
