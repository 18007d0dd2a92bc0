"""The model is left as it was found, and nothing stale is ever served."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import zoo
from keras import layers
from models import linear, numpy, rows
from threadpoolctl import threadpool_info

import conceptlab as cl
from conceptlab.model import cache
from conceptlab.model.runner import Runner
from conceptlab.model.shadow import shadowed


def shadows(model):
    return [
        layer.name
        for layer in model.layers
        if "call" in vars(layer) or hasattr(getattr(layer, "activation", 0), "__wrapped__")
    ]


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that go through the network."""
    sizes, run = [], Runner._run
    monkeypatch.setattr(Runner, "_run", lambda self, batch, *rest: sizes.append(len(batch)) or run(self, batch, *rest))
    return sizes


def test_the_model_is_unchanged_even_after_an_error():
    model = zoo.augmentation_dropout_and_batch_norm(None).model
    before, state, config = (
        numpy(model(zoo.PICTURES, training=False)),
        [numpy(one) for one in model.variables],
        model.get_config(),
    )
    cl.Probe(model).gradients(zoo.PICTURES, "conv", 1)
    with pytest.raises(cl.ConceptLabError):
        cl.Probe(model, forward=lambda batch: model(batch) + None).gradients(zoo.PICTURES, "conv", 1)
    assert not shadows(model)
    assert model.get_config() == config
    assert all(np.array_equal(numpy(now), then) for now, then in zip(model.variables, state, strict=True))
    np.testing.assert_allclose(model.predict(zoo.PICTURES, verbose=0), before, atol=1e-6)


def test_another_thread_passes_through_a_shadow_and_does_not_keep_it():
    model = zoo.sequential(None).model
    before = numpy(model(zoo.ROWS))
    with (
        shadowed([(model.get_layer("hidden"), "call", lambda original, x, **_: 0 * original(x))]),
        ThreadPoolExecutor(1) as pool,
    ):
        assert not np.allclose(numpy(model(zoo.ROWS)), before)
        first_traced_now = pool.submit(model.predict, zoo.ROWS, verbose=0).result()
    np.testing.assert_allclose(first_traced_now, before, atol=1e-6)
    np.testing.assert_allclose(model.predict(zoo.ROWS, verbose=0), before, atol=1e-6)


def test_probes_and_predictions_at_once():
    model = zoo.sequential(None).model
    outputs, gradients = numpy(model(zoo.ROWS)), cl.Probe(model).gradients(zoo.ROWS, "hidden", 1)["hidden"]
    with ThreadPoolExecutor(4) as pool:
        probed = [pool.submit(cl.Probe(model).gradients, zoo.ROWS, "hidden", 1) for _ in range(6)]
        while not all(job.done() for job in probed):
            np.testing.assert_allclose(numpy(model(zoo.ROWS)), outputs, atol=1e-6)
    for job in probed:
        np.testing.assert_allclose(job.result()["hidden"], gradients, atol=1e-6)
    assert not shadows(model)


@pytest.mark.parametrize("make", [lambda: layers.Dropout(0.5), layers.BatchNormalization])
def test_a_layer_stuck_in_training_is_refused_and_learns_nothing(make):
    class Stuck(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = make()

        def call(self, x):
            return self.inner(x, training=True)

    model = zoo.stack(Stuck(), zoo.classes()).model
    state = [numpy(one) for one in model.variables]
    with pytest.raises(cl.ConceptLabError, match="training mode"):
        cl.Probe(model).activations(zoo.ROWS, "hidden")
    assert all(np.array_equal(numpy(now), then) for now, then in zip(model.variables, state, strict=True))


def test_global_seeds_and_the_disk_are_left_alone(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = linear()
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]  # noqa: NPY002
    cl.tcav(model, rows(rng, 9), target=0, concepts={"c": rows(rng, 9)}, background=rows(rng, 30), cav="svm", runs=3)
    assert (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]) == before  # noqa: NPY002
    assert not list(tmp_path.iterdir())


def test_a_second_question_runs_only_its_new_examples(rng, passes):
    probe, inputs, background = cl.Probe(linear()), rows(rng, 20), rows(rng, 100)
    cl.tcav(probe, inputs, target=0, concepts={"a": rows(rng, 12, f0=3)}, background=background)
    assert sum(passes) == 132
    passes.clear()
    cl.tcav(probe, inputs, target=0, concepts={"b": rows(rng, 15, f1=3)}, background=background[::-1])
    assert sum(passes) == 15


def test_changes_to_weights_settings_or_preprocessing_are_seen():
    case = zoo.subclassed_model(None)
    scale = [1]
    probe = cl.Probe(case.model, preprocess=lambda batch: batch * scale[0])

    def agrees():
        logits = probe.activations(zoo.ROWS, "head")["head"]
        return np.allclose(numpy(keras.ops.softmax(logits)), numpy(case.model(zoo.ROWS * scale[0])), atol=1e-5)

    assert agrees()
    case.weight.assign(2 * case.weight)
    assert agrees()
    case.model.temperature = 3.0
    assert agrees()
    scale[0] = 2
    assert agrees()


def test_a_folder_outlasts_the_probe_and_survives_damage(rng, tmp_path, passes):
    model, examples = linear(), rows(rng, 10)
    cl.Probe(model, cache=tmp_path).activations(examples, "hidden")
    next(tmp_path.iterdir()).write_bytes(b"x" * 40)
    passes.clear()
    np.testing.assert_allclose(cl.Probe(model, cache=tmp_path).activations(examples, "hidden")["hidden"], examples)
    assert sum(passes) == 1


def test_a_full_cache_stays_bounded_and_still_serves_what_it_holds(rng, monkeypatch, passes):
    monkeypatch.setattr(cache, "MOST_BYTES", 60_000)
    probe, examples = cl.Probe(linear(), batch_size=8), rows(rng, 100)
    probe.activations(examples, "hidden")
    passes.clear()
    np.testing.assert_allclose(probe.activations(examples, "hidden")["hidden"], examples)
    assert 40 < sum(passes) < 60


def test_results_and_examples_do_not_share_memory_with_the_probe(rng):
    def in_place(batch):
        batch *= 2
        return batch

    probe, examples = cl.Probe(linear(), preprocess=in_place), rows(rng, 4)
    kept = examples.copy()
    probe.activations(examples, "hidden")["hidden"][:] = 0
    np.testing.assert_array_equal(examples, kept)
    np.testing.assert_allclose(probe.activations(examples, "hidden")["hidden"], 2 * kept)


def test_a_change_in_code_or_hidden_settings_is_seen(tmp_path):
    model = linear(None)
    for factor in (1, 5):
        forward = functools.partial(lambda batch, k: model(k * batch), k=factor)
        found = cl.Probe(model, forward=forward, cache=tmp_path).activations(np.eye(6), "hidden")["hidden"]
        np.testing.assert_allclose(found, factor * np.eye(6))


@pytest.mark.parametrize("code", ["ops.minimum(x, 300.0)", "ops.minimum(x, LIMIT)", "(x + ops.stop_gradient(x)) / 2"])
def test_an_edit_to_a_layer_is_seen_though_no_trial_batch_shows_it(tmp_path, code):
    def gradients(body, limit, **options):
        exec(f"def call(self, x): return {body}", scope := {"ops": keras.ops, "LIMIT": limit, "__name__": "mine"})
        own = type("Own", (keras.Layer,), {"call": scope["call"]})(name="own")
        steps = [
            keras.layers.Identity(name="hidden"),
            own,
            keras.layers.Dense(1, kernel_initializer="ones", name="out"),
        ]
        model = keras.Sequential([keras.Input((2,), name="in"), *steps], name="model")
        return cl.Probe(model, measure="output", **options).gradients(np.full((2, 2), 500.0), "hidden", 0)["hidden"]

    before = gradients("ops.minimum(x, LIMIT)", 900.0, cache=tmp_path)
    files = set(tmp_path.iterdir())
    assert (gradients("ops.minimum(x, LIMIT)", 900.0, cache=tmp_path) == before).all() and set(
        tmp_path.iterdir()
    ) == files
    after = gradients(code, 300.0, cache=tmp_path)
    assert (after == gradients(code, 300.0)).all() and (after < before).all()


def test_one_question_leaves_most_of_a_large_set_out_of_memory(rng, monkeypatch, passes):
    monkeypatch.setattr(cache, "_FEW_BYTES", 0)
    probe, examples = cl.Probe(linear()), rows(rng, 1500)
    probe.expect_one_question()
    for _ in range(2):
        np.testing.assert_allclose(probe.activations(examples, "hidden")["hidden"], examples)
    assert sum(passes) == 2 * 1500 - 1024


def test_named_and_ordered_inputs_are_not_mistaken_for_each_other():
    z, a = keras.Input((1,), name="z"), keras.Input((1,), name="a")
    probe = cl.Probe(keras.Model([z, a], layers.Subtract(name="gap")([z, a])))
    zeros, ones = np.zeros((2, 1)), np.ones((2, 1))
    assert (probe.activations({"z": zeros, "a": ones}, "gap")["gap"] == -1).all()
    assert (probe.activations((ones, zeros), "gap")["gap"] == 1).all()


def test_questions_in_several_threads_share_a_probe_and_restore_the_blas_threads(rng):
    probe, before = cl.Probe(zoo.model_that_branches_on_values(None).model, batch_size=8), threadpool_info()
    inputs, concept, background = (rng.standard_normal((count, 4)) for count in (10, 10, 40))

    def effect(_):
        return cl.tcav(probe, inputs, target=1, concepts={"c": concept}, background=background).findings[0].effect

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(effect, range(8))) == pytest.approx([effect(0)] * 8, abs=1e-5)
    assert all(library in threadpool_info() for library in before)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has tf.function")
def test_a_model_that_has_predicted_still_runs_as_a_graph():
    model = keras.Sequential([keras.Input((4,)), zoo.hidden(), zoo.classes()])
    model.predict(zoo.ROWS, verbose=0)
    assert not cl.Probe(model).network().own_graphs
