import json
import math
import subprocess
import sys
import zipfile
from dataclasses import FrozenInstanceError, replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conceptlab as cl
from conceptlab.concepts.finding import Finding, TargetSummary
from conceptlab.data import archive

ROW = Finding(3, "blue", "last", 1, 0.9, 2, 1, 3, 0.8, 1.6, 0.001, 0.002, "raises", relied_on=True, band=0.3)
ELSEWHERE = {"layer": "early", "relied_on": False}


def result(*findings):
    return cl.TCAVResult(
        findings,
        (TargetSummary(3, "class 3", "margin", 20, 1.0, 0.3, 4),),
        (),
        {"background": 9, "draws": 9999, "alpha": 0.05},
    )


def test_sentences_say_where_layers_disagree():
    (text,) = result(replace(ROW, verdict="negligible", **ELSEWHERE), ROW).sentences
    assert text.startswith("The model relies on 'blue' for class 3")
    assert text.endswith("the layers disagree (negligible at early; raises at last).")
    (text,) = result(replace(ROW, layer="early"), replace(ROW, verdict="lowers", relied_on=False)).sentences
    assert "relies" not in text


def test_one_inconclusive_layer_keeps_a_concept_from_being_cleared():
    unsure = replace(ROW, verdict="inconclusive", reason="chance could explain it", **ELSEWHERE)
    found = result(unsure, replace(ROW, verdict="negligible", relied_on=False))
    assert found.sentences[0].startswith("Cannot tell")
    with pytest.raises(cl.ExpectationError, match=r"(?s)is 'inconclusive' at early.*does not settle"):
        found.expect({"blue": "negligible"})
    with pytest.raises(cl.ExpectationError, match="is 'raises'") as caught:
        result(unsure, ROW).expect({"blue": "negligible"})
    assert "does not settle" not in str(caught.value)


@pytest.mark.parametrize("expected", [{"bleu": "raises"}, {"blue": "up"}, {(4, "blue"): "raises"}, {}])
def test_an_expectation_that_checks_nothing_is_bad_input(expected):
    result(ROW).expect({"blue": "raises", (3, "blue"): "raises"})
    with pytest.raises(cl.ConceptLabError) as caught:
        result(ROW).expect(expected)
    assert not isinstance(caught.value, cl.ExpectationError)


def test_a_result_is_frozen():
    with pytest.raises(FrozenInstanceError):
        result(ROW).findings = ()


def test_the_plot_shows_each_effect_and_interval():
    ax = result(ROW, replace(ROW, effect=-1, effect_low=-2, effect_high=0.5, verdict="inconclusive")).plot()
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [2, -1]
    assert [one.get_segments()[0][:, 0].tolist() for one in ax.collections] == [[1, 3], [-2, 0.5]]


def test_a_users_text_stays_text(tmp_path):
    found = result(replace(ROW, concept="<script>$\\oops$\x1b[2J"))
    found.to_html(tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), found._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script" not in page
    assert "\x1b" not in str(found)


@given(st.text(min_size=1), st.one_of(st.just(math.nan), st.floats(-1e9, 1e9)))
def test_saving_and_loading_loses_nothing(tmp_path_factory, name, number):
    path = tmp_path_factory.getbasetemp() / "result"
    saved = result(replace(ROW, concept=name, presence=number, effect_low=number))
    saved.save(path)
    pd.testing.assert_frame_equal(cl.load(path).to_frame(details=True), saved.to_frame(details=True))
    assert str(cl.load(path)) == str(saved)
    json.dumps(saved.to_dict(), allow_nan=False)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    result(ROW).save(tmp_path / "result")
    with pytest.raises(cl.ConceptLabError, match="No space"), archive.replacing(tmp_path / "result") as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert cl.load(tmp_path / "result").findings[0].effect == 2
    assert len(list(tmp_path.iterdir())) == 1


def test_damaged_missing_and_newer_files_are_named(tmp_path):
    result(ROW).save(path := tmp_path / "result")
    path.write_bytes(path.read_bytes().replace(b'"raises"', b'"lowers"'))
    with pytest.raises(cl.ConceptLabError, match="damaged"):
        cl.load(path)
    with zipfile.ZipFile(path, "w") as newer:
        newer.writestr("contents.json", '{"format": 99}')
    with pytest.raises(cl.ConceptLabError, match="Upgrade"):
        cl.load(path)
    with pytest.raises(cl.ConceptLabError, match="does not exist"):
        cl.load(tmp_path / "missing")


def test_importing_help_and_loading_a_result_leave_keras_unloaded(tmp_path):
    result(ROW).save(tmp_path / "result")
    script = (
        "import sys, conceptlab as cl, conceptlab.app.cli as cli; print(cl.load('result'));"
        "cli.main(['test', '--help'], standalone_mode=False); print({'keras', 'tensorflow'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.endswith("set()\n")
