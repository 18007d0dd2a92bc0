"""The algebra behind discovery, against independent derivations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.stats import ttest_ind

from conceptlab.data import batches
from conceptlab.model.positions import centres, enlarged, grid_over
from conceptlab.stats.contrasts import Difference
from conceptlab.stats.factorisation import amounts, factorise, recurring, unit
from conceptlab.stats.importance import by_chance, completeness, importance

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 8), st.booleans())
def test_amounts_are_the_non_negative_least_squares(seed, count, signed):
    rng = np.random.default_rng(seed)
    directions, rows = (rng.standard_normal((size, 40), np.float32) for size in (count, 5))
    directions = unit(directions if signed else np.maximum(directions, 0))
    expected = [nnls(directions.T.astype(float), row)[0] for row in rows]
    np.testing.assert_allclose(amounts(rows, directions), expected, atol=0.03)


@pytest.mark.parametrize("signed", [False, True])
def test_planted_directions_are_found_and_counted(rng, signed):
    truth = rng.standard_normal((6, 50))
    truth = unit(truth if signed else np.maximum(truth, 0))
    rows = np.float32(
        np.eye(6)[rng.integers(6, size=2000)] * rng.uniform(1, 2, (2000, 1)) @ truth + 0.01 * rng.random((2000, 50))
    )
    assert (factorise(rows, 6) @ truth.T).max(axis=0).min() > 0.99
    assert recurring(rows[:1000], rows[1000:], 16) == 6
    assert recurring(rows[:1000], np.float32(rng.standard_normal((1000, 50))) * 0, 16) == 1


@given(seeds, st.sampled_from([-1, 1]))
def test_only_what_the_inputs_have_more_of_has_importance(seed, sign):
    rng, sides = np.random.default_rng(seed), Difference(np.arange(30) < 10, np.arange(30))
    little, much = sign * rng.random(30), sign * (1 + rng.random(30))
    none, some = (importance(np.r_[ours[:10], theirs[10:]], sides) for ours, theirs in ((little, much), (much, little)))
    assert none.low <= none.value == 0 <= none.high
    np.testing.assert_allclose(
        [some.low, some.high], ttest_ind(much[:10], little[10:], equal_var=False).confidence_interval()
    )


def test_chance_has_the_spread_of_the_real_sizes(rng):
    null = by_chance(rng.normal(9, 2, (400, 1)), np.arange(400), (1000, 500), 5000, rng)
    assert (null.shape, null.min()) == ((5000, 1), 0)
    assert np.quantile(null, 0.975) == pytest.approx(2 * 1.96 * np.sqrt(1 / 1000 + 1 / 500), rel=0.15)


def test_completeness_is_the_share_of_variance(rng):
    kept, lost, weights = rng.normal(0, 2, 20_000), rng.normal(5, 1, 20_000), np.full(20_000, 1 / 20_000)
    assert completeness(kept + lost, kept, weights) == pytest.approx(0.8, abs=0.01)
    assert completeness(kept, 0 * kept, weights) == pytest.approx(0)


@given(st.integers(3, 60), st.integers(0, 240))
def test_every_position_lies_inside_the_example_and_keeps_its_peak(count, more):
    middles = centres(length := count + more, count)
    assert (np.diff(middles) >= 1).all()
    assert -0.5 <= middles[0] <= middles[-1] <= length - 0.5
    assert (
        np.abs(enlarged(np.eye(count, dtype=np.float32), (length,))[1:-1].argmax(axis=1) - middles[1:-1]) <= 0.5
    ).all()


def test_grids():
    assert centres(224, 7).tolist() == [15.5 + 32 * step for step in range(7)]
    assert centres(20, 18).tolist() == list(range(1, 19))
    assert [grid_over((224, 224), one) for one in [(7, 7), (197,), (50,), (120,), (1, 1), ()]] == [
        (7, 7),
        (14, 14),
        (7, 7),
        (),
        (),
        (),
    ]


@given(
    st.lists(st.text(st.characters(exclude_characters="\0")), min_size=1, max_size=4),
    st.sampled_from([dict, tuple, batches.Table]),
)
def test_a_batch_is_stored_whole(texts, kind):
    parts = {"b": np.array(texts, object), "a": np.arange(len(texts))}
    batch = tuple(parts.values()) if kind is tuple else kind(parts)
    again = batches.from_stored(*batches.storable(batch))
    assert (type(again), batches.digests(again)) == (kind, batches.digests(batch))
