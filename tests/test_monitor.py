"""The domain monitor: its rates, its methods against independent derivations, and its refusals."""

import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from models import linear, picture_model, rows, save_pictures
from scipy import optimize, signal, stats
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

import conceptlab as cl
from conceptlab.monitor import domain
from conceptlab.stats import conformal, summaries

METHODS = ["fused", "mahalanobis", "neighbours", "hull"]
fit = cl.DomainMonitor.fit


@pytest.fixture(scope="module")
def probe():
    return cl.Probe(linear())


@pytest.mark.parametrize("method", METHODS)
def test_a_shift_is_flagged_and_a_control_is_not(probe, rng, method):
    monitor = fit(probe, rows(rng, 3000, f0=8), method=method)
    shifted, control = monitor.check(rows(rng, 200, f0=8, f3=9)), monitor.check(rows(rng, 2000, f0=8))
    assert shifted.out_of_domain.mean() > 0.95
    assert (shifted.too_many, shifted.drifted, control.too_many, control.drifted) == (True, True, False, False)
    frame = control.to_frame()
    assert list(frame)[:7] == ["example", "score", "p_value", "out_of_domain", "layer", "nearest", "nearest_rows"]
    assert stats.kstest(frame["p_value"], "uniform").statistic < 0.08
    assert frame["out_of_domain"].equals(frame["p_value"] <= 0.01 + 1e-9)
    assert frame["out_of_domain"].equals(frame["layer"].isin(monitor.layers))


@pytest.mark.parametrize(("rate", "copies"), [(0.01, 1), (0.05, 1), (0.05, 4)])
def test_false_alarms_match_the_rate_and_the_stated_range(probe, rng, rate, copies):
    def draw(count):
        values = (rows(rng, count).repeat(copies, axis=0) + rows(rng, count * copies)) / np.sqrt(2)
        return cl.Examples(values, groups=np.arange(len(values)) // copies)

    monitors = [fit(probe, draw(700), false_alarm_rate=rate) for _ in range(40)]
    found = np.array([monitor.check(rows(rng, 3000), alpha=0.5).out_of_domain.mean() for monitor in monitors])
    assert abs(found.mean() - rate) < 3.5 * stats.sem(found)
    low, high = monitors[0].false_alarm_range
    assert ((low < found) & (found < high)).mean() >= 0.8


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=30), st.floats(0.02, 0.9))
def test_whichever_example_is_the_new_one_no_more_than_the_rate_are_flagged(scores, rate):
    scores = np.sort(scores)
    p_values = [conformal.p_values(np, np.delete(scores, new), scores[new]) for new in range(len(scores))]
    np.testing.assert_allclose(p_values, [(scores >= one).mean() for one in scores])
    assert np.mean(np.array(p_values) <= rate) <= rate + 1e-9


def test_the_count_of_flags_is_tested_against_a_threshold_that_varies(rng):
    held_out, new = rng.random((20_000, 99)), rng.random((20_000, 200))
    flagged = (new > np.sort(held_out)[:, [-5]]).sum(axis=1)
    assert conformal.chance_of_so_many(20, 200, 99, 0.05) == pytest.approx((flagged >= 20).mean(), abs=0.006)


def test_calibration_keeps_the_rate_where_the_training_data_is_special(probe, rng):
    memorised, fresh = 0.5 * rows(rng, 1000), rows(rng, 3000)
    alone, calibrated = fit(probe, memorised), fit(probe, memorised, calibration=rows(rng, 1999))
    assert alone.check(fresh).out_of_domain.mean() > 0.3
    assert 0.003 < calibrated.check(fresh).out_of_domain.mean() < 0.02
    assert ("never trained on" in " ".join(repr(alone).split()), "overfitted" in repr(calibrated)) == (True, False)


def test_calibration_that_repeats_the_examples_is_left_out(probe, rng):
    x, new = rows(rng, 300), rows(rng, 150)
    monitor = fit(probe, x, calibration=np.r_[x[:100], new])
    assert monitor.settings["held_out"] == 150
    assert "among the examples: 100" in monitor.notes[0]
    with pytest.raises(cl.ConceptLabError, match=r"among the examples: 300.*at least 99 .* there are 0"):
        fit(probe, x, calibration=x)
    patients = fit(
        probe, cl.Examples(x, groups=np.arange(300)), calibration=cl.Examples(new, groups=np.arange(280, 430))
    )
    assert patients.settings["held_out"] == 130


def test_equal_table_rows_are_ordinary(probe, rng):
    def answers(count):
        return np.float32(rng.random((count, 6)) < [0.5, 0.5, 0.5, 0, 0, 0])

    for method in METHODS:
        monitor = fit(probe, answers(500), calibration=answers(300), method=method)
        result = monitor.check(answers(400))
        assert (monitor.settings["held_out"], result.out_of_domain.any(), result.drifted) == (300, False, False)
        assert monitor.check(np.float32([[0, 0, 0, 0, 3, 0]])).out_of_domain.all()


@pytest.mark.parametrize("method", ["mahalanobis", "neighbours"])
@pytest.mark.parametrize("labelled", [False, True])
def test_scores_and_neighbours_against_an_independent_derivation(probe, rng, method, labelled):
    labels = np.arange(1200) % 2
    x, new = rows(rng, 1200, f0=3) + np.float32([0, 4, 0, 0, 0, 0]) * labels[:, None], 2 * rows(rng, 50)
    monitor = fit(
        probe, x, labels=labels if labelled else None, layers="hidden", method=method, calibration=rows(rng, 99)
    )
    frame, ours, theirs = monitor.check(new).to_frame(), normalize(new), normalize(x)
    distances = pairwise_distances(ours, theirs)
    expected = np.sort(distances)[:, 4]
    if method == "mahalanobis":
        means = np.stack([theirs[labels == one].mean(0) if labelled else theirs.mean(0) for one in (0, 1)])
        covariance = np.cov(theirs - means[labels], rowvar=False)
        inverse = np.linalg.inv(0.99 * covariance + 0.01 * np.trace(covariance) / 6 * np.eye(6))
        expected = pairwise_distances(ours, means, metric="mahalanobis", VI=inverse).min(axis=1)
    assert stats.spearmanr(frame["score"], expected).statistic > 0.9995
    assert frame["nearest_rows"].tolist() == list(map(tuple, distances.argsort()[:, :3]))
    assert frame["nearest"][0][0] == f"example {distances[0].argmin()}"


@pytest.mark.parametrize(("layer", "dimensions"), [("hidden", 1), ("hidden", 3), ("input", 6)])
def test_the_distance_to_the_hull_against_a_general_solver(probe, rng, layer, dimensions):
    spread = np.float32([9, 6, 4, 1, 1, 1])
    x, new = spread * rows(rng, 60), spread * rows(rng, 12) * np.repeat([0.05, 3], 6)[:, None]
    monitor = fit(probe, x, layers=layer, method="hull", dimensions=dimensions, calibration=rows(rng, 99))
    scale = x.std(axis=0) if layer == "input" else 1
    pca = PCA(dimensions).fit(x / scale)
    corners = pca.transform(x / scale).astype(float)

    def distance(point):
        return (
            optimize.minimize(
                lambda weights: np.sum((weights @ corners - point) ** 2),
                np.full(60, 1 / 60),
                bounds=[(0, 1)] * 60,
                constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
                tol=1e-10,
            ).fun
            ** 0.5
        )

    expected = list(map(distance, pca.transform(new / scale)))
    assert max(expected) > 1
    np.testing.assert_allclose(monitor.check(new).to_frame()["hull_distance"], expected, atol=0.01)


def test_the_hull_flags_what_its_dimensions_leave_out(probe, rng):
    flat = np.float32([1, 1, 0.01, 0.01, 0.01, 0.01])
    frame = fit(probe, flat * rows(rng, 500), method="hull", dimensions=2).check(np.eye(6)[[4]]).to_frame()
    assert (frame["hull_distance"][0], frame["out_of_domain"][0]) == (0, True)


def test_the_default_sees_size_and_what_a_relu_hides(rng):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(8, "relu", name="hidden"), layers.Dense(2, "softmax")])
    kernel, bias = model.get_layer("hidden").get_weights()
    model.get_layer("hidden").set_weights([kernel * np.float32([1, 1, 1, 1, 1, 0])[:, None], bias])
    monitor = fit(model, rows(rng, 600))
    assert monitor.check(30 * rows(rng, 20)).out_of_domain.all()
    assert set(monitor.check(rows(rng, 20, f5=12)).to_frame()["layer"]) == {"input"}


def test_the_default_hears_a_hum_that_the_network_smooths_away(rng):
    smooth = layers.AveragePooling1D(4)
    model = keras.Sequential(
        [keras.Input((256, 1)), smooth, layers.Conv1D(8, 3, activation="relu"), layers.Flatten(), layers.Dense(2)]
    )
    x = signal.lfilter([1], [1, -1.6, 0.7], rng.standard_normal((500, 256, 1)), axis=1) * rng.lognormal(
        0, 0.1, (500, 1, 1)
    )
    monitor = fit(model, x[:400])
    assert monitor.check(x[400:]).out_of_domain.mean() < 0.08
    assert set(monitor.check(x[400:] + 2 * np.cos(np.pi * np.arange(256))[:, None]).to_frame()["layer"]) == {
        "input statistics"
    }


@pytest.mark.parametrize("method", METHODS)
def test_fewer_examples_than_dimensions_and_dead_units(rng, method):
    wide, dead = layers.Dense(2500, "relu", name="wide"), layers.Dense(4, "relu", name="dead")
    model = keras.Sequential([keras.Input((6,)), wide, dead, layers.Dense(2, "softmax")])
    wide.bias.assign(np.repeat([0.0, -100], 1250))
    dead.bias.assign(np.full(4, -100.0))
    monitor = fit(model, rows(rng, 80, f0=5), layers=["wide", "dead"], method=method, false_alarm_rate=0.05)
    control = monitor.check(rows(rng, 200, f0=5)).to_frame()
    assert np.isfinite(control["score"]).all()
    assert control["out_of_domain"].mean() < 0.25
    assert monitor.check(rows(rng, 20, f0=-9)).out_of_domain.all()


def test_a_signals_statistics_are_its_mean_and_welchs_spectrum(rng):
    x = rng.standard_normal((3, 100, 2)).cumsum(axis=1).astype("float32")
    power = signal.welch(
        x - x.mean(1, keepdims=True), nperseg=32, noverlap=0, detrend=False, return_onesided=False, axis=1
    )[1]
    expected = np.c_[x.mean(axis=1), np.log(6 * power[:, :17].transpose(0, 2, 1).reshape(3, -1))]
    np.testing.assert_allclose(summaries.statistics(np, x), expected, atol=1e-3)


def test_folding_a_long_row_keeps_distances(rng):
    long = rng.standard_normal((10, 9000)).astype("float32") + 1
    folded = summaries.narrowed(np, long)
    assert folded.shape == (10, 2048)
    np.testing.assert_allclose(pairwise_distances(folded), pairwise_distances(long), rtol=0.06)


@pytest.mark.parametrize("method", METHODS)
def test_what_is_not_finite_is_out_of_domain(probe, rng, method):
    monitor, new = fit(probe, rows(rng, 300), method=method), rows(rng, 30).astype(float) / 2
    new[[0, 1, 2, 29], 2] = np.nan, np.inf, 1e300, 1e30
    for given_as in (new, pd.DataFrame(new)):
        result = monitor.check(given_as)
        broken = result.to_frame().iloc[[0, 1, 2, 29]]
        assert broken[["score", "p_value", "out_of_domain", "nearest"]].values.tolist() == [[np.inf, 0, True, ()]] * 4
        np.testing.assert_allclose(result.to_frame()["score"][3:29], monitor.check(new[3:29]).to_frame()["score"], 1e-3)
        with pytest.raises(cl.ExpectationError, match="not finite"):
            result.expect_in_domain()
    assert monitor.check(new[:1]).out_of_domain.all()


def test_a_gap_that_preprocess_fills_is_no_alarm_and_one_that_it_makes_is(rng):
    probe = cl.Probe(linear(), preprocess=lambda batch: np.sqrt(np.nan_to_num(batch, nan=9)))
    monitor, new = fit(probe, 9 + rows(rng, 300)), np.full((2, 6), 9.0)
    new[:, 0] = np.nan, -1
    assert list(monitor.check(new).out_of_domain) == [False, True]


def test_order_and_company_change_nothing(probe, rng):
    x, new = rows(rng, 400), rows(rng, 60, f1=0.5)
    first, second = fit(probe, x).check(new), fit(probe, x[::-1]).check(new[::-1])
    np.testing.assert_allclose(first.to_frame()["score"], second.to_frame()["score"][::-1], atol=1e-3)
    assert first.drift_p_value == second.drift_p_value


def test_memory_stays_flat_and_each_example_runs_once(rng):
    def peak(count):
        def blocks():
            for _ in range(count // 500):
                yield {"layer": rng.standard_normal((500, 100), np.float32)}

        tracemalloc.start()
        domain.fit(blocks(), domain.plan("fused", ["layer"], {}), np.zeros(count, np.uint8), 1000, 4)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(100_000)[0] < 1.02 * peak(10_000)[0]
    model, seen = linear(), []
    model.run_eagerly = True
    fit(cl.Probe(model, forward=lambda batch: (seen.append(len(batch)), model(batch))[1]), rows(rng, 3000))
    assert 3000 <= sum(seen) < 3020


def test_picture_files_and_a_saved_monitor(rng, tmp_path):
    model, pictures = picture_model(), rng.integers(100, 156, size=(180, 8, 8, 3))
    monitor = fit(cl.Probe(model, preprocess="0-1"), save_pictures(tmp_path / "train", pictures[:160]))
    pictures[165, ..., 2] += 90
    new = save_pictures(tmp_path / "new", pictures[160:])
    result = monitor.check(new)
    worst = result.to_frame().nlargest(1, "score").iloc[0]
    assert (worst["example"], worst["out_of_domain"]) == (str(new / "005.png"), True)
    assert worst["nearest"][0] == str(tmp_path / "train" / f"{worst['nearest_rows'][0]:03}.png")

    monitor.save(tmp_path / "monitor.cl")
    loaded = cl.load(tmp_path / "monitor.cl")
    again = loaded.check(new, model=model)
    pd.testing.assert_frame_equal(again.to_frame(), result.to_frame())
    assert (repr(loaded), again.strips, len(again.strips[0].exhibits)) == (repr(monitor), result.strips, 4)
    rebuilt = picture_model()
    for message, call in {
        "Pass it as `model`": lambda: loaded.check(new),
        "other weights": lambda: loaded.check(new, model=rebuilt),
        "with other weights": lambda: loaded.attach(rebuilt),
        "fitted with preprocess='0-1'": lambda: loaded.check(new, model=cl.Probe(model, preprocess="torch")),
    }.items():
        with pytest.raises(cl.ConceptLabError, match=message):
            call()
    model.set_weights(rebuilt.get_weights())
    with pytest.raises(cl.ConceptLabError, match="other weights"):
        monitor.check(new)


def test_a_model_built_again_has_other_layer_names(rng, tmp_path):
    def build():
        return keras.Sequential([keras.Input((6,)), *(layers.Dense(6, "relu") for _ in range(3)), layers.Dense(2)])

    first, second, new = build(), build(), rows(rng, 9)
    second.set_weights(first.get_weights())
    (monitor := fit(first, rows(rng, 200), method="hull")).save(tmp_path / "monitor.cl")
    assert cl.load(tmp_path / "monitor.cl").check(new, model=second).to_frame().equals(monitor.check(new).to_frame())


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow takes strings")
@pytest.mark.parametrize("masked", [True, False])
def test_a_texts_score_does_not_depend_on_the_longest_beside_it(rng, tmp_path, masked):
    words = [f"word{index}" for index in range(40)]
    texts = [" ".join(rng.choice(words[:20], rng.integers(3, 9))) for _ in range(300)]
    x = keras.Input((), dtype="string")
    tokens = layers.TextVectorization(vocabulary=words)(x)
    embedded = layers.Embedding(42, 16, mask_zero=masked, name="embedding")(tokens)
    pooled = (layers.GlobalAveragePooling1D if masked else layers.GlobalMaxPooling1D)(name="pool")(embedded)
    model = keras.Model(x, layers.Dense(2, "softmax")(pooled))
    if not masked:
        table = model.get_layer("embedding").embeddings
        table.assign(np.abs(table.numpy()) * (np.arange(42) > 0)[:, None])
        with pytest.raises(cl.ConceptLabError, match="'embedding' makes of a text depends"):
            fit(model, texts, layers="embedding")
    monitor = fit(model, texts, false_alarm_rate=0.05)
    alone, together = (monitor.check(texts[:5] + more).to_frame() for more in ([], ["word30 word31 " * 40]))
    np.testing.assert_allclose(alone["score"], together["score"][:5], atol=1e-3)
    assert together["out_of_domain"][5]
    monitor.save(tmp_path / "monitor.cl")
    assert b"word1" not in (tmp_path / "monitor.cl").read_bytes()


def test_labels_from_a_column_or_one_hot(probe, rng):
    x, new, labels = rows(rng, 300), rows(rng, 5), np.arange(300) % 3
    table = cl.Examples(x, columns={"Kind": np.array(["a", "b", "c"])[labels]})
    scores = [
        fit(probe, examples, labels=given_as).check(new).to_frame()["score"]
        for examples, given_as in ((x, labels), (x, np.eye(3)[labels]), (table, "kind"))
    ]
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-4)


def test_bad_input(probe, rng):
    x = rows(rng, 200)
    for message, call in {
        "at least 119 .* there are 50. Give 69 more, or ask for a rate of 0.033": lambda: fit(probe, x[:50]),
        "at least 119 .* there are 20": lambda: fit(probe, cl.Examples(x, groups=np.arange(200) // 10)),
        "at least 999 .* `calibration`": lambda: fit(probe, x, calibration=rows(rng, 99), false_alarm_rate=0.001),
        "needs 20 independent": lambda: fit(probe, x[:5], calibration=x[5:]),
        "between 0 and 1": lambda: fit(probe, x, false_alarm_rate=5),
        "'fused', 'mahalanobis'": lambda: fit(probe, x, method="knn"),
        "from 1 to 6": lambda: fit(probe, x, dimensions=9),
        "no layer 'hiden'": lambda: fit(probe, x, layers="hiden"),
        "`layers` is empty": lambda: fit(probe, x, layers=[]),
        "labels has shape": lambda: fit(probe, x, labels=[0, 1]),
        "200 different values": lambda: fit(probe, x, labels=x[:, 0]),
        "example 3 is blank": lambda: fit(probe, x, labels=[1, 2, 1, None] * 50),
        "NaN or an infinity in example 200": lambda: fit(probe, np.r_[x, np.full((1, 6), np.nan)]),
        "model takes": lambda: fit(probe, x).check(x[:, :5]),
    }.items():
        with pytest.raises(cl.ConceptLabError, match=message):
            call()
    assert fit(probe, x[:50], false_alarm_rate=0.033).settings["held_out"] == 30


def test_a_concept_study_warns_of_examples_far_outside_the_domain(probe, rng, tmp_path):
    concepts = {"near": rows(rng, 30, f1=2), "like the inputs": rows(rng, 30, f0=9), "far": rows(rng, 30, f2=40)}
    result = cl.tcav(probe, rows(rng, 60, f0=9), target=0, concepts=concepts, background=rows(rng, 300))
    (warning,) = result.warnings
    assert "most examples of 'far' lie far outside the domain" in warning
    result.save(tmp_path / "result.cl")
    assert cl.load(tmp_path / "result.cl").warnings == [warning]
