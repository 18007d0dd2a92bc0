"""The callback and `cl.compare`."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from models import linear, rows

import conceptlab as cl

SHORTCUT = np.float32([0, 0, 3, 0, 0, 0])


def network():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(16, "relu", name="hidden"), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    return model


def training_data(rng, leaked):
    labels = np.arange(2000) % 2
    marked = rng.random(2000) < (np.where(labels, 0.95, 0.05) if leaked else 0.5)
    return rows(rng, 2000) + np.outer(2 * labels - 1, np.eye(6)[0]) + np.outer(marked, SHORTCUT), labels


@pytest.fixture
def question(rng):
    concepts = {"mark": rows(rng, 60) + SHORTCUT, "real": rows(rng, 60, f0=2)}
    return {"inputs": rows(rng, 40, f0=1), "target": 1, "concepts": concepts, "background": rows(rng, 200)}


@pytest.mark.parametrize("leaked", [True, False])
def test_the_callback_sees_a_shortcut_only_where_there_is_one(rng, question, leaked, tmp_path, capsys):
    model, callback = network(), cl.ConceptCallback(**question, every=2, verbose=True)
    callbacks = [callback, keras.callbacks.CSVLogger(tmp_path / "log.csv")]
    history = model.fit(*training_data(rng, leaked), epochs=3, callbacks=callbacks, verbose=0).history
    frame = callback.to_frame()
    assert frame["epoch"].tolist() == [2, 2, 3, 3]
    assert (frame["verdict"] == "raises").tolist() == [leaked, True] * 2
    assert ("'mark'" in capsys.readouterr().out) == leaked
    now = cl.tcav(model, **question).findings[0]
    for logged in (history["concept/mark"], pd.read_csv(tmp_path / "log.csv")["concept/mark"]):
        np.testing.assert_allclose(logged, [np.nan, frame["effect"][0], now.effect], rtol=1e-4)
    assert frame["p_adjusted"].iloc[-1] >= 2 * frame["p_value"].iloc[-1]
    assert callback.plot().lines[0].get_ydata().tolist() == frame["effect"][::2].tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_an_early_stop_is_asked_about_and_a_second_fit_counts_on(rng, question, order):
    model, data, callback = network(), training_data(rng, True), cl.ConceptCallback(**question, every=5)
    stop = keras.callbacks.EarlyStopping("loss", min_delta=100, patience=1)
    model.fit(*data, epochs=9, callbacks=[callback, stop][::order], verbose=0)
    model.fit(*data, epochs=1, callbacks=[callback], verbose=0)
    assert list(callback.results) == [2, 3]


def test_the_callback_leaves_the_training_as_it_was(rng, question):
    data, weights = training_data(rng, True), []
    for callbacks in ([], [cl.ConceptCallback(**question)]):
        keras.utils.set_random_seed(3)
        model = keras.Sequential([keras.Input((6,)), layers.BatchNormalization(), layers.Dropout(0.3), network()])
        model.compile("adam", "binary_crossentropy")
        model.fit(*data, batch_size=200, epochs=2, callbacks=callbacks, verbose=0)
        weights.append(np.concatenate([one.ravel() for one in model.get_weights()]))
    np.testing.assert_array_equal(*weights)


def test_a_mistake_stops_the_fit_at_once_and_diverging_weights_do_not(rng, question):
    model, data = network(), training_data(rng, True)
    for mistake, message in (
        ({"layers": "hiden"}, "'hidden'"),
        ({"target": 7}, "out of range"),
        ({"probe": cl.Probe(linear())}, "another model"),
    ):
        with pytest.raises(cl.ConceptLabError, match=message):
            model.fit(*data, callbacks=[cl.ConceptCallback(**question | mistake)], verbose=0)
    assert int(model.optimizer.iterations) == 0
    diverge = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.set_weights([w * np.nan for w in model.get_weights()])
    )
    with pytest.warns(UserWarning, match="No concept test after epoch 1"):
        history = model.fit(*data, callbacks=[diverge, cl.ConceptCallback(**question)], verbose=0).history
    assert np.isnan(history["concept/mark"]).all()


def with_weight_on_the_mark(weight, scale=1):
    model = linear()
    kernel, bias = model.layers[-1].get_weights()
    kernel[2, 0] = weight
    model.layers[-1].set_weights([scale * kernel, bias])
    return model


def test_compare_finds_the_model_with_the_shortcut(question, tmp_path):
    question |= {"target": 0, "inputs": question["inputs"] + np.eye(6, dtype="f")[0] * 9}
    models = {"<before>": with_weight_on_the_mark(1), "after": linear(), "bolder": with_weight_on_the_mark(0, scale=5)}
    result = cl.compare(models, **question, layers={"<before>": "first", "after": "hidden", "bolder": None})
    assert result.disagreements[["concept", "model", "other"]].to_numpy().tolist() == [
        ["mark", "<before>", "after"],
        ["mark", "<before>", "bolder"],
    ]
    assert result.sentences[0].startswith("The models disagree about 'mark' for class 0, though they are about equally")
    assert result.sentences[1].startswith("'real' raises class 0 in all 3 models")
    alone = cl.tcav(models["after"], **question, layers="hidden").to_frame()
    np.testing.assert_allclose(result.to_frame().query("model == 'after'")["effect"], alone["effect"])
    result.expect({"real": "raises"})
    with pytest.raises(cl.ExpectationError, match="after: 'mark' was expected"):
        result.expect({"mark": "raises"})
    result.save(tmp_path / "saved")
    assert str(cl.load(tmp_path / "saved")) == str(result)
    result.to_html(tmp_path / "page.html")
    assert "&lt;before&gt;" in (tmp_path / "page.html").read_text()


def test_significant_in_one_model_and_not_in_another_is_no_disagreement(question):
    result = cl.compare(
        [with_weight_on_the_mark(0.45), with_weight_on_the_mark(0.15)], **question | {"target": 0}, layers="hidden"
    )
    assert [one.findings[0].verdict for one in result.results.values()] == ["raises", "inconclusive"]
    assert result.disagreements.empty
    assert result.sentences[0].startswith("No clear difference")


def test_a_saturated_model_does_not_pass_for_a_fixed_one(rng):
    saturated = keras.Sequential([keras.Input((6,)), layers.Identity(name="first"), layers.ReLU(max_value=4), linear()])
    models = {
        "plain": keras.Sequential([keras.Input((6,)), layers.Identity(name="first"), linear()]),
        "saturated": saturated,
    }
    question = {
        "concepts": {"used": rows(rng, 100, f0=3)},
        "background": rows(rng, 300),
        "layers": {name: model.layers[0] for name, model in models.items()},
    }
    result = cl.compare(models, rows(rng, 30, f0=12), target=0, **question)
    assert abs(result.results["saturated"].findings[0].effect) < 0.3
    assert result.disagreements.empty


@pytest.mark.parametrize(
    ("models", "message"), [(lambda: [linear()], "two or more"), (lambda: {"a": linear(), "b": "b.keras"}, "In 'b'")]
)
def test_compare_names_a_bad_model(question, models, message):
    with pytest.raises(cl.ConceptLabError, match=message):
        cl.compare(models(), **question)
