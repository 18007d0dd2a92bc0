"""`cl.uncertainty`, on models whose spread is known in closed form."""

import keras
import numpy as np
import pandas as pd
import pytest
import zoo
from keras import layers
from models import MARGIN, linear, numpy, rows
from scipy import special, stats

import conceptlab as cl

WEIGHTS = np.float32([2, -1, 0.5, 0, 0, 1])


def regression(*middle):
    model = keras.Sequential([keras.Input((6,)), layers.Identity(name="features"), *middle, head := layers.Dense(1)])
    head.set_weights([WEIGHTS[:, None], np.zeros(1)])
    model.compile(loss="mse")
    return model


def classifier(*middle):
    return keras.Sequential([keras.Input((6,)), *linear().layers[:2], *middle, linear().layers[2]])


@pytest.mark.parametrize("kind", [layers.Dropout, layers.GaussianDropout])
def test_the_spread_of_the_output_and_of_a_sensitivity(kind, rng):
    x, concept, background = rows(rng, 8), rows(rng, 50, f0=2, f1=1), rows(rng, 50)
    result = cl.uncertainty(
        regression(kind(0.2)),
        x,
        target=0,
        concepts={"c": concept},
        background=background,
        layer="features",
        samples=1500,
    )
    frame, step, noise = result.to_frame(), concept.mean(axis=0) - background.mean(axis=0), np.sqrt(0.2 / 0.8)
    np.testing.assert_allclose(frame["spread"], noise * np.linalg.norm(x * WEIGHTS, axis=1), rtol=0.08)
    assert (np.abs(frame["value"] - x @ WEIGHTS) < 0.1 * frame["spread"]).all()
    np.testing.assert_allclose(result.concepts["effect"], step @ WEIGHTS, rtol=0.08)
    np.testing.assert_allclose(result.concepts["effect_spread"], noise * np.linalg.norm(step * WEIGHTS), rtol=0.08)
    np.testing.assert_allclose(result.sensitivities["spread"], result.concepts["effect_spread"][0], rtol=1e-4)


def test_only_dropout_is_on_and_the_model_is_left_as_it_was(rng):
    plain = regression(layers.Dropout(0.3))
    busy = regression(layers.GaussianNoise(0.9), layers.Dropout(0.3), layers.BatchNormalization(epsilon=1e-9))
    x, before = rows(rng, 20, f0=4), [numpy(variable) for variable in busy.variables]
    pd.testing.assert_frame_equal(*(cl.uncertainty(model, x).to_frame() for model in (plain, busy)), atol=1e-4)
    assert all(np.array_equal(old, numpy(new)) for old, new in zip(before, busy.variables, strict=True))
    np.testing.assert_allclose(busy.predict(x, verbose=0)[:, 0], x @ WEIGHTS, atol=1e-4)


def sequence_model(middle):
    return keras.Sequential([keras.Input((5, 4)), middle(), layers.Flatten(), layers.Dense(3, "softmax")])


class Attention(keras.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.MultiHeadAttention(2, 4, dropout=0.3)

    def call(self, x):
        return self.inner(x, x)


@pytest.mark.parametrize(
    "middle",
    [
        lambda: layers.SpatialDropout1D(0.3),
        lambda: layers.AlphaDropout(0.3),
        lambda: layers.LSTM(4, dropout=0.3),
        lambda: layers.Bidirectional(layers.GRU(4, recurrent_dropout=0.3)),
        lambda: layers.TimeDistributed(layers.Dropout(0.3)),
        lambda: keras.Sequential([layers.Dense(4), layers.Dropout(0.3), layers.Dense(4), layers.Dropout(0.3)]),
        Attention,
    ],
)
def test_every_kind_of_dropout_whatever_the_order_and_batch(middle, rng):
    model, x = sequence_model(middle), rng.standard_normal((7, 5, 4)).astype("float32")
    forwards = cl.uncertainty(model, x, samples=6).to_frame()
    backwards = cl.uncertainty(cl.Probe(model, batch_size=4), x[::-1], samples=6).to_frame()
    assert (forwards["spread"] > 1e-4).all()
    np.testing.assert_allclose(forwards["spread"], backwards["spread"][::-1], atol=1e-5)


def test_against_keras_in_training_mode_with_a_branch_round_the_dropout(rng):
    x = keras.Input((6,))
    first = layers.Dense(12, "relu")(x)
    thinned = layers.Dropout(0.4)(layers.Dense(12, "relu")(layers.Dropout(0.2)(layers.Dense(12)(first))))
    model, inputs = keras.Model(x, layers.Dense(1, "sigmoid")(thinned + first)), rows(rng, 5)
    expected = numpy(model(np.tile(inputs, (20_000, 1)), training=True)).reshape(-1, 5)
    frame = cl.uncertainty(model, inputs, target=1, samples=1500).to_frame()
    np.testing.assert_allclose(frame["value"], expected.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(frame["spread"], expected.std(axis=0), rtol=0.1)


class NormalisedCell(keras.Layer):
    state_size = 4

    def __init__(self):
        super().__init__()
        self.inner, self.normalise = layers.GRUCell(4, dropout=0.3), layers.BatchNormalization()

    def call(self, x, states, training=False):
        output, states = self.inner(x, states, training=training)
        return self.normalise(output, training=training), states


class PlainAttention(keras.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.Attention(dropout=0.5)

    def call(self, x):
        return self.inner([x, x])


@pytest.mark.parametrize("middle", [lambda: layers.RNN(NormalisedCell()), PlainAttention])
def test_dropout_inside_other_layers_is_on_and_changes_no_weight(middle, rng):
    model, x = sequence_model(middle), rng.standard_normal((7, 5, 4)).astype("float32")
    before = model.predict(x, verbose=0)
    assert (cl.uncertainty(model, x, samples=6).to_frame()["spread"] > 1e-4).all()
    np.testing.assert_allclose(numpy(model(x)), before, atol=1e-6)


def test_a_list_of_models(rng):
    models, x, scales = [linear() for _ in range(3)], rows(rng, 30), np.array([1, 2, -0.5])
    for model, scale in zip(models, scales, strict=True):
        model.get_layer("head").kernel.assign(scale * np.stack([MARGIN, 0 * MARGIN, 0.1 * MARGIN], axis=1))
    probes = [cl.Probe(model, class_names=["a", "b", "c"]) for model in models]
    probabilities = np.stack([model.predict(x, verbose=0) for model in models])
    frame, mean = cl.uncertainty(probes, x).to_frame(), probabilities.mean(axis=0)
    assert list(frame["target"]) == ["abc"[one] for one in mean.argmax(axis=1)]
    np.testing.assert_allclose(frame["value"], mean.max(axis=1), atol=1e-5)
    np.testing.assert_allclose(frame["agreement"], (probabilities.argmax(axis=2) == mean.argmax(axis=1)).mean(axis=0))
    np.testing.assert_allclose(frame["uncertainty"], special.rel_entr(probabilities, mean).sum(2).mean(0), atol=1e-5)

    concept, background = rows(rng, 40, f0=2), rows(rng, 40)
    result = cl.uncertainty(probes, x, target="a", concepts={"c": concept}, background=background, layer="hidden")
    effects = 0.95 * scales * (MARGIN @ (concept.mean(axis=0) - background.mean(axis=0)))
    found = result.concepts[["effect", "effect_spread", "positive"]].iloc[0]
    np.testing.assert_allclose(found, [effects.mean(), effects.std(ddof=1), 2 / 3], rtol=1e-3)
    assert "its sign is unsure" in result.sentences[-2]


def test_a_planted_shift_and_controls(rng):
    probe, background = cl.Probe(regression(layers.Dropout(0.3))), rows(rng, 200)
    shifted = cl.uncertainty(probe, rows(rng, 60, f0=3), background=background)
    assert (shifted.less_sure, cl.uncertainty(probe, background).less_sure) == (True, None)
    assert shifted.to_frame()["p_value"].median() < 0.05
    controls = [cl.uncertainty(probe, rows(rng, 30), background=rows(rng, 30), samples=5).p_value for _ in range(40)]
    assert stats.kstest(controls, "uniform").pvalue > 0.001


def test_the_result_is_saved_and_drawn(rng, tmp_path):
    model, background = classifier(layers.Dropout(0.5)), rows(rng, 40)
    cav = cl.fit_cav(model, cl.Concept("<b>$x", rows(rng, 20, f0=2)), background=background)
    for options in ({}, {"target": 0, "concepts": [cav], "background": background}):
        (result := cl.uncertainty(model, rows(rng, 15), **options)).save(tmp_path / "result.cl")
        loaded = cl.load(tmp_path / "result.cl")
        pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
        assert (repr(loaded), loaded._repr_html_()) == (repr(result), result._repr_html_())
    result.to_html(tmp_path / "page.html")
    assert "&lt;b&gt;$x" in (tmp_path / "page.html").read_text()


class OnlyInTraining(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.head = layers.Dense(4), layers.Dropout(0.5), layers.Dense(2, "softmax")

    def call(self, x, training=False):
        return self.head(self.drop(self.first(x)) if training else self.first(x))


def test_bad_input(rng, tmp_path):
    x, model, hidden = rows(rng, 10), classifier(layers.Dropout(0.5)), OnlyInTraining()
    hidden(x)
    for message, call in {
        "has no dropout": lambda: cl.uncertainty(linear(), x),
        "only `if training`": lambda: cl.uncertainty(hidden, x),
        "two or more": lambda: cl.uncertainty([model], x),
        "weights of its own": lambda: cl.uncertainty([linear(), linear()], x),
        "for one task": lambda: cl.uncertainty([model, regression()], x),
        "Give `target`": lambda: cl.uncertainty(model, x, concepts={"c": x}),
        "against a `background`": lambda: cl.uncertainty(model, x, target=0, concepts={"c": x}),
        "not exclusive": lambda: cl.uncertainty(linear("sigmoid"), x),
        "several outputs": lambda: cl.uncertainty(zoo.several_outputs(tmp_path).model, zoo.ROWS),
        "samples=1 ": lambda: cl.uncertainty(model, x, samples=1),
    }.items():
        with pytest.raises(cl.ConceptLabError, match=message):
            call()
