import keras
import numpy as np
import pytest
import zoo
from keras import layers

import conceptlab as cl


def defaults(model):
    table = cl.Probe(model).layers()
    return list(table["layer"][table["default"]])


def test_a_layer_goes_by_path_ending_or_object():
    case = zoo.subclassed_block(None)
    probe = cl.Probe(case.model)
    found = [probe.activations(zoo.ROWS, [name]) for name in ("block/inner", "inner", case.model.layers[0].parts[0])]
    assert [list(one) for one in found] == [["block/inner"], ["inner"], ["inner"]]
    np.testing.assert_array_equal(found[0]["block/inner"], found[2]["inner"])


def test_the_table_lists_layers_as_they_run():
    table = cl.Probe(zoo.subclassed_block(None).model).layers()
    assert list(table["path"]) == ["block/inner", "block/outer", "block", "head"]
    assert list(table["shape"]) == [(6,), (4,), (4,), (3,)]


def test_an_ambiguous_name_is_refused():
    towers = [keras.Sequential([zoo.hidden(units=4)], name=name) for name in ("left", "right")]
    probe = cl.Probe(keras.Sequential([keras.Input((4,)), *towers, zoo.classes()]))
    with pytest.raises(cl.ConceptLabError, match="'left/hidden', 'right/hidden'"):
        probe.activations(zoo.ROWS, "hidden")
    assert "left/hidden" in list(probe.layers()["layer"])


def test_each_call_of_a_shared_layer_has_its_own_name():
    case = zoo.shared_layer(None)
    probe = cl.Probe(case.model)
    second = probe.activations(case.inputs, "twin:1")["twin:1"]
    np.testing.assert_allclose(second, np.tanh(case.inputs[1] @ case.weight.numpy()), atol=1e-5)
    with pytest.raises(cl.ConceptLabError, match=r"called 2 times\. Choose"):
        probe.activations(case.inputs, "twin")
    with pytest.raises(cl.ConceptLabError, match="no 'twin:2'"):
        probe.activations(case.inputs, "twin:2")


def test_defaults_are_block_outputs_and_never_inside_a_branch():
    x = trunk = keras.Input((8, 8, 3))
    trunk = layers.Conv2D(4, 1)(trunk)
    for block in range(4):
        branch = layers.Conv2D(4, 1, activation="relu")(layers.Conv2D(4, 1, activation="relu")(trunk))
        trunk = layers.ReLU(name=f"out{block}")(layers.Add()([trunk, branch]))
    model = keras.Model(x, zoo.classes()(layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(trunk))))
    assert defaults(model) == ["out1", "out2", "out3"]


def test_defaults_skip_a_branch_that_plain_arithmetic_joins():
    assert defaults(zoo.residual_branch(None).model) == ["trunk"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda probe: probe.activations(zoo.ROWS, "hiden"), "nearest names are 'hidden'"),
        (lambda probe: probe.activations(zoo.ROWS, [layers.Dense(2)]), "not a layer of this model"),
        (lambda probe: probe.activations(zoo.ROWS, []), "empty"),
        (lambda probe: probe.activations(zoo.ROWS[:, :3], "hidden"), r"shape \(3,\), and the model takes \(4,\)"),
        (lambda probe: probe.activations(["a", "b"], "hidden"), "takes numbers"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", 3), "out of range.*0 to 2"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", -1), "out of range"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", "dog"), "no class_names"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", 1.5), "must be a class index"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", cl.Contrast([0, 1], 1)), "both sides"),
        (lambda probe: probe.gradients(zoo.ROWS, "hidden", lambda outputs: outputs), "one real number per example"),
        (lambda probe: probe.gradients(zoo.ROWS, "head", 1), "does not depend on the layer 'head'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(cl.ConceptLabError, match=message):
        call(cl.Probe(zoo.sequential(None).model))


def test_a_head_that_says_nothing_needs_a_measure():
    with pytest.raises(cl.ConceptLabError, match="measure='margin'"):
        cl.Probe(zoo.stack(zoo.classes(None)).model).gradients(zoo.ROWS, "hidden", 1)


def test_several_outputs_need_one_chosen_and_it_must_depend_on_the_layer():
    probe = cl.Probe(zoo.several_outputs(None).model)
    with pytest.raises(cl.ConceptLabError, match="'age', 'kind'"):
        probe.gradients(zoo.ROWS, "hidden", 1)
    with pytest.raises(cl.ConceptLabError, match="does not depend on the layer 'age'"):
        probe.gradients(zoo.ROWS, "age", cl.Output("kind", 1))


def test_a_dead_gradient_is_zero_and_no_error():
    case = zoo.stack(
        layers.Dense(4, activation="relu", bias_initializer=keras.initializers.Constant(-9)), zoo.classes()
    )
    assert not cl.Probe(case.model).gradients(zoo.ROWS, "second", 1)["second"].any()


def test_nan_is_refused_in_examples_and_in_activations():
    case = zoo.sequential(None)
    spoiled = zoo.ROWS.copy()
    spoiled[3, 1] = np.nan
    with pytest.raises(cl.ConceptLabError, match="NaN or an infinity in example 3"):
        cl.Probe(case.model).activations(spoiled, "hidden")
    case.weight.assign(np.full(case.weight.shape, np.nan))
    with pytest.raises(cl.ConceptLabError, match="activations at 'hidden' are NaN"):
        cl.Probe(case.model).activations(zoo.ROWS, "hidden")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": "imagenet"}, "'0-255', '0-1'"),
        ({"resize": "fit"}, "'stretch'"),
        ({"measure": "probability"}, "'margin'"),
        ({"batch_size": 0}, "at least 1"),
        ({"class_names": "abc"}, "must be a list"),
    ],
)
def test_bad_options_list_the_good_ones(options, message):
    with pytest.raises(cl.ConceptLabError, match=message):
        cl.Probe(zoo.sequential(None).model, **options)
