"""What users do with a discovered concept: keep it, export it, prune it, and test it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from keras import layers
from models import linear, save_pictures
from scenes import colour_model, reviews, squares, token_ids, token_model
from test_commands import run

import conceptlab as cl

SEARCH = "discover model.keras --inputs inputs --target 1 --background background"


@pytest.fixture(scope="module")
def model():
    return colour_model()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, rng, model):
    monkeypatch.chdir(tmp_path)
    save_pictures(Path("inputs"), squares(rng, 40, red=1, green=0.7)[0])
    save_pictures(Path("background"), squares(rng, 60, red=0.1, green=0.1)[0])
    model.save("model.keras")


@pytest.fixture
def result(model):
    return cl.discover(model, "inputs", target=1, background="background")


def ask(model, concepts, inputs="inputs", background="background"):
    return cl.tcav(model, inputs, target=1, background=background, concepts=concepts, layers="cells")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_tcav_leaves_out_the_inputs_that_it_was_found_in_for_that_concept_alone(model, result, rng):
    red, other = result.concepts[0], cl.Concept("other", squares(rng, 20, green=1)[0])
    seen, both = red.found_in, ask(model, [red, other])
    feed = cl.Probe(model).feed()
    unseen = [path for path in sorted(Path("inputs").iterdir()) if not feed.read([path], "").marks()[0] & seen]
    assert len(unseen) == 20
    assert "Left out of the inputs for discovered concepts, which were found in them: 20." in both.notes
    columns = ["score", "effect", "effect_low", "presence"]
    pd.testing.assert_frame_equal(both.to_frame()[columns][:1], ask(model, [red], unseen).to_frame()[columns])
    np.testing.assert_array_equal(both.to_frame()[columns].iloc[1], ask(model, [other]).to_frame()[columns].iloc[0])
    assert both.findings[0].verdict == "raises"
    with pytest.raises(cl.ConceptLabError, match="without those that 'concept 1' was found in: 0"):
        ask(model, [red], sorted(set(Path("inputs").iterdir()) - set(unseen)))


def test_they_leave_the_background_too_and_take_their_groups_along(model, result):
    pairs = cl.Examples("inputs", groups=lambda path: int(path.stem) // 2)
    notes = ask(model, result.concepts[:1], pairs, ["inputs", "background"]).notes
    counts = [int(note.rstrip(".").split()[-1]) for note in notes if "found in them" in note]
    assert len(counts) == 2
    assert counts[0] == counts[1] > 20


def test_the_files_are_known_again_by_a_model_of_another_size(result):
    larger = colour_model(layers.AveragePooling2D(2), shape=(24, 24, 3))
    (result.concepts[0].export("red") / "keep").mkdir()
    for path in Path("red").glob("*.png"):
        path.rename(Path("red/keep", path.name))
    assert "found in them: 20." in str(ask(larger, {"red": "red"}))


def test_of_equal_table_rows_only_those_searched_are_left_out(rng):
    inputs, background = (
        pd.DataFrame(rng.random((300, 6)) < [share, *[0.5] * 5], columns=list("abcdef"), dtype=float)
        for share in (1, 0.2)
    )
    first = cl.discover(linear(), inputs, target=0, background=background).concepts[0]
    tested = cl.tcav(linear(), inputs, target=0, background=background, concepts=[first])
    assert "Left out of the inputs for discovered concepts, which were found in them: 150." in tested.notes
    assert (list(first.crops), first.crops["a"].min()) == (list("abcdef"), 1)


@pytest.mark.parametrize("source", ["folder", "text", "files"])
def test_an_exported_concept_gives_the_same_answer_and_can_be_pruned(model, result, source):
    red = result.concepts[0].rename("red")
    red.export("red")
    for name in ("02.png", "05.png"):
        Path("red", name).unlink()
    given = {"folder": Path("red"), "text": "red", "files": sorted(map(str, Path("red").glob("*.png")))}[source]
    from_files, in_memory = ask(model, {"red": given}), ask(model, [red.without(2, 5)])
    assert from_files.findings == in_memory.findings
    assert from_files.notes == in_memory.notes
    assert from_files.findings[0].examples <= len(red.crops) - 2


def test_arrays_are_exported_exactly_and_pruned_by_their_pictures(model, rng):
    inputs, background = squares(rng, 40, red=1)[0] + 0.25, squares(rng, 60)[0] + 0.25
    red = cl.discover(model, inputs, target=1, background=background).concepts[0]
    red.export("red")
    Path("red/01.jpeg").unlink()
    Path("red/03.npz").unlink()
    asked = (ask(model, {"red": one}, inputs, background) for one in ("red", red.without(1, 3)))
    folder, memory = asked
    assert folder.findings == memory.findings
    assert "not an .npz beside its picture: 2, such as 01.npz" in str(folder)
    Path("red/02.npz").write_text("oops")
    with pytest.raises(cl.ConceptLabError, match=r"02\.npz is damaged"):
        cl.Examples("red")


@pytest.mark.parametrize("source", ["word", "word/phrases.txt"])
def test_phrases_are_exported_as_lines(rng, source):
    probe, inputs, background = cl.Probe(token_model(), preprocess=token_ids), reviews(rng, 40, 1), reviews(rng, 60, 0)
    result = cl.discover(probe, inputs, target=1, background=background)
    result.save("found.cl")
    cl.load("found.cl").concepts[0].export("word")
    assert Path("word/phrases.txt").read_text().splitlines() == result.concepts[0].crops
    tested = cl.tcav(probe, inputs, target=1, background=background, concepts={"word": source})
    assert (tested.findings[-1].verdict, "found in them: 20." in str(tested)) == ("raises", True)
    assert 'rgb(255 196 0 / 1.00)">Netflix!' in result._repr_html_()


def test_exporting_never_touches_what_is_there(result):
    result.export("found")
    assert sorted(path.name for path in Path("found").iterdir()) == ["concept-1", "concept-2", "concept-3"]
    before = contents(".")
    for export in (result.export, result.concepts[0].export):
        for place, message in {
            "found": "not empty",
            "inputs": "not empty",
            "model.keras": "in the way",
            "model.keras/x": "in the way",
        }.items():
            with pytest.raises(cl.ConceptLabError, match=message):
                export(place)
    with pytest.raises(cl.ConceptLabError, match="names a model file"):
        result.save("model.keras")
    assert contents(".") == before


def test_names_stay_inside_the_folder_and_stay_text(result):
    renamed = result.rename({"concept 1": "../<b>=red", "concept 2": "=1+1"})
    assert (result.concepts[0].name, renamed["=1+1"].importance) == ("concept 1", result.concepts[1].importance)
    assert sorted(path.name for path in renamed.export("out").iterdir()) == ["1-1", "b-red", "concept-3"]
    renamed.to_html("page.html")
    renamed.to_csv("table.csv")
    assert "<b>" not in Path("page.html").read_text()
    assert '"\'=1+1"' in Path("table.csv").read_text()
    for names, message in (
        ({"concept 1": "concept 2"}, "own name"),
        ({"concept 9": "x"}, "nearest"),
        ({"concept 1": ""}, "text"),
    ):
        with pytest.raises(cl.ConceptLabError, match=message):
            result.rename(names)
    with pytest.raises(cl.ConceptLabError, match="Rename them"):
        result.rename({"concept 1": "A", "concept 2": "a"}).export("clash")


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ("[]", "damaged"), ('{"format": 2}', "newer")])
def test_a_damaged_manifest_is_not_passed_over(result, text, message):
    (result.concepts[0].export("red") / "conceptlab-concept.json").write_text(text)
    with pytest.raises(cl.ConceptLabError, match=message):
        cl.Examples("red")


@pytest.mark.parametrize("method", ["factors", "segments"])
def test_a_saved_result_is_whole(model, method):
    result = cl.discover(model, "inputs", target=1, background="background", method=method).rename({"concept 1": "red"})
    result.save("found.cl")
    again = cl.load("found.cl")
    assert (again.to_dict(), again._repr_html_()) == (result.to_dict(), result._repr_html_())
    assert ask(model, [again["red"]]).to_dict() == ask(model, [result["red"]]).to_dict()
    np.testing.assert_array_equal(
        again["red"].locate("inputs", model=cl.load("model.keras")), result["red"].locate("inputs")
    )
    with pytest.raises(cl.ConceptLabError, match="model=model"):
        again["red"].locate("inputs")
    other = colour_model()
    other.layers[-1].bias.assign([5])
    with pytest.raises(cl.ConceptLabError, match="other weights"):
        again["red"].locate("inputs", model=other)


def test_opening_a_result_loads_no_keras(result):
    result.save("found.cl")
    code = "import sys, conceptlab as cl; print(cl.load('found.cl')); sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0


def test_the_command_and_then_a_study(result):
    done = run(f"{SEARCH} --json --export found --html report.html --csv t.csv --save r.cl")
    assert json.loads(done.stdout)["concepts"] == result.to_dict()["concepts"] == cl.load("r.cl").to_dict()["concepts"]
    assert Path("report.html").read_text().count("<img") > 30
    Path("study.toml").write_text(
        '[model]\nsource = "model.keras"\n[data]\ntarget = 1\ninputs = "inputs"\nbackground = "background"\n'
        '[[concept]]\nexamples = "found/concept-1"\nexpect = "raises"\n'
    )
    done = run("run")
    assert (done.exit_code, "found in them: 20." in done.stdout, "passed over" in done.stdout) == (0, True, False)
    for options, message in {
        "--export found": "not empty",
        "--save model.keras": "overwrite",
        "--n-concepts 0": "whole",
    }.items():
        done = run(f"{SEARCH} {options}")
        assert (done.exit_code, message in done.stderr) == (2, True)


def test_the_command_takes_a_table():
    files = [str(path) for folder in ("inputs", "background") for path in sorted(Path(folder).iterdir())]
    pd.DataFrame({"image": files, "sick": [1] * 40 + [0] * 60, "patient": np.arange(100) // 2}).to_csv(
        "all.csv", index=False
    )
    done = run(
        "discover model.keras --inputs all.csv --where 'sick == 1' --background all.csv --files image "
        "--groups patient --target 1 --known red=inputs"
    )
    assert "The model relies on 'concept 1'" in done.stdout
    assert "found in 20 inputs, and tested on 20 others" in done.stdout
