import keras
import numpy as np
import pytest
import zoo
from keras import layers
from models import numpy

import conceptlab as cl

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


@pytest.mark.parametrize("build", zoo.CASES)
def test_gradients_match_finite_differences(build, tmp_path):
    if build in zoo.TENSORFLOW_ONLY and not ON_TENSORFLOW:
        pytest.skip("only TensorFlow has string tensors")
    case = build(tmp_path)
    inputs = keras.ops.convert_to_tensor(case.inputs) if build is zoo.raw_strings else case.inputs
    zoo.check_against_finite_differences(case, lambda: case.model(inputs, training=False))


@pytest.mark.parametrize("build", zoo.CASES)
def test_every_model_has_default_layers_that_its_target_depends_on(build, tmp_path):
    if build in zoo.TENSORFLOW_ONLY and not ON_TENSORFLOW:
        pytest.skip("only TensorFlow has string tensors")
    case = build(tmp_path)
    probe = cl.Probe(case.model, **case.options)
    gradients = probe.gradients(case.inputs, None, case.target)
    table = probe.layers(case.inputs)
    assert list(gradients) == list(table["layer"][table["default"]])
    assert all(gradient.any() for gradient in gradients.values())


def test_activations_are_the_layers_outputs():
    case = zoo.sequential(None)
    kernel, bias = case.model.get_layer("hidden").get_weights()
    found = cl.Probe(case.model, batch_size=2).activations(zoo.ROWS, ["hidden", "head"])
    np.testing.assert_allclose(found["hidden"], np.tanh(zoo.ROWS @ kernel + bias), atol=1e-5)
    np.testing.assert_allclose(found["head"], numpy(case.model(zoo.ROWS)), atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_matches_float32(policy):
    def build(dtype):
        return keras.Sequential(
            [
                keras.Input((8, 8, 3)),
                layers.Conv2D(4, 3, activation="tanh", name="conv", dtype=dtype),
                layers.GlobalAveragePooling2D(dtype=dtype),
                # So small that unscaled float16 gradients would lose most of their digits.
                layers.Dense(3, name="head", dtype=dtype, kernel_initializer=keras.initializers.RandomNormal(0, 1e-4)),
                layers.Activation("softmax", dtype="float32"),
            ]
        )

    full, half = build("float32"), build(policy)
    half.set_weights(full.get_weights())
    expected, found = (cl.Probe(model).gradients(zoo.PICTURES, "conv", 1)["conv"] for model in (full, half))
    assert found.dtype == np.float32
    np.testing.assert_allclose(
        found, expected, atol=(2e-3 if policy == "mixed_float16" else 2e-2) * np.abs(expected).max()
    )


def test_logits_are_found_when_every_probability_is_zero_or_one():
    case = zoo.stack(zoo.classes())
    expected = cl.Probe(case.model).gradients(zoo.ROWS, "hidden", 0)["hidden"]
    case.model.get_layer("head").bias.assign([0, 500, 0])
    np.testing.assert_allclose(cl.Probe(case.model).gradients(zoo.ROWS, "hidden", 0)["hidden"], expected, atol=1e-5)


def test_a_layer_that_passes_its_input_on_gets_only_its_own_gradient():
    x = keras.Input((4,))
    head = zoo.classes(None, 1)
    model = keras.Model(x, head(layers.Add()([layers.Dropout(0.5, name="drop")(x), x])))
    found = cl.Probe(model, measure="output").gradients(zoo.ROWS, "drop", 0)["drop"]
    np.testing.assert_allclose(found, np.tile(numpy(head.kernel).T, (5, 1)), atol=1e-6)


def test_forward_runs_a_model_with_no_call():
    class Parts(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = zoo.hidden(), zoo.classes()

    model = Parts()

    def forward(batch):
        return model.decoder(model.encoder(batch))

    forward(zoo.ROWS)
    case = zoo.Case(model, zoo.ROWS, "hidden", model.encoder.kernel, options={"forward": forward})
    zoo.check_against_finite_differences(case, lambda: forward(zoo.ROWS))


@pytest.mark.skipif(not ON_TENSORFLOW, reason="tf.function")
def test_a_call_that_is_already_a_traced_graph():
    import tensorflow as tf

    class Traced(zoo.Subclassed):
        @tf.function
        def call(self, x):
            return keras.ops.softmax(self.head(self.block(x)))

    model = Traced()
    model.head(model.block(zoo.ROWS))
    model.built = True
    zoo.check_against_finite_differences(
        zoo.Case(model, zoo.ROWS, "inner", model.block.parts[0].kernel), lambda: model(zoo.ROWS)
    )
    assert not tf.config.functions_run_eagerly()


@pytest.mark.parametrize("bias", [0, 24], ids=["unsaturated", "saturated"])
def test_a_tensor_that_only_looks_like_the_logits_is_not_taken_for_them(bias):
    x, head = keras.Input((4,)), zoo.classes(None, 1)
    model = keras.Model(x, keras.ops.sigmoid(head(layers.Identity(name="hidden")(x)) / 2))
    model.set_weights([np.full((4, 1), 0.1), np.full(1, bias)])
    found = cl.Probe(model, measure="logit").gradients(zoo.ROWS, "hidden", 1)["hidden"]
    np.testing.assert_allclose(found, 0.05, rtol=0.05)


def test_small_logits_are_not_taken_for_probabilities():
    case = zoo.stack(zoo.classes(None, 1), measure=lambda outputs: outputs[:, 0], options={"measure": "logit"})
    head = case.model.get_layer("head")
    head.set_weights([head.get_weights()[0] / 10, np.full(1, 0.5)])
    zoo.check_against_finite_differences(case, lambda: case.model(zoo.ROWS))


def test_small_logits_are_not_taken_for_probabilities_when_another_head_runs_last():
    x, flag = keras.Input((4,)), zoo.classes(None, 1, "flag")
    logit = flag(layers.Identity(name="hidden")(x))
    model = keras.Model(x, [logit, zoo.classes(name="kind")(zoo.hidden("after")(logit))])
    model.compile(loss=[keras.losses.BinaryCrossentropy(from_logits=True), "sparse_categorical_crossentropy"])
    flag.set_weights([np.full((4, 1), 0.01), np.full(1, 0.5)])
    found = cl.Probe(model).gradients(zoo.ROWS, "hidden", cl.Output("flag", 1))["hidden"]
    np.testing.assert_allclose(found, 0.01, rtol=1e-4)
