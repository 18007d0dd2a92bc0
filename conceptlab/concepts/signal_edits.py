"""The built-in edits of signals. Each takes a batch of the background, and returns a function of one example."""

from collections.abc import Callable

import numpy as np

from conceptlab.data import batches
from conceptlab.data.sources import LONGEST_ROW
from conceptlab.errors import ConceptLabError

Change = Callable[[np.ndarray], np.ndarray]
Wave = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # time first, in typical standard deviations

_FEWEST_SAMPLES = 16
_USUAL_COLUMNS = 64  # in a table this narrow, neighbouring columns often go together too


def hum(batch: np.ndarray, *, rate: float, frequency: float, strength: float, time_axis: int | None) -> Change:
    axis = _time_axis(batch, time_axis)
    if frequency >= rate / 2:
        alias = abs(frequency - rate * round(frequency / rate))
        fix = f" If the recorder has no filter, it appears at {alias:g} Hz: pass frequency={alias:g}."
        raise ConceptLabError(
            f"At rate={rate:g} a signal holds only frequencies under {rate / 2:g} Hz, and the hum is at {frequency:g}."
            + (fix if 0 < alias < rate / 2 else "")
        )
    if (samples := batch.shape[axis + 1]) * frequency < rate:
        raise ConceptLabError(f"At rate={rate:g}, their {samples} samples are less than one cycle of {frequency:g} Hz.")

    def wave(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # In step with any hum that is there already, which it would otherwise cancel as often as not.
        turns = np.exp(2j * np.pi * frequency * np.arange(len(signal)) / rate)
        present = turns.conj() @ (signal - signal.mean(axis=0))
        return strength * np.multiply.outer(turns, np.exp(1j * np.angle(present))).real

    return _adding(wave, batch, axis)


def drift(batch: np.ndarray, *, strength: float, time_axis: int | None) -> Change:
    def wave(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        slow = np.sin(2 * np.pi * (np.linspace(0, rng.uniform(0.5, 1.5), len(signal)) + rng.random()))
        slow -= slow.mean()  # a shifted mean would be another concept
        return strength * slow / np.abs(slow).max()

    return _adding(wave, batch, _time_axis(batch, time_axis))


def spikes(batch: np.ndarray, *, strength: float, count: int, time_axis: int | None) -> Change:
    axis = _time_axis(batch, time_axis)
    if count > (samples := batch.shape[axis + 1]) // 4:
        raise ConceptLabError(f"count={count} in {samples} samples is noise, not spikes. Use at most {samples // 4}.")

    def wave(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        jumps = np.zeros(len(signal))
        jumps[rng.choice(len(signal), count, replace=False)] = rng.choice([-strength, strength], count)
        return jumps

    return _adding(wave, batch, axis)


def _adding(wave: Wave, batch: np.ndarray, axis: int) -> Change:
    """Every channel gets the wave at its own scale, which is the same for loud examples and quiet ones."""
    spread = np.median(batch.std(axis + 1, dtype=float), axis=0)
    if not spread.any():
        raise ConceptLabError("Most of them are constant, so they give it no scale.")

    def edit(example: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(int(batches.digest(example), 16))
        added = wave(np.moveaxis(example, axis, 0), rng)
        return example + np.moveaxis(np.multiply.outer(added, spread) if added.ndim == 1 else added * spread, 0, axis)

    return edit


def _time_axis(batch: np.ndarray, stated: int | None) -> int:
    if batches.is_text(batch):
        raise ConceptLabError("They are texts, and it edits signals.")
    shape, axis = batch.shape[1:], stated or 0
    if not axis < len(shape) <= 2 or shape[axis] < _FEWEST_SAMPLES:
        raise ConceptLabError(
            f"It edits signals with one or more channels, and at least {_FEWEST_SAMPLES} samples on axis {axis}. "
            f"These have shape {shape}."
            + (" If time is their second axis, pass time_axis=1." if len(shape) == 2 else "")
        )
    if not np.isfinite(batch).all():
        raise ConceptLabError("They hold NaN or infinite values. Fill those in.")
    if stated is None and (doubt := _doubt(batch)):
        raise ConceptLabError(f"With shape {shape}, {doubt}. If they are signals, say where time runs with time_axis=.")
    return axis


def _doubt(batch: np.ndarray) -> str | None:
    """Why these may not be signals with time on their first axis."""
    samples, channels = (*batch.shape[1:], 1)[:2]
    if channels >= samples:
        return "they may be pictures, or have their channels first"
    if batch.dtype.kind in "biu" and batch.dtype.itemsize != 2:  # 16-bit integers are samples
        return "and whole numbers for values, they may be tokens"
    if batch.ndim == 2 and (samples <= _USUAL_COLUMNS or (samples <= LONGEST_ROW and _smoothness(batch) < 0.5)):
        return "they look like table rows"
    return None


def _smoothness(rows: np.ndarray) -> float:
    """How far neighbouring columns go together: near 1 in most signals, and near 0 in most tables."""
    centred = rows - rows.mean(0, dtype=float)
    standard = centred / np.maximum(centred.std(0), np.finfo(float).tiny)
    return float(np.median((standard[:, 1:] * standard[:, :-1]).mean(0)))
