"""Random draws, many at a time."""

import zlib

import numpy as np

from conceptlab.errors import check_whole_number


def as_seed(rng: int | np.random.Generator) -> int:
    """A number that a result can record, so that the question can be asked again."""
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**31))
    check_whole_number("rng", rng, 0)
    return int(rng)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, so that one step's draws never shift another's."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def subsets(population: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` rows, each `size` different numbers below `population`, with every subset equally likely."""
    if 4 * size > population:
        return np.argpartition(rng.random((count, population)), size - 1, axis=1)[:, :size]
    # Drawing repeats again costs nothing per unused member, however large the population.
    chosen = rng.integers(population, size=(count, size), dtype=np.int32)
    pending = np.arange(count)
    while len(pending):
        rows = np.sort(chosen[pending], axis=1)
        repeats = rows[:, 1:] == rows[:, :-1]
        rows[:, 1:][repeats] = rng.integers(population, size=repeats.sum())
        chosen[pending] = rows
        pending = pending[repeats.any(axis=1)]
    return chosen
