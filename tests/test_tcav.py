"""The concept test, on models whose right answers are known."""

from contextlib import nullcontext

import keras
import numpy as np
import pandas as pd
import pytest
import zoo
from keras import layers
from models import MARGIN, linear, numpy, picture_model, rows, save_pictures
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Lasso, RidgeClassifier

import conceptlab as cl
from conceptlab.concepts.classifiers import classifier

COLUMNS = (
    "target concept layer score accuracy effect effect_low effect_high presence reliance p_value p_adjusted verdict"
)


@pytest.fixture
def ask(rng):
    question = {"inputs": rows(rng, 60, f0=3), "target": 0, "background": rows(rng, 400), "layers": "hidden"}
    probe = cl.Probe(linear())

    def ask(concepts, model=probe, **changes):
        return cl.tcav(model, concepts=concepts, **question | changes)

    vars(ask).update(question)
    return ask


def only(result):
    (finding,) = result.findings
    return finding


def test_a_narrow_layer_that_confuses_two_concepts_is_not_believed_on_reliance(rng):
    total = layers.Dense(1, kernel_initializer="ones", name="narrow")
    model = keras.Sequential(
        [keras.Input((4,)), layers.Identity(name="wide"), total, layers.Dense(1, kernel_initializer="ones")]
    )
    shown, absent, inputs, background = (rng.normal(size=(300, 4)) + 3 * np.eye(5)[j, :4] for j in (0, 1, 0, 4))

    def relied_on(names):
        concepts = {"shown": shown, "absent": absent}
        probe = cl.Probe(model, measure="output")
        result = cl.tcav(probe, inputs, target=0, concepts=concepts, background=background, layers=names)
        return {row.concept for row in result.findings if row.relied_on}

    assert relied_on(["narrow"]) == {"shown", "absent"}
    assert relied_on(["wide", "narrow"]) == {"shown"}


def test_used_opposed_and_ignored_concepts(ask, rng):
    concepts = {"used": rows(rng, 50, f0=3), "opposed": rows(rng, 50, f1=3), "ignored": rows(rng, 3000, f2=3)}
    background = rows(rng, 3000)
    result = ask(concepts, background=background)
    frame = result.to_frame()
    assert list(frame) == COLUMNS.split()
    assert list(frame["verdict"]) == ["raises", "lowers", "negligible"]
    expected = [MARGIN @ (examples.mean(axis=0) - background.mean(axis=0)) for examples in concepts.values()]
    np.testing.assert_allclose(frame["effect"], expected, atol=1e-4)
    np.testing.assert_allclose(frame["presence"], [1, 0, 0], atol=0.2)
    np.testing.assert_allclose(frame["reliance"], frame["effect"] * frame["presence"])
    np.testing.assert_allclose(frame["accuracy"], 0.93, atol=0.06)  # two normals three deviations apart
    assert list(frame["score"][:2]) == [1, 0]
    assert result.targets[0].band == pytest.approx(0.2 * (background @ MARGIN).std(ddof=1), rel=1e-4)
    assert [sentence.split(":")[0] for sentence in result.sentences] == [
        "The model relies on 'used' for class 0",
        "'opposed' would lower class 0, but these inputs hardly show it",
        "'ignored' has a negligible effect on class 0",
    ]


def test_a_small_sample_is_inconclusive_and_says_how_many_would_settle_it(ask, rng):
    examples = rows(rng, 12, f2=3)
    examples[:, :2] += ask.background[:, :2].mean(axis=0) - examples[:, :2].mean(axis=0)
    found = only(ask({"c": examples}))
    assert found.verdict == "inconclusive"
    more = int(found.reason.split("about ")[1].split(" more concept examples")[0])
    enough = np.tile(examples, (1 + more // 12, 1))
    assert only(ask({"c": enough})).verdict == "negligible"
    assert only(ask({"c": enough[: len(enough) // 36 * 12]})).verdict == "inconclusive"


def test_min_effect_sets_what_matters(ask, rng):
    examples = rows(rng, 300, f0=1)
    assert [only(ask({"c": examples}, min_effect=least)).verdict for least in (None, 5)] == ["raises", "negligible"]


def test_order_and_company_change_nothing(ask, rng):
    a, b = ask.background[:30], rows(rng, 20, f2=1)
    alone = ask({"b": b}).to_frame().drop(columns="p_adjusted")
    together = ask({"a": a, "b": b[::-1]}, inputs=ask.inputs[::-1], background=rng.permutation(ask.background))
    pd.testing.assert_frame_equal(together.to_frame().drop(columns="p_adjusted")[1:].reset_index(drop=True), alone)
    assert (together.findings[0].others, together.findings[0].left_out) == (370, 30)
    assert ask({"b": b}, rng=1).findings[0].p_value != alone["p_value"][0]


def test_several_targets_and_layers_match_single_questions(ask, rng):
    concepts, others = {"c": rows(rng, 40, f0=2)}, rows(rng, 30, f0=-3)
    contrast = cl.Contrast([1, 2], 0)
    result = ask(concepts, inputs={0: ask.inputs, contrast: others}, target=None, layers=["hidden", "first"])
    frame = result.to_frame()
    assert list(zip(frame["target"], frame["layer"], strict=True)) == [
        (t, one) for t in (0, "1,2 vs 0") for one in ("first", "hidden")
    ]
    assert frame["effect"][3] == pytest.approx(only(ask(concepts, inputs=others, target=contrast)).effect)
    assert frame["effect"][3] == pytest.approx(-frame["effect"][1], rel=1e-4)
    np.testing.assert_allclose(frame["p_adjusted"], 4 * frame["p_value"])


def test_a_relative_concept_is_compared_with_its_own_others(ask, rng):
    ours, theirs = rows(rng, 40, f0=1), rows(rng, 40, f0=4)
    found = only(ask([cl.Concept("c", ours, versus=theirs)]))
    assert found.effect == pytest.approx(MARGIN @ (ours.mean(axis=0) - theirs.mean(axis=0)), abs=1e-4)
    assert (found.verdict, found.score) == ("lowers", 0)


def test_a_group_is_one_unit(ask, rng):
    patients = np.repeat(
        rows(rng, 3, f0=1) * np.float32([0.1, 1, 1, 1, 1, 1]) + np.float32([1, 0, 0, 0, 0, 0]), 30, axis=0
    )
    grouped = only(ask({"c": cl.Examples(patients, groups=np.arange(90) // 30)}))
    loose = only(ask({"c": patients}))
    assert grouped.effect == pytest.approx(loose.effect)
    assert grouped.effect_high - grouped.effect > 5 * (loose.effect_high - loose.effect)
    assert grouped.p_value > loose.p_value
    assert "single group" in only(ask({"c": cl.Examples(patients, groups=["a"] * 90)})).reason


def test_too_few_groups_to_reach_alpha_is_inconclusive(ask, rng):
    ours, theirs = (cl.Examples(rows(rng, 40, f0=shift), groups=shift + np.arange(40) % 3) for shift in (9, 0))
    found = only(ask([cl.Concept("c", ours, versus=theirs)]))
    assert found.verdict == "inconclusive"
    assert "too few independent" in found.reason


@pytest.mark.parametrize("grouped", [False, True])
def test_many_inputs_give_the_exact_mean_gradient(rng, grouped):
    model = zoo.sequential(None).model
    inputs, concept, background = (
        rng.standard_normal((count, 4)) + shift for count, shift in ((602, 0), (300, 1), (700, 0))
    )
    probe = cl.Probe(model)
    examples = cl.Examples(inputs, groups=np.arange(602) // 2 if grouped else None)
    found = only(cl.tcav(probe, examples, target=1, concepts={"c": concept}, background=background, layers="hidden"))
    ours, theirs = (probe.activations(one, "hidden")["hidden"].mean(axis=0) for one in (concept, background))
    derivatives = probe.gradients(inputs, "hidden", 1)["hidden"] @ (ours - theirs)
    assert found.effect == pytest.approx(derivatives.mean(), abs=1e-5)
    assert found.score == pytest.approx((derivatives > 0).mean(), abs=0.12)


def test_an_input_is_not_evidence_for_a_concept_that_it_is_in(rng):
    # Here gradient = 2 x activation, so in 200 dimensions an input lines up with itself and with nothing else.
    model = keras.Sequential([keras.Input((200,)), layers.Identity(name="wide"), layers.Lambda(lambda x: x * x)])
    inputs, background = rng.standard_normal((20, 200)), rng.standard_normal((200, 200))
    found = only(
        cl.tcav(
            model,
            inputs,
            target=lambda y: keras.ops.sum(y, 1),
            concepts={"c": inputs},
            background=background,
            layers="wide",
        )
    )
    assert found.effect_low < 0 < found.effect_high < 10  # counting those pairs would give 400 / 20


def saturating():
    """Feature 0 raises the output by up to 4 and then no more; feature 1 adds to it freely."""
    x = keras.Input((6,))
    hidden = layers.Identity(name="hidden")(x)
    return cl.Probe(keras.Model(x, keras.ops.clip(hidden[:, :1], 0, 4) + hidden[:, 1:2]), measure="output")


def test_saturation_is_not_called_negligible_and_the_path_sees_through_it(ask, rng):
    scale = np.float32([0.01, 1, 1, 1, 1, 1])
    eight = np.float32([8, 0, 0, 0, 0, 0])
    question = {"model": saturating(), "inputs": rows(rng, 40) * scale + eight, "background": rows(rng, 900) * scale}
    concepts = {"c": rows(rng, 900) * scale + eight}
    local = only(ask(concepts, **question))
    assert abs(local.effect) < 0.2
    assert (local.verdict, "saturated" in local.reason) == ("inconclusive", True)
    path = only(ask(concepts, gradient="path", **question))
    assert path.effect == pytest.approx(4, abs=0.25)
    assert path.verdict == "raises"


@pytest.mark.parametrize("cav", ["svm", "logistic", RidgeClassifier(), Lasso(0.05)])
def test_the_cav_changes_only_score_and_accuracy(ask, rng, cav):
    concepts = {"c": rows(rng, 50, f0=3), "d": rows(rng, 50, f1=3)}
    mean, other = ask(concepts).to_frame(), ask(concepts, cav=cav, runs=20).to_frame()
    pd.testing.assert_frame_equal(other.drop(columns=["score", "accuracy"]), mean.drop(columns=["score", "accuracy"]))
    np.testing.assert_allclose(other["score"], [1, 0], atol=0.15)
    assert (other["accuracy"] > 0.8).all()


@pytest.mark.parametrize("estimator", [RidgeClassifier(), Lasso(0.05)])
def test_a_classifier_in_a_wide_layer_is_the_one_fitted_on_activations(rng, estimator):
    model = keras.Sequential([keras.Input((200,)), layers.Identity(name="wide"), zoo.hidden(units=30), zoo.classes()])
    inputs, concept, background = (rng.standard_normal((count, 200)).astype("float32") for count in (200, 20, 20))
    result = cl.tcav(
        model, inputs, target=0, concepts={"c": concept}, background=background, layers="wide", cav=estimator, runs=2
    )
    direction = estimator.fit(np.vstack([concept, background]), np.repeat([1, -1], 20)).coef_.ravel()
    assert only(result).score == pytest.approx(
        (cl.Probe(model).gradients(inputs, "wide", 0)["wide"] @ direction > 0).mean(), abs=0.01
    )
    assert classifier(estimator).works_on_gram == isinstance(estimator, RidgeClassifier)


def test_copies_of_a_picture_count_once_and_files_equal_arrays(rng, tmp_path):
    inputs, concept, background = (rng.integers(256, size=(count, 8, 8, 3), dtype="uint8") for count in (8, 10, 30))
    model = picture_model(layers.Rescaling(1 / 255))
    folder = save_pictures(save_pictures(tmp_path / "concept", concept), concept[:4], ".bmp")
    (folder / "LICENSE.txt").write_text("")
    files = cl.tcav(model, inputs, target=0, concepts={"c": folder}, background=background)
    assert files.notes == (
        "Files passed over in the concept 'c', as not pictures: 1, such as LICENSE.txt.",
        "Copies counted once in the concept 'c': 4.",
    )
    arrays = cl.tcav(model, inputs, target=0, concepts={"c": concept}, background=background)
    pd.testing.assert_frame_equal(files.to_frame(), arrays.to_frame(), atol=1e-5)


def test_a_target_that_the_model_does_not_predict_is_said_first(ask, rng):
    concepts = {"c": rows(rng, 20)}
    assert str(ask(concepts, target=1)).startswith("Warning: the model predicts class 1 for only")
    assert not ask(concepts).warnings


def test_an_edit_is_the_measured_change(rng):
    model = picture_model(layers.Rescaling(1 / 255))
    inputs, background = (rng.integers(256, size=(count, 8, 8, 3), dtype="uint8") for count in (20, 30))

    def blue(pixels):
        pixels[..., 2] += 200  # in place, and past what a byte holds
        return pixels

    result = cl.tcav(model, inputs, target=1, concepts=[cl.Concept.from_edit("blue", blue)], background=background)
    before, after = (numpy(model(one)) for one in (inputs.astype("float32"), blue(inputs.astype("float32"))))
    for found in result.findings:
        assert found.effect == pytest.approx((zoo.margin(np.log(after)) - zoo.margin(np.log(before))).mean(), abs=1e-4)
        assert found.probability_change == pytest.approx((after - before)[:, 1].mean(), abs=1e-4)
        assert found.verdict == ("raises" if found.effect > 0 else "lowers")


def set_to(feature, value):
    return lambda row: np.where(np.arange(6) == feature, value, row)


def test_an_edit_that_the_model_ignores_is_negligible(ask):
    found = only(ask([cl.Concept.from_edit("c", set_to(4, 9))]))
    assert (found.effect, found.p_value, found.verdict) == (0, 1, "negligible")


def test_unchanged_examples_are_left_out_and_counted(ask):
    inputs = ask.inputs.copy()
    inputs[:25, 0] = 5
    found = only(ask([cl.Concept.from_edit("c", set_to(0, 5))], inputs=inputs))
    assert (found.examples, found.left_out) == (35, 25)
    assert found.effect == pytest.approx(2 * (5 - inputs[25:, 0].mean()), abs=1e-4)


def test_a_stamp_that_every_input_already_has_is_still_caught(ask):
    result = ask([cl.Concept.from_edit("stamp", set_to(0, 5))], inputs=set_to(0, 5)(ask.inputs))
    assert only(result).relied_on
    assert "measured on the background" in result.notes[0]


def test_an_edit_that_only_the_background_feels_is_not_negligible(ask, rng):
    found = only(
        ask(
            [cl.Concept.from_edit("c", lambda row: row + 3 * np.eye(6)[0])],
            model=saturating(),
            inputs=rows(rng, 30, f0=9),
        )
    )
    assert (found.effect, found.verdict) == (0, "inconclusive")


def test_an_edit_of_one_input_among_several(rng):
    model = zoo.dict_inputs(None).model
    examples = {"tabular": rng.standard_normal((30, 4)), "picture": rng.uniform(size=(30, 8, 8, 3))}

    def question(**which):
        concepts = [cl.Concept.from_edit("up", lambda row: row + 1, **which)]
        return cl.tcav(model, examples, target=1, concepts=concepts, background=examples, layers="hidden")

    before, after = (
        zoo.margin(np.log(numpy(model(examples | {"tabular": examples["tabular"] + step})))) for step in (0, 1)
    )
    assert only(question(input="tabular")).effect == pytest.approx((after - before).mean(), abs=1e-4)
    with pytest.raises(cl.ConceptLabError, match=r"input= one of \['picture', 'tabular'\]"):
        question()


def test_a_word_swap_is_oriented_and_a_two_way_function_is_refused():
    model = keras.Sequential([keras.Input((2,)), layers.Identity(name="words"), layers.Dense(1, activation="sigmoid")])
    model.set_weights([np.float32([[-1], [1]]), np.zeros(1)])
    probe = cl.Probe(
        model,
        preprocess=lambda texts: np.float32(
            [[word in text.lower().split() for word in ("he", "she")] for text in texts]
        ),
    )
    texts = [f"{who} heard number {number}" for number in range(10) for who in ("He", "she", "the shell")]

    def question(edit):
        return only(
            cl.tcav(
                probe, texts, target=1, concepts=[cl.Concept.from_edit("she", edit)], background=texts, layers="words"
            )
        )

    found = question({"he": "she"})
    assert (found.effect, found.verdict, found.examples, found.left_out) == (2, "raises", 20, 10)
    with pytest.raises(cl.ConceptLabError, match="cancel"):
        question(
            lambda text: " ".join(
                {"He": "She", "She": "He", "he": "she", "she": "he"}.get(word, word) for word in text.split()
            )
        )


def test_a_two_way_edit_of_a_column_is_refused(ask, rng):
    inputs = set_to(3, rng.integers(2, size=(60, 1)))(ask.inputs)
    with pytest.raises(cl.ConceptLabError, match="cancel"):
        ask([cl.Concept.from_edit("flip", lambda row: set_to(3, 1 - row[3])(row))], inputs=inputs)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has string tensors")
def test_texts_of_any_length_give_one_answer_at_any_batch_size(rng):
    model = zoo.raw_strings(None).model

    def texts(count, *first):
        return [" ".join([*first, *rng.choice(["a", "film", "plot", "is"], rng.integers(1, 9))]) for _ in range(count)]

    question = {
        "inputs": texts(10),
        "concepts": {"good": texts(12, "good")},
        "background": texts(40),
        "layers": "embedding",
    }
    small, large = (cl.tcav(cl.Probe(model, batch_size=size), target=1, **question).to_frame() for size in (3, 64))
    pd.testing.assert_frame_equal(small, large, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": "hiden"}, "nearest names are 'hidden'"),
        ({"target": 7}, "out of range"),
        ({"target": None}, "Give a target"),
        ({"target": [0, 1]}, "dict from each"),
        ({"concepts": {"c": np.zeros((3, 6))}}, "Too few examples in the concept 'c': 3"),
        ({"concepts": {"c": np.zeros((9, 5))}}, r"concept 'c'.*shape \(5,\)"),
        ({"concepts": {"c": np.r_[np.zeros((400, 6)), np.full((1, 6), np.nan)]}}, "NaN or an infinity in example 400"),
        ({"concepts": {"c": []}}, "empty"),
        ({"concepts": {"c": ["a", np.nan]}}, "hold nan, which is not a text"),
        ({"concepts": {}}, "not empty"),
        ({"concepts": {"c": 5}}, "Cannot take examples from a"),
        ({"concepts": [cl.Concept("c", np.eye(6))] * 2}, "2 concepts are named"),
        ({"concepts": [cl.Concept.from_edit("c", lambda row: row)]}, "does not change"),
        ({"concepts": [cl.Concept.from_edit("c", lambda row: row[:2])]}, "must return an array of shape"),
        ({"background": cl.Examples(np.eye(6), groups=[1, 2])}, "2 labels for 6 examples"),
        ({"background": np.eye(6)}, "once those of 'c' are taken out: 0"),
        ({"inputs": np.zeros((1, 6))}, "Too few examples in the inputs"),
        ({"cav": "lda"}, "'mean', 'svm', 'logistic'"),
        ({"cav": RandomForestClassifier(2)}, "not a linear estimator"),
        ({"gradient": "integrated"}, "'local', 'path'"),
        ({"runs": 0}, "runs=0"),
        ({"alpha": 5}, "between 0 and 1"),
        ({"alpha": 1e-9}, "Raise alpha"),
        ({"min_effect": -1}, "at least 0"),
        ({"rng": None}, "rng=None"),
    ],
)
def test_bad_input_is_refused_before_any_batch_runs(ask, monkeypatch, changes, message):
    monkeypatch.delattr("conceptlab.model.runner.Runner._run")
    with pytest.raises(cl.ConceptLabError, match=message):
        ask(**{"concepts": {"c": np.eye(6)}} | changes)


def test_a_layer_after_the_logits_is_refused(ask):
    with pytest.raises(cl.ConceptLabError, match="does not depend on the layer 'head'"):
        ask({"c": np.eye(6)}, layers="head")


def test_a_concept_that_goes_round_a_layer_is_not_cleared_there(ask, rng):
    x, deep, wide = keras.Input((6,)), layers.Dense(1), layers.Dense(1)
    total = layers.Add(name="total")([deep(zoo.hidden()(x)), wide(x)])
    model = keras.Model(x, layers.Activation("sigmoid")(total))
    model.set_weights([0 * weight for weight in model.get_weights()])
    deep.kernel.assign(deep.kernel + 1)
    wide.kernel.assign(MARGIN[:, None])
    concepts = {"c": rows(rng, 30, f0=3)}
    by_default, in_branch = (only(ask(concepts, model, target=1, layers=name)) for name in (None, "hidden"))
    assert (by_default.layer, by_default.verdict) == ("total", "raises")
    assert (in_branch.effect, in_branch.verdict) == (0, "inconclusive")


def test_rows_are_known_in_another_set_with_or_without_group_labels(ask):
    concept = cl.Examples(ask.background[:50], groups=range(50))
    assert only(ask({"c": concept})).left_out == 50
    assert only(ask({"c": concept}, background=cl.Examples(ask.background, groups=range(400)))).left_out == 50
    assert only(ask({"c": concept}, background=cl.Examples(ask.background, groups=range(400, 800)))).left_out == 0


def test_a_difference_that_reverses_within_groups_is_inconclusive(ask, rng):
    # 25 of 200 patients run high. Only they have the concept, and within each of them it lowers the margin.
    patients = np.repeat(np.arange(200), 4)
    background = rows(rng, 800) / 100 + np.outer((patients < 25) * (4 + patients % 5), np.eye(6)[0])
    concept = background[:100] + np.eye(6)[1] / 10
    concept, background = cl.Examples(concept, groups=patients[:100]), cl.Examples(background, groups=patients)
    found = only(ask({"c": concept}, background=background))
    assert (found.effect_low > 0, found.p_value < 0.05, found.verdict) == (True, True, "inconclusive")


def test_an_edit_that_moves_examples_both_ways_is_not_negligible(ask, rng):
    found = only(ask([cl.Concept.from_edit("c", set_to(0, 0))], inputs=rows(rng, 1000)))
    assert (abs(found.effect) < found.band, found.verdict, "both directions" in found.reason) == (
        True,
        "inconclusive",
        True,
    )


def test_sets_on_different_pixel_scales_are_refused(rng, tmp_path):
    pixels = rng.integers(256, size=(8, 8, 8, 3))
    question = {"target": 0, "background": pixels / 255}
    edit = cl.Concept.from_edit("c", lambda picture: picture + 25)
    for preprocess, concept in (("0-1", save_pictures(tmp_path, pixels)), (None, pixels), (None, edit)):
        with pytest.raises(cl.ConceptLabError, match="as if already scaled"):
            cl.tcav(cl.Probe(picture_model(), preprocess=preprocess), pixels / 255, concepts={"c": concept}, **question)


def test_a_preprocess_that_mixes_examples_is_refused(ask):
    with pytest.raises(cl.ConceptLabError, match="whole batch"):
        ask({"c": np.eye(6)}, cl.Probe(linear(), preprocess=lambda batch: batch - batch.mean()))


def test_a_regression_is_never_negated(ask, rng):
    concepts = {"c": rows(rng, 20, f0=3)}
    plain, bounded = (
        keras.Sequential([keras.Input((6,)), layers.Identity(name="hidden"), layers.Dense(1, activation)])
        for activation in (None, "sigmoid")
    )
    for model in (plain, bounded):
        model.set_weights([MARGIN[:, None], np.zeros(1)])
        model.compile(loss="mse")
    assert only(ask(concepts, cl.Probe(plain, measure="logit"))).verdict == "raises"
    assert only(ask(concepts, bounded, target=1)).verdict == "raises"
    with pytest.raises(cl.ConceptLabError, match="Use target=1"):
        ask(concepts, bounded)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has string tensors")
def test_a_model_that_feels_its_padding_is_probed_as_one_batch_but_not_questioned():
    vectorizer = layers.TextVectorization()
    vectorizer.adapt(zoo.TEXTS)
    top = [layers.Embedding(20, 4, "glorot_normal"), layers.GlobalAveragePooling1D(), zoo.classes()]
    model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, *top])
    found = cl.Probe(model, batch_size=2).activations(zoo.TEXTS, "head")["head"]
    np.testing.assert_allclose(found, model(keras.ops.convert_to_tensor(zoo.TEXTS)), atol=1e-6)
    with pytest.raises(cl.ConceptLabError, match="output_sequence_length"):
        cl.tcav(model, zoo.TEXTS, target=0, concepts={"c": zoo.TEXTS}, background=zoo.TEXTS * 3)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow has string tensors")
@pytest.mark.parametrize("masked", [False, True])
def test_padding_is_judged_by_every_output_of_a_fixed_shape_and_by_none_that_is_per_token(masked):
    (vectorizer := layers.TextVectorization()).adapt(zoo.TEXTS)
    words = layers.Embedding(20, 4, "glorot_normal", mask_zero=masked)(
        vectorizer(text := keras.Input((), dtype="string"))
    )
    grid = layers.Reshape((2, 2))(layers.GlobalAveragePooling1D(name="pooled")(words))
    probe = cl.Probe(keras.Model(text, [grid, keras.ops.sum(words, axis=-1)]))
    feed = probe.feed()
    with nullcontext() if masked else pytest.raises(cl.ConceptLabError, match="output_sequence_length"):
        assert probe.runner(feed, [feed.read(zoo.TEXTS, "the texts")], "pooled").widths == {"pooled": 4}


def test_an_edit_of_whole_numbers_may_give_fractions_for_some(ask, rng):
    inputs = rng.integers(9, size=(40, 6))
    found = only(ask([cl.Concept.from_edit("c", lambda row: row + (0.5 if row[1] % 2 else 1))], inputs=inputs))
    assert found.effect == pytest.approx(np.where(inputs[:, 1] % 2, 0.5, 1).mean())


def test_an_edit_takes_no_versus():
    with pytest.raises(cl.ConceptLabError, match="`versus` goes only with examples"):
        cl.Concept("c", edit=np.negative, versus=np.eye(6))


def test_a_background_of_the_target_alone_is_warned_of(rng):
    inputs = rows(rng, 40, f0=6)
    warned = [
        cl.tcav(linear(), inputs, target=0, concepts={"used": rows(rng, 20, f0=3)}, background=background).warnings
        for background in (inputs, rows(rng, 40))
    ]
    assert ["100% of the background" in "".join(warnings) for warnings in warned] == [True, False]


def test_words_that_the_model_does_not_know_are_not_cleared(rng):
    def counts(texts):
        return np.float32([[text.split().count(word) for word in ("she", "he", "a", "b", "c", "d")] for text in texts])

    texts = [" ".join(rng.choice(["she", "he", "a", "b"], 30)) for _ in range(200)]
    unknown = cl.Concept("unknown", [f"x{n}" for n in range(20)], versus=[f"y{n}" for n in range(20)])
    (row,) = cl.tcav(
        cl.Probe(linear(), preprocess=counts), texts, target=0, concepts=[unknown], background=texts, layers="hidden"
    ).findings
    assert (row.verdict, "unknown words" in row.reason) == ("inconclusive", True)


def test_a_small_spot_under_max_pooling_gets_its_whole_effect(rng):
    model = keras.Sequential(
        [
            keras.Input((12, 12, 1)),
            keras.layers.Conv2D(1, 1, name="conv"),
            keras.layers.GlobalMaxPooling2D(name="peak"),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )
    model.set_weights([np.ones((1, 1, 1, 1)), np.zeros(1), np.ones((1, 1)), np.zeros(1)])
    pictures, spotted = rng.random((400, 144)), np.arange(400) < 200
    pictures[spotted, rng.integers(144, size=200)] = 5
    eyes = cl.Examples(pictures.reshape(-1, 12, 12, 1), columns={"spot": spotted})
    question = {"target": 1, "concepts": [eyes.concept("spot")], "background": eyes}
    last = cl.tcav(model, eyes.where("spot"), **question).findings[-1]
    assert (last.layer, last.effect, last.output_change) == (
        "peak",
        pytest.approx(4, abs=0.05),
        pytest.approx(4, abs=0.05),
    )
    assert "outputs" in cl.tcav(model, eyes.where("spot"), **question, layers="conv").sentences[0]


def test_an_edit_that_changes_only_a_handful_of_the_inputs_is_measured_on_the_background(rng):
    inputs = rows(rng, 100)
    inputs[6:, 0] = 3
    result = cl.tcav(
        linear(), inputs, target=0, concepts=[cl.Concept.from_edit("c", set_to(0, 3))], background=rows(rng, 200)
    )
    assert {row.verdict for row in result.findings} == {"raises"} and "on the background" in " ".join(result.notes)
