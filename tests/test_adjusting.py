"""Measured concepts, columns, row filters and `adjust_for`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import MARGIN, linear, rows
from scipy import stats
from test_stats import assert_rate

import conceptlab as cl
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import Arrays
from conceptlab.stats.contrasts import Difference, Slope
from conceptlab.stats.covariates import terms
from conceptlab.stats.effects import effect_on
from conceptlab.stats.permutation import shuffled, shuffled_amounts, shuffled_labels

FEATURES = [f"f{index}" for index in range(6)]


@pytest.fixture(scope="module")
def probe():
    return cl.Probe(linear())


@pytest.fixture
def ask(probe, rng):
    inputs = rows(rng, 30, f0=2)

    def ask(concepts, background, **options):
        result = cl.tcav(probe, inputs, target=0, concepts=concepts, background=background, layers="hidden", **options)
        return result, {row.concept: row for row in result.findings}

    return ask


@pytest.fixture
def people(rng):
    """The model uses f0, and not f2, which is correlated 0.7 with it."""
    frame = pd.DataFrame(rows(rng, 400), columns=FEATURES)
    frame["f2"] = 0.7 * frame["f0"] + 0.714 * frame["f2"]
    return frame.assign(used=50 + 10 * frame["f0"], unused=frame["f2"], patient=frame.index // 2)


def table(frame, **options):
    return cl.Examples.from_table(frame, features=FEATURES, **options)


def nothing(count):
    return np.empty((count, 0))


def test_a_slope_and_its_interval_are_those_of_least_squares_with_hc2_errors(rng):
    held, amounts = rng.standard_normal((40, 2)), rng.exponential(size=40)
    values = held @ [1, 2] + amounts * rng.standard_normal(40)
    design = np.c_[amounts / amounts.std(), np.ones(40), held]
    solve = np.linalg.pinv(design)
    residuals, leverage = values - design @ solve @ values, np.diag(design @ solve)
    found = effect_on(values, Slope(amounts, held, np.arange(40)))
    assert found.value == pytest.approx(solve[0] @ values)
    assert found.variances["concept"] == pytest.approx((solve[0] ** 2 * residuals**2 / (1 - leverage)).sum())


def test_with_nothing_held_equal_a_yes_or_no_slope_is_the_difference_of_means(rng):
    values, yes, groups = rng.standard_normal(60), np.arange(60) < 20, np.arange(60) // 2
    slope, difference = effect_on(values, Slope(yes, nothing(60), groups)), effect_on(values, Difference(yes, groups))
    assert (slope.value, slope.variances) == (pytest.approx(difference.value), pytest.approx(difference.variances))


def test_shuffled_amounts_match_the_exact_test(rng):
    amounts, values = rng.standard_normal((2, 7))
    values += amounts
    products = (np.array(list(itertools.permutations(amounts))) - amounts.mean()) * (values - values.mean())
    null = products.sum(axis=1) / np.sqrt((products**2).sum(axis=1))
    exact = 2 * min(np.mean(null >= null[0] - 1e-9), np.mean(null <= null[0] + 1e-9))
    found = shuffled(values[:, None], Slope(amounts, nothing(7), np.arange(7)), 99_999, rng)
    assert found.p_values[0] == pytest.approx(exact, abs=0.006)
    assert found.smallest_possible == pytest.approx(2 / 5040)


@pytest.mark.parametrize("shared", [1, 0.6], ids=["one value per patient", "one per example"])
@pytest.mark.parametrize("kind", ["measured", "measured and adjusted", "yes or no, adjusted"])
def test_false_alarms_stay_at_one_in_twenty_with_two_examples_per_patient(rng, kind, shared):
    groups, alarms = np.arange(120) // 2, []

    def draw(shared):
        return np.sqrt(shared) * rng.standard_normal(60)[groups] + np.sqrt(1 - shared) * rng.standard_normal(120)

    for _ in range(800):
        confounder = draw(shared)
        amounts = 0.7 * confounder + 0.714 * draw(shared)
        values = np.exp(draw(0.8)) + 3 * confounder * (kind != "measured")
        held = nothing(120) if kind == "measured" else terms(pd.DataFrame({"z": confounder}), groups)
        slope = Slope(amounts > 0.3 if kind.startswith("yes") else amounts, held, groups)
        alarms.append(shuffled(values[:, None], slope, 199, rng).p_values[0] <= 0.05)
    assert_rate(alarms, 0.05)


@pytest.mark.parametrize("yes_or_no", [False, True])
def test_with_thousands_of_groups_the_normal_curve_gives_what_draws_would(rng, yes_or_no):
    groups, amounts = np.arange(9000) // 2, rng.standard_normal(4500).repeat(2)
    values = (
        rng.standard_normal((9000, 3)) + rng.standard_normal((4500, 3))[groups] + np.outer(amounts, [0, 0.02, 0.04])
    )
    contrast = Difference(amounts > 0, groups) if yes_or_no else Slope(amounts, nothing(9000), groups)
    quick = shuffled(values, contrast, 1999, rng=None)  # no generator, so no draws
    arguments = (values, amounts > 0, groups) if yes_or_no else (values, contrast)
    drawn = (shuffled_labels if yes_or_no else shuffled_amounts)(*arguments, 3999, rng)
    np.testing.assert_allclose(quick.p_values, drawn.p_values, rtol=0.1, atol=0.015)
    np.testing.assert_allclose(quick.chance, drawn.chance, rtol=0.1)
    with pytest.raises(AttributeError):  # a rare finding is skewed however large the table, and needs its draws
        shuffled(values, Difference(groups < 10, groups), 1999, rng=None)


def test_a_curved_dependence_is_not_blamed_on_the_concept(rng):
    age = rng.standard_normal(400)
    amounts, values = age**2 + rng.standard_normal((2, 400))
    curved, straight = (
        Slope(amounts, held, np.arange(400)) for held in (terms(pd.DataFrame({"a": age}), np.arange(400)), age[:, None])
    )
    assert abs(effect_on(values, curved).value) < 0.25 < 0.8 < effect_on(values, straight).value


@given(st.integers(0, 10**6), st.floats(-1e4, 1e4), st.floats(0.001, 1000))
def test_a_slope_ignores_the_units_of_the_amounts_and_of_what_is_held_equal(seed, offset, scale):
    values, amounts, age = np.random.default_rng(seed).standard_normal((3, 90))

    def interval(amounts, age):
        found = effect_on(
            values, Slope(amounts, terms(pd.DataFrame({"age": age}), np.arange(90) // 2), np.arange(90) // 2)
        )
        return found.low, found.high

    assert interval(scale * amounts + offset, scale * age + offset) == pytest.approx(interval(amounts, age), abs=1e-5)


def test_a_measured_concepts_effect_is_slope_times_standard_deviation(ask, rng):
    examples = rows(rng, 200)
    age = 50 + 10 * examples[:, 0] + 5 * rng.standard_normal(200)
    concepts = [cl.Concept("age", examples, values=age), cl.Concept("luck", examples, values=rng.random(200))]
    result, found = ask(concepts, rows(rng, 100))
    assert found["age"].effect == pytest.approx(stats.linregress(age, examples @ MARGIN).slope * age.std(), rel=1e-4)
    assert (found["age"].verdict, found["age"].unit, found["age"].score) == ("raises", pytest.approx(age.std()), 1)
    assert found["luck"].verdict not in ("raises", "lowers")
    # The inputs' f0 is 2, and a standard deviation of age moves f0 by 0.89.
    assert found["age"].presence == pytest.approx(2 / 0.89, abs=0.6)
    assert result.sentences[0].startswith("The model relies on high 'age' for class 0")


def test_a_measured_cav_counts_in_standard_deviations(probe, rng):
    examples = rows(rng, 2000)
    cav = cl.fit_cav(probe, cl.Concept("age", examples, values=40 + 10 * examples[:, 3]), background=examples)
    np.testing.assert_allclose(cav.score(probe, np.float32([[0, 0, 0, 2, 0, 0], [0] * 6])), [2, 0], atol=0.1)


@pytest.mark.parametrize("how", ["columns", "names of concepts", "concepts"])
def test_an_unused_concept_is_cleared_by_adjusting_and_the_used_one_is_not(ask, people, how):
    examples = table(people, groups="patient")
    concepts = [examples.concept("used"), examples.concept("unused")]
    if how != "columns":
        examples = people[FEATURES].to_numpy()
        concepts = [cl.Concept(name, examples, values=people[name]) for name in ("used", "unused")]
    assert [row.verdict for row in ask(concepts, examples)[1].values()] == ["raises", "raises"]
    result, found = ask(concepts, examples, adjust_for=concepts if how == "concepts" else ["used", "unused"])
    assert [row.verdict for row in found.values()] == ["raises", "negligible"]
    assert "with used held equal" in result.sentences[1]


def test_adjusting_for_a_concept_that_is_only_a_set_of_examples(ask, rng):
    mostly_used = rows(rng, 200, f2=3)
    mostly_used[:140, 0] += 3
    concepts = {"unused": mostly_used, "used": rows(rng, 200, f0=3), "unrelated": rows(rng, 200, f1=3)}
    background = rows(rng, 400)
    assert ask(concepts, background)[1]["unused"].verdict == "raises"
    result, found = ask(concepts, background, adjust_for=["used", "unused"])
    assert [row.verdict for row in found.values()] == ["inconclusive", "raises", "lowers"]
    assert found["unused"].effect_low < 0 < found["unused"].effect_high
    assert found["unrelated"].effect == pytest.approx(-3, abs=0.4)
    assert any("estimated" in note for note in result.notes)


def test_a_category_is_held_equal(ask, people, rng):
    camera = rng.choice(["A", "b", "C"], 400)
    people["f0"] += 3 * (camera == "A")
    people = people.assign(camera=camera, dust=rng.random(400) < np.where(camera == "A", 0.8, 0.1))
    examples = table(people)
    concepts = [examples.concept("dust"), examples.concept("camera == 'a'")]
    assert ask(concepts, examples)[1]["dust"].verdict == "raises"
    dust, itself = ask(concepts, examples, adjust_for="Camera")[1].values()
    assert dust.effect_low < 0 < dust.effect_high
    assert (itself.verdict, itself.adjusted_for) == ("raises", "")


CONFOUNDERS = {
    "sites with numbers": lambda rng: (site := rng.integers(1, 21, 400), rng.permutation([0, 1] * 11)[site]),
    "declared codes": lambda rng: (pd.Categorical(site := rng.integers(150, size=400)), site % 2),
    "grades": lambda rng: (grade := rng.permutation(40).repeat(10) % 5, grade > 0),
    "mostly zero": lambda rng: (gain := (rng.random(400) < 0.2) * rng.lognormal(8, 1, 400), np.log1p(gain) / 8),
    "skewed": lambda rng: (size := rng.lognormal(0, 3, 400), np.tanh(np.log(size))),
}


@pytest.mark.parametrize("name", CONFOUNDERS)
def test_numbers_that_no_straight_line_follows_are_held_equal(ask, people, rng, name):
    column, push = CONFOUNDERS[name](rng)
    people = people.assign(held=column, f0=people["f0"] / 4 + 3 * push, f1=0, patient=people.index // 10)
    examples = table(people.assign(finding=push + 0.5 * rng.standard_normal(400) > 0.5), groups="patient")
    assert examples.columns[["f0", "finding"]].corr().iloc[0, 1] > 0.4
    row = ask([examples.concept("finding")], examples, adjust_for=["held"])[1]["finding"]
    assert (row.verdict, abs(row.effect) < 0.25) == ("negligible", True)


def test_equal_rows_keep_their_own_values(probe, rng):
    frame = pd.DataFrame(rng.integers(2, size=(1000, 6)), columns=FEATURES)
    frame = frame.assign(held=frame["f0"].mask(frame.index % 3 == 0), noisy=frame["f0"] + rng.random(1000))
    examples = table(frame)
    part = examples.where("noisy > 0.2")
    expected = None
    for adjuster in ("held", examples.concept("held")):
        question = {"concepts": [part.concept("noisy")], "background": examples, "adjust_for": [adjuster]}
        (row,) = cl.tcav(probe, examples.where("f1"), target=0, layers="hidden", **question).findings
        assert row.examples == part.columns["held"].count()
        assert row.effect == pytest.approx(expected := expected or row.effect)
        assert row.effect_low < 0 < row.effect_high


def test_a_set_may_hold_more_of_a_concept_than_that_concepts_own_examples(ask, rng):
    concepts = {"unused": rows(rng, 200, f0=3, f2=2), "used": rows(rng, 200, f0=1.5)}
    assert ask(concepts, rows(rng, 400), adjust_for=["used"])[1]["unused"].verdict == "inconclusive"


@pytest.mark.parametrize("trouble", ["extreme values", "curved"])
def test_a_measured_concept_is_not_cleared_by_a_line_that_misses_it(ask, rng, trouble):
    examples = rows(rng, 3000)
    age = 50 + 10 * examples[:, 0]
    if trouble == "curved":
        age = 50 + np.sqrt(age - age.min()) * rng.choice([-1, 1], 3000)
    else:
        age[:60] = 9999
    row = ask([cl.Concept("age", examples, values=age)], examples)[1]["age"]
    assert (row.verdict, row.doubted, trouble in row.reason) == ("inconclusive", True, True)


def test_a_rare_finding_is_yes_or_no_even_as_numbers(ask, rng):
    examples, found = rows(rng, 2000), np.arange(2000) < 15
    examples[found, 0] += 2
    row = ask([cl.Concept("rare", examples, values=found.astype(int))], examples)[1]["rare"]
    assert (row.kind, row.verdict) == ("yes/no", "raises")


def test_presence_of_a_skewed_measure_does_not_hang_on_the_sample(ask, rng):
    examples, size = rows(rng, 3000) / 10, rng.lognormal(0, 1.5, 3000)
    examples[:, 0] = (size - size.mean()) / size.std()
    assert ask([cl.Concept("size", examples, values=size)], examples)[1]["size"].presence == pytest.approx(2, abs=0.5)


def test_a_concept_that_a_column_settles_cannot_be_told_from_it(ask, people):
    examples = table(people.assign(scanner=people["f0"] > 0, blue=people["f0"] > 0))
    result, found = ask([examples.concept("blue")], examples, adjust_for=["scanner"])
    assert (found["blue"].verdict, np.isnan(found["blue"].effect)) == ("inconclusive", True)
    assert "cannot be told apart" in str(result)
    examples = table(people.assign(root=np.sqrt(people["used"])))
    assert np.isnan(ask([examples.concept("root")], examples, adjust_for=["used"])[1]["root"].effect)
    assert "<img" in result._repr_html_()


def test_a_blank_is_unknown_and_a_filter_is_tested_against_the_remaining_rows(ask, people, rng):
    margins, yes, known = people[FEATURES].to_numpy() @ MARGIN, people["f0"] > 0.5, people.index >= 100
    examples = table(people.assign(finding=np.where(known, np.where(yes, "Yes", "no"), None)))
    concepts = {
        "column": examples.concept("finding"),
        "filter": examples.concept("finding == 'yes'"),
        "subset": examples.where("finding"),
    }
    result, found = ask(concepts, rows(rng, 50, f1=9))
    for row in found.values():
        assert row.effect == pytest.approx(margins[known & yes].mean() - margins[known & ~yes].mean(), rel=1e-4)
        assert (row.examples, row.others) == ((known & yes).sum(), (known & ~yes).sum())
    assert "Examples left out of 'column', as it is not known for them: 100." in result.notes


def test_rows_with_a_blank_covariate_are_left_out_and_counted(ask, people):
    people.loc[:49, "used"] = np.nan
    result, found = ask([table(people).concept("unused")], table(people), adjust_for=["used"])
    whole = table(people[50:])
    assert found["unused"].effect == pytest.approx(
        ask([whole.concept("unused")], whole, adjust_for=["used"])[1]["unused"].effect, abs=1e-5
    )
    assert any(note.endswith("is not known: 50.") for note in result.notes)


def test_a_set_takes_its_columns_from_the_table_that_lists_its_examples(ask, people):
    chosen = people[people["unused"] > 0.5][FEATURES].to_numpy()
    assert ask({"unused": chosen}, table(people))[1]["unused"].verdict == "raises"
    row = ask({"unused": chosen}, table(people), adjust_for=["used"])[1]["unused"]
    assert row.effect_low < 0 < row.effect_high


def test_the_order_of_the_rows_changes_nothing(ask, people):
    frames = []
    for frame in (people, people.sample(frac=1, random_state=1)):
        examples = table(frame, groups="patient")
        frames.append(ask([examples.concept("unused")], examples, adjust_for=["used"])[0].to_frame())
    pd.testing.assert_frame_equal(*frames)


def test_copies_share_their_mean_value_and_are_unknown_if_they_contradict(rng):
    pictures = rng.random((20, 4, 4))
    examples = cl.Examples(pictures[[*range(20), 0]], columns={"a": [*range(20), 4], "b": [True, False] * 10 + [False]})
    read = Arrays(pictures[[*range(20), 0]])
    first = ExampleSet.of("", read)[:2]
    assert first.per_example(examples.values("a")).tolist() == [2, 1]
    assert first.per_example(examples.values("b")).tolist() == [pd.NA, False]


def test_mistakes_name_the_cause(ask, people, rng):
    examples = table(people.assign(site=rng.choice(["north", "south"], 400), code=[f"c{n}" for n in range(400)]))
    used, folder = [examples.concept("used")], {"folder": rows(rng, 20)}
    cases = {
        "nearest: 'used'": lambda: examples.concept("usde"),
        "holds categories.*site == '": lambda: examples.concept("site"),
        r"categories \(.*1.*\).*== [12]": lambda: table(people.assign(sex=[1, 2] * 200)).concept("sex"),
        "Row 2 .* holds -9": lambda: table(people.assign(sign=[0, 1, -9, 1] * 100)).concept("sign"),
        "blanks count as unknown": lambda: ask(
            [table(people.assign(sign=["yes", None] * 200)).concept("sign")], examples
        ),
        "groups is blank in 200 rows": lambda: ask(used, table(people.assign(id=[1, None] * 200), groups="id")),
        "No row": lambda: examples.where("used > 1000"),
        "no columns": lambda: cl.Examples(rows(rng, 9)).where("a > 1"),
        "3 values for 20": lambda: ask([cl.Concept("x", rows(rng, 20), values=[1, 2, 3])], examples),
        "must be numbers": lambda: cl.Concept("x", rows(rng, 2), values=["left", "right"]),
        "Too few examples in the concept 'x'": lambda: ask([cl.Concept("x", examples, values=[2] * 400)], examples),
        "no column and no concept.*'site'": lambda: ask(used, examples, adjust_for=["sight"]),
        "not known for the concept 'folder'": lambda: ask(folder, examples, adjust_for=["site"]),
        "400 different values": lambda: ask(used, examples, adjust_for=["code"]),
    }
    for message, case in cases.items():
        with pytest.raises(cl.ConceptLabError, match=message):
            case()
    exempt = [cl.Concept("folder", folder["folder"], adjust=False), *used]
    assert [row.adjusted_for for row in ask(exempt, examples, adjust_for=["site"])[1].values()] == ["", "site"]
