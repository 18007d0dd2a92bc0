"""Models of every ordinary shape. Each case names a layer, and a weight that acts only through that layer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import conceptlab as cl

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((5, 4)).astype("float32")
PICTURES = RNG.uniform(0, 1, (5, 8, 8, 3)).astype("float32")
TOKENS = np.int32([[1, 2, 3, 0, 0], [4, 5, 0, 0, 0], [6, 1, 2, 3, 4], [2, 0, 0, 0, 0], [5, 5, 1, 0, 0]])
TEXTS = ["a good film", "bad", "a very very good plot", "not good", "the plot is bad"]


def margin(logits, target=1):
    return logits[:, target] - np.delete(logits, target, axis=1).mean(axis=1)


def logit(probabilities):
    return np.log(probabilities / (1 - probabilities))


@dataclass
class Case:
    model: Any
    inputs: Any
    layer: Any  # one name, or several whose effects add up
    weight: Any
    target: Any = 1
    measure: Callable = lambda outputs: margin(np.log(outputs))  # from the model's own outputs
    options: dict = field(default_factory=dict)


def hidden(name="hidden", units=6):
    return layers.Dense(units, activation="tanh", name=name)


def classes(activation="softmax", units=3, name="head"):
    return layers.Dense(units, activation=activation, name=name)


def stack(*top, **case):
    model = keras.Sequential([keras.Input((4,)), first := hidden(), hidden("second"), *top])
    return Case(model, ROWS, "hidden", first.kernel, **case)


def functional(_):
    x = keras.Input((4,))
    first = hidden()
    return Case(keras.Model(x, classes()(hidden("second")(first(x)))), ROWS, "hidden", first.kernel)


def sequential(_):
    return stack(classes())


def _reloaded(path):
    stack(classes()).model.save(path)
    model = keras.saving.load_model(path)
    return Case(model, ROWS, "hidden", model.get_layer("hidden").kernel)


def reloaded_from_keras(folder):
    return _reloaded(folder / "model.keras")


def reloaded_from_h5(folder):
    return _reloaded(folder / "model.h5")


def nested_base(_):
    x = keras.Input((8, 8, 3))
    conv = layers.Conv2D(4, 3, activation="tanh", name="block_1")
    name = "net_1_00" if keras.backend.backend() == "torch" else "net_1.00"  # torch forbids dots
    base = keras.Model(x, layers.Conv2D(4, 3, activation="tanh")(conv(x)), name=name)
    model = keras.Sequential([keras.Input((8, 8, 3)), base, layers.GlobalAveragePooling2D(), classes()])
    return Case(model, PICTURES, f"{name}/block_1", conv.kernel)


def residual_branch(_):
    x = keras.Input((4,))
    trunk, branch = hidden("trunk")(x), hidden("branch")
    return Case(keras.Model(x, classes()(trunk + hidden("after")(branch(trunk)))), ROWS, "branch", branch.kernel)


class Block(keras.Layer):
    def __init__(self):
        super().__init__(name="block")
        self.parts = [hidden("inner"), hidden("outer", 4)]

    def call(self, x):
        return x + self.parts[1](self.parts[0](x))


def subclassed_block(_):
    model = keras.Sequential([keras.Input((4,)), block := Block(), classes()])
    return Case(model, ROWS, "block/inner", block.parts[0].kernel)


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.block, self.head = Block(), classes(None)
        self.temperature = 1.0

    def call(self, x):
        return ops.softmax(self.head(self.block(x) / self.temperature))


def subclassed_model(_):
    (model := Subclassed())(ROWS)
    return Case(model, ROWS, "inner", model.block.parts[0].kernel)


class Untraceable(Subclassed):
    def call(self, x):
        return super().call(x if float(ops.convert_to_numpy(ops.max(x))) < 100 else 0 * x)


def model_that_branches_on_values(_):
    (model := Untraceable())(ROWS)
    return Case(model, ROWS, "inner", model.block.parts[0].kernel)


def shared_layer(_):
    a, b, twin = keras.Input((4,)), keras.Input((4,)), hidden("twin")
    model = keras.Model([a, b], classes()(layers.Concatenate()([twin(a), twin(b)])))
    return Case(model, [ROWS, ROWS[::-1] * 2], ["twin:0", "twin:1"], twin.kernel)


def dict_inputs(_):
    inputs = {"tabular": keras.Input((4,), name="tabular"), "picture": keras.Input((8, 8, 3), name="picture")}
    first = hidden()
    joined = layers.Concatenate()([first(inputs["tabular"]), layers.GlobalAveragePooling2D()(inputs["picture"])])
    return Case(keras.Model(inputs, classes()(joined)), {"tabular": ROWS, "picture": PICTURES}, "hidden", first.kernel)


def several_outputs(_):
    x, first = keras.Input((4,)), hidden()
    trunk = first(x)
    model = keras.Model(x, [classes(None, 1, "age")(trunk), classes(name="kind")(trunk)])
    return Case(model, ROWS, "hidden", first.kernel, cl.Output("kind", 1), lambda outputs: margin(np.log(outputs[1])))


def dict_outputs(_):
    x, first = keras.Input((4,)), hidden()
    trunk = first(x)
    model = keras.Model(x, {"kind": classes()(trunk), "age": classes(None, 1, "years")(trunk)})
    model.compile(loss={"kind": "sparse_categorical_crossentropy", "age": "mse"})
    return Case(model, ROWS, "hidden", first.kernel, cl.Output("age", 0), lambda outputs: outputs["age"][:, 0])


def sigmoid_positive(_):
    return stack(classes("sigmoid", 1), measure=lambda outputs: logit(outputs[:, 0]))


def sigmoid_negative(_):
    return stack(classes("sigmoid", 1), target=0, measure=lambda outputs: -logit(outputs[:, 0]))


def multi_label(_):
    return stack(classes("sigmoid"), measure=lambda outputs: logit(outputs[:, 1]))


def regression(_):
    case = stack(classes(None, 1), target=0, measure=lambda outputs: outputs[:, 0])
    case.model.compile(loss="mse")
    return case


def logits_known_by_the_loss(_):
    case = stack(classes(None), measure=margin)
    case.model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return case


def binary_logit_known_by_the_loss(_):
    case = stack(classes(None, 1), target=0, measure=lambda outputs: -outputs[:, 0])
    case.model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    return case


def _saturated(*top):
    case = stack(*top)
    case.model.get_layer("head").bias.assign([0, 25, 0])
    assert (ops.convert_to_numpy(case.model(ROWS))[:, 1] == 1).all()
    return case


def saturated_fused_softmax(_):
    return _saturated(classes())


def saturated_softmax_layer(_):
    return _saturated(classes(None), layers.Softmax())


def saturated_activation_layer(_):
    return _saturated(classes(None), layers.Activation("softmax"), layers.Flatten())


def log_softmax(_):
    return stack(classes("log_softmax"), measure=margin)


def ensemble_of_probabilities(_):
    x, first = keras.Input((4,)), hidden()
    trunk = first(x)
    model = keras.Model(x, layers.Average()([classes(name="a")(trunk), classes(name="b")(trunk)]))
    return Case(model, ROWS, "hidden", first.kernel)


def augmentation_dropout_and_batch_norm(_):
    conv = layers.Conv2D(4, 3, activation="tanh", name="conv")
    augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2)])
    top = [layers.BatchNormalization(), layers.Dropout(0.5), layers.Flatten(), classes()]
    return Case(keras.Sequential([keras.Input((8, 8, 3)), augment, conv, *top]), PICTURES, "conv", conv.kernel)


def masked_embedding_and_lstm(_):
    embedding = layers.Embedding(7, 4, mask_zero=True, name="embedding")
    model = keras.Sequential([keras.Input((5,), dtype="int32"), embedding, layers.LSTM(4), classes()])
    return Case(model, TOKENS, "embedding", embedding.embeddings)


def mask_out_of_a_nested_model(_):
    embedding = layers.Embedding(7, 4, mask_zero=True)
    encoder = keras.Sequential([embedding, hidden()], name="encoder")
    top = [layers.Bidirectional(layers.GRU(3)), classes()]
    return Case(
        keras.Sequential([keras.Input((5,), dtype="int32"), encoder, *top]), TOKENS, "encoder", embedding.embeddings
    )


def lstm_with_its_state(_):
    x, lstm = (keras.Input((5,), dtype="int32"), layers.LSTM(4, return_sequences=True, return_state=True, name="lstm"))
    sequence, _, cell = lstm(layers.Embedding(7, 4, "glorot_normal", mask_zero=True)(x))
    joined = layers.Concatenate()([layers.GlobalAveragePooling1D()(sequence), cell])
    return Case(keras.Model(x, classes()(joined)), TOKENS, "lstm", lstm.cell.kernel)


def raw_strings(_):
    vectorizer = layers.TextVectorization()
    vectorizer.adapt(TEXTS)
    embedding = layers.Embedding(20, 4, mask_zero=True, name="embedding")
    model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, embedding, layers.LSTM(4), classes()])
    return Case(model, TEXTS, "embedding", embedding.embeddings, options={"batch_size": 2})


def quantized(_):
    case = stack(classes())
    case.model.get_layer("hidden").quantize("int8")
    case.weight = case.model.get_layer("hidden").bias
    return case


def contrast_of_grades(_):
    def odds(outputs):
        return np.log(outputs[:, 2:].sum(axis=1) / outputs[:, :2].sum(axis=1))

    return stack(classes(units=5), target=cl.Contrast([2, 3, 4], [0, 1]), measure=odds)


def class_by_name(_):
    return stack(classes(), target="dog", options={"class_names": ["cat", "dog", "fox"]})


def function_of_the_outputs(_):
    def spread(outputs):
        return outputs[:, 0] ** 2 - outputs[:, 2]

    return stack(classes(None), target=spread, measure=spread)


def logit_alone(_):
    return stack(classes(None), measure=lambda outputs: outputs[:, 1], options={"measure": "logit"})


TENSORFLOW_ONLY = {raw_strings}
CASES = [
    *(functional, sequential, reloaded_from_keras, reloaded_from_h5, nested_base, residual_branch),
    *(subclassed_block, subclassed_model, model_that_branches_on_values, shared_layer, dict_inputs),
    *(several_outputs, dict_outputs, sigmoid_positive, sigmoid_negative, multi_label, regression),
    *(logits_known_by_the_loss, binary_logit_known_by_the_loss, saturated_fused_softmax),
    *(saturated_softmax_layer, saturated_activation_layer, log_softmax, ensemble_of_probabilities),
    *(augmentation_dropout_and_batch_norm, masked_embedding_and_lstm, mask_out_of_a_nested_model),
    *(lstm_with_its_state, raw_strings, quantized, contrast_of_grades, class_by_name),
    *(function_of_the_outputs, logit_alone),
]


def check_against_finite_differences(case, run, step=0.01):
    """Nudge the weight: the model's own outputs must move by gradient . (change in activations)."""
    probe = cl.Probe(case.model, **case.options)
    gradients = probe.gradients(case.inputs, case.layer, case.target)
    start = ops.convert_to_numpy(case.weight).copy()
    nudge = step * np.random.default_rng(1).standard_normal(start.shape)
    ends = []
    for weight in (start + nudge, start - nudge):
        case.weight.assign(weight)
        outputs = keras.tree.map_structure(lambda part: ops.convert_to_numpy(part).astype(float), run())
        ends.append((case.measure(outputs), probe.activations(case.inputs, case.layer)))
    measured = ends[0][0] - ends[1][0]
    changes = [gradient * (ends[0][1][name] - ends[1][1][name]) for name, gradient in gradients.items()]
    predicted = sum(change.reshape(len(measured), -1).sum(axis=1) for change in changes)
    assert np.abs(measured).max() > 1e-4
    np.testing.assert_allclose(predicted, measured, atol=5e-3 * np.abs(measured).max())
