"""Has a batch moved away from held-out examples? Both are dealt out again at random, to see what chance gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, stats
from sklearn.utils.extmath import randomized_svd

from conceptlab.stats.draws import subsets
from conceptlab.stats.shrinkage import shrunk

_COMPONENTS = 32
_CLIP = 4  # standard deviations; or one wild example would hide a move of all the others
_DRAWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Moves:
    """P-values, each adjusted for the others of its kind."""

    layers: np.ndarray
    scores: float  # that the batch is less familiar as a whole; adjusted together with `layers`
    directions: np.ndarray
    smallest_possible: float


@dataclass(frozen=True)
class Along:
    shift: float  # of the batch's mean, in steps
    share: float  # of its whole move, squared
    places: np.ndarray  # of the examples, found without knowing which are new


def along(features: np.ndarray, batch: int, step: np.ndarray) -> Along:
    """The move of the first `batch` rows along a `step`, by generalised least squares.

    Sizes count against the examples' own spread. A plain projection would mostly see whatever varies most.
    """
    rows = features - features.mean(axis=0, dtype=float)
    total, move = rows.T @ rows / len(rows), rows[:batch].mean(axis=0) - rows[batch:].mean(axis=0)
    within = total - batch * (len(rows) - batch) / len(rows) ** 2 * np.outer(move, move)
    least = 1e-9 * np.trace(total) + 1e-30
    blind = linalg.solve(shrunk(total, len(rows), least), step, assume_a="pos")
    both = np.c_[step, move]
    products = both.T @ linalg.solve(shrunk(within, len(rows), least), both, assume_a="pos")
    shift, back = products[0, 1] / (products.diagonal() + 1e-300)
    return Along(float(shift), float(shift * back), rows @ blind)


def moves(
    layers: Sequence[np.ndarray],
    scores: np.ndarray,
    directions: np.ndarray,
    batch: int,
    draws: int,
    rng: np.random.Generator,
) -> Moves:
    """The rows of each argument are independent examples, of which the first `batch` are the new ones.

    Nothing here is fitted with knowledge of which are new, so the test is exact.
    """
    count = len(scores)
    views = [view for features in layers for view in _views(features)]
    ranks = _standardised(stats.rankdata(scores)[:, None])
    aimed_at = _standardised(stats.rankdata(directions, axis=0))

    def statistics(members: np.ndarray) -> np.ndarray:
        starts = np.arange(len(members) + 1) * batch
        chosen = sparse.csr_array((np.ones(members.size, np.float32), members.ravel(), starts), (len(members), count))
        chosen = chosen.toarray() if 20 * batch > count else chosen
        # A broad move shows in the sum over the main components, and a narrow one in one feature or its spread.
        sizes = [np.linalg.norm(chosen @ view, np.inf if at % 3 else 2, axis=1) for at, view in enumerate(views)]
        return np.column_stack([*sizes, chosen @ ranks, np.abs(chosen @ aimed_at)])

    members = [np.arange(batch)[None]]
    members += [subsets(count, batch, _DRAWS_AT_ONCE, rng) for _ in range(math.ceil(draws / _DRAWS_AT_ONCE))]
    found = np.concatenate([statistics(some) for some in members])
    found = (found - found.mean(axis=0)) / np.maximum(found.std(axis=0), 0.01)
    general, aimed = (_against_the_largest(part) for part in np.split(found, [len(views) + 1], axis=1))
    by_layer = general[:-1].reshape(-1, 3).min(axis=1)
    return Moves(by_layer, float(general[-1]), aimed, max(1 / len(found), 1 / math.comb(count, batch)))


def _standardised(values: np.ndarray) -> np.ndarray:
    """A column that varies only by rounding counts as constant."""
    values = values.astype(float)
    floor = 1e-3 * np.abs(values).mean(axis=0) + 1e-30
    clipped = np.clip((values - values.mean(axis=0)) / np.maximum(values.std(axis=0), floor), -_CLIP, _CLIP)
    return np.where(values.std(axis=0) > floor / 100, clipped - clipped.mean(axis=0), 0).astype(np.float32)


def _views(features: np.ndarray) -> tuple[np.ndarray, ...]:
    # Tamed before they are standardised, or a wild example would set the scale for all.
    low, high = np.quantile(features, [0.02, 0.98], axis=0)
    single = _standardised(np.clip(features, low, high))
    components, sizes, _ = randomized_svd(single, max(1, min(_COMPONENTS, len(single) // 4)), n_iter=2, random_state=0)
    return _standardised(components * (sizes > 1e-3 * sizes[0])), single, _standardised(np.abs(single))


def _against_the_largest(found: np.ndarray) -> np.ndarray:
    """The first row's p-values, adjusted by the largest statistic of each draw (Westfall and Young)."""
    return (found.max(axis=1, initial=-np.inf)[:, None] >= found[0] - 1e-3).mean(axis=0)
