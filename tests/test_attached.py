"""A monitor inside the model."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import zoo
from keras import layers, tree
from models import linear, picture_model, rows

import conceptlab as cl

TENSORFLOW = keras.backend.backend() == "tensorflow"
CASES = [
    *(zoo.functional, zoo.reloaded_from_keras, zoo.nested_base, zoo.residual_branch, zoo.subclassed_model),
    *(zoo.shared_layer, zoo.dict_inputs, zoo.several_outputs, zoo.dict_outputs, zoo.lstm_with_its_state),
    *(zoo.augmentation_dropout_and_batch_norm, zoo.masked_embedding_and_lstm, zoo.quantized),
    *([zoo.raw_strings] if TENSORFLOW else []),
]


def like(inputs, count, rng):
    if isinstance(inputs, list) and isinstance(inputs[0], str):
        words = " ".join(inputs).split()
        return np.array([" ".join(rng.choice(words, rng.integers(2, 6))) for _ in range(count)], object)

    def draw(part):
        shape = (count, *part.shape[1:])
        if part.dtype.kind == "f":
            return (part.mean() + part.std() * rng.standard_normal(shape)).astype(part.dtype)
        return rng.integers(1, part.max(), shape).astype(part.dtype) * (np.arange(5) < rng.integers(1, 6, (count, 1)))

    return tree.map_structure(draw, inputs)


def agrees(attached, model, monitor, new):
    found, frame = attached.predict(new, verbose=0), monitor.check(new).to_frame()
    np.testing.assert_allclose(found.pop("p_value"), frame["p_value"], atol=0.026)
    assert (found.pop("out_of_domain") != frame["out_of_domain"]).sum() <= 1
    expected = model.predict(new, verbose=0)
    if not isinstance(expected, dict):
        expected = dict(zip(model.output_names, expected, strict=True)) if len(found) > 1 else {"output": expected}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)


@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_every_kind_of_model_agrees_with_check_before_and_after_saving(make, rng, tmp_path):
    case = make(tmp_path)
    monitor = cl.DomainMonitor.fit(case.model, like(case.inputs, 300, rng), false_alarm_rate=0.1)
    attached, new = monitor.attach(case.model), like(case.inputs, 40, rng)
    agrees(attached, case.model, monitor, new)
    attached.save(tmp_path / "attached.keras")
    with keras.saving.custom_object_scope({"Subclassed": zoo.Subclassed}):
        agrees(cl.load(tmp_path / "attached.keras"), case.model, monitor, new)


@pytest.mark.parametrize("method", ["fused", "mahalanobis", "neighbours", "hull"])
def test_a_nan_that_a_layer_would_hide_is_flagged(rng, method):
    hide = layers.Lambda(lambda x: keras.ops.nan_to_num(x, posinf=0), output_shape=(6,))
    model = keras.Sequential([keras.Input((6,)), hide, layers.Dense(8, "relu", name="hidden"), layers.Dense(2)])
    monitor = cl.DomainMonitor.fit(model, rows(rng, 400, f0=5), layers="hidden", method=method)
    new = np.tile(np.float32([5, 0, 0, 0, 0, 0]), (4, 1))
    new[1:, 3] = np.nan, np.inf, 1e35
    found = monitor.attach(model).predict(new, verbose=0)
    assert (list(found["out_of_domain"]), list(found["p_value"][1:])) == ([False, *[True] * 3], [0, 0, 0])


def test_signals_of_any_length(rng):
    parts = layers.Conv1D(4, 3, activation="relu"), layers.GlobalAveragePooling1D(), layers.Dense(2, "softmax")
    model = keras.Sequential([keras.Input((None, 2)), *parts])
    monitor = cl.DomainMonitor.fit(model, rng.standard_normal((300, 100, 2)), false_alarm_rate=0.1)
    agrees(monitor.attach(model), model, monitor, rng.standard_normal((20, 130, 2)))


def test_the_network_runs_once_and_is_left_as_it_was(rng):
    model, calls = linear(), []
    x = keras.Input((6,))
    counted = keras.Model(x, model(layers.Lambda(lambda x: (calls.append(1), x)[1], output_shape=(6,))(x)))
    before = [set(vars(layer)) for layer in model.layers]
    attached = cl.DomainMonitor.fit(counted, rows(rng, 200)).attach(counted)
    calls.clear()
    attached(rows(rng, 3))
    assert (calls, [set(vars(layer)) for layer in model.layers], model.trainable) == ([1], before, True)


def test_refusals(rng, tmp_path):
    model = linear()
    monitor = cl.DomainMonitor.fit(model, rows(rng, 200))
    attached = monitor.attach()
    with pytest.raises(cl.ConceptLabError, match="`forward`"):
        cl.DomainMonitor.fit(cl.Probe(model, forward=model), rows(rng, 200)).attach(model)
    model.get_layer("head").bias.assign(np.ones(3))
    for write in (attached.save, attached.export):
        with pytest.raises(cl.ConceptLabError, match="weights have changed"):
            write(tmp_path / "stale.keras")


SERVE = """
import sys, numpy as np
sys.modules["conceptlab"] = None
import tensorflow as tf
exported = tf.saved_model.load("export")
np.savez("served.npz", **exported.serve(np.load("new.npy")))
"""
RELOAD = """
import conceptlab as cl, numpy as np
np.savez("served.npz", **cl.load("attached.keras").predict(np.load("new.npy")))
"""


@pytest.mark.skipif(not TENSORFLOW, reason="a SavedModel is TensorFlow's")
@pytest.mark.parametrize("script", [SERVE, RELOAD], ids=["the export, without conceptlab", "the .keras file"])
def test_in_another_process(rng, tmp_path, script):
    model, x = picture_model(layers.Rescaling(1 / 255)), rng.uniform(100, 156, (310, 8, 8, 3)).astype("float32")
    x[-1, ..., 2] += 80
    x[-2, 0, 0, 0] = np.nan
    attached = cl.DomainMonitor.fit(model, x[:300]).attach(model)
    attached.export(tmp_path / "export", verbose=False)
    attached.save(tmp_path / "attached.keras")
    np.save(tmp_path / "new.npy", x[300:])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    served = np.load(tmp_path / "served.npz")
    assert served["out_of_domain"][-2:].all()
    for name, values in attached.predict(x[300:], verbose=0).items():
        np.testing.assert_allclose(served[name], values, atol=1e-5)
