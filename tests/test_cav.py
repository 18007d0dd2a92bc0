import numpy as np
import pytest
import zoo
from models import linear, rows

import conceptlab as cl


def test_the_mean_cav_is_the_difference_of_means_and_sorts_inputs(rng):
    model, concept, background = linear(), rows(rng, 300, f2=4), rows(rng, 400)
    cav = cl.fit_cav(model, concept, background=background)
    difference = concept.mean(axis=0) - background.mean(axis=0)
    assert (cav.layer, cav.accuracy > 0.95) == ("hidden", True)
    np.testing.assert_allclose(cav.vector, difference / np.linalg.norm(difference), atol=1e-5)
    assert [cav.score(model, one).mean() for one in (background, concept)] == pytest.approx([0, 1], abs=1e-5)
    assert list(cav.sort(model, np.outer([1, 3, 2], np.eye(6)[2])).index) == [1, 2, 0]


def test_no_signal_gives_chance_accuracy(rng):
    assert cl.fit_cav(linear(), rows(rng, 250), background=rows(rng, 250)).accuracy == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("cav", ["mean", "svm", "logistic"])
def test_every_kind_of_cav_and_concept_finds_the_planted_direction(rng, cav):
    concepts = [
        cl.Concept("plain", rows(rng, 100, f2=5)),
        cl.Concept("relative", rows(rng, 100, f1=9), versus=rows(rng, 100, f1=9, f2=-5)),
        cl.Concept.from_edit("edit", lambda row: row + 5 * np.eye(6)[2]),
    ]
    for concept in concepts:
        assert cl.fit_cav(linear(), concept, background=rows(rng, 100), layer="first", cav=cav).vector[2] > 0.8


def test_a_saved_cav_serves_the_reloaded_model_and_no_other(rng, tmp_path):
    case = zoo.reloaded_from_keras(tmp_path)
    cav = cl.fit_cav(case.model, rng.normal(1, 1, (20, 4)), background=rng.normal(0, 1, (40, 4)))
    cav.save(tmp_path / "concept.cav")
    loaded, model = cl.load(tmp_path / "concept.cav"), zoo.keras.saving.load_model(tmp_path / "model.keras")
    model.layers[0].trainable = False
    np.testing.assert_allclose(loaded.score(model, zoo.ROWS), cav.score(case.model, zoo.ROWS))
    case.weight.assign(case.weight + 1)
    with pytest.raises(cl.ConceptLabError, match="other weights"):
        loaded.score(case.model, zoo.ROWS)


def test_a_cav_refuses_another_scaling(rng):
    model = linear()
    cav = cl.fit_cav(cl.Probe(model, preprocess="0-1"), rows(rng, 20, f0=3), background=rows(rng, 20))
    with pytest.raises(cl.ConceptLabError, match="fitted with preprocess='0-1'"):
        cav.score(model, rows(rng, 3))
