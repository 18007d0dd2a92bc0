"""Study files, from `init` to the results."""

import json
import re
import tomllib
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from models import save_pictures
from test_commands import run

import conceptlab as cl
from conceptlab.app import study_file
from conceptlab.model.runner import Runner

STUDY = """
[model]
source = "model.keras"
class_names = ["healthy", "ill"]
[table]
path = "findings.csv"
files = "image"
root = "photos"
groups = "patient"
[data]
target = "ill"
inputs = { where = "grade >= 2" }
[test]
layers = "colours"
[[concept]]
column = "redness"
expect = "raises"
[[concept]]
builtin = "blue cast"
expect = "Negligible"
"""


def red_model():
    """Its logit is red less green."""
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Rescaling(1 / 255),
            layers.GlobalAveragePooling2D(name="colours"),
            layers.Dense(1, "sigmoid"),
        ]
    )
    model.set_weights([np.float32([[10], [-10], [0]]), np.zeros(1)])
    return model


@pytest.fixture(autouse=True)
def clinic(tmp_path, monkeypatch, rng):
    """The study is in a folder of its own, and commands run from outside it."""
    monkeypatch.chdir(tmp_path)
    redness = rng.random(60)
    save_pictures(
        Path("clinic/photos"), rng.integers(50, 150, (60, 8, 8, 3)) + np.outer(redness, [80, 0, 0])[:, None, None]
    )
    columns = {
        "Image": [f"{n:03}" for n in range(60)],
        "patient": np.arange(60) // 2,
        "redness": redness,
        "grade": (4 * redness).astype(int),
    }
    pd.DataFrame(columns).to_csv("clinic/findings.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    red_model().save("clinic/model.keras")
    write(STUDY)


def write(text):
    Path("clinic/study.toml").write_text(text)


@pytest.fixture
def passes(monkeypatch):
    """The size of each batch that the network runs."""
    sizes, original = [], Runner._run
    monkeypatch.setattr(
        Runner, "_run", lambda self, batch, *rest: sizes.append(len(batch)) or original(self, batch, *rest)
    )
    return sizes


def test_a_study_gives_the_librarys_answer_and_writes_it():
    done = run("run clinic/study.toml --json")
    assert (done.exit_code, Path.cwd().name != "clinic") == (0, True)
    eyes = cl.Examples.from_table("clinic/findings.csv", files="image", groups="patient")
    concepts = [eyes.concept("redness"), cl.builtin("blue cast")]
    probe = cl.Probe(red_model(), class_names=["healthy", "ill"])
    expected = cl.tcav(
        probe, eyes.where("grade >= 2"), target="ill", concepts=concepts, background=eyes, layers="colours"
    )
    results = Path("clinic/study-results")
    assert json.loads(done.stdout) == json.loads((results / "results.json").read_text())
    assert json.loads(done.stdout)["findings"] == expected.to_dict()["findings"]
    np.testing.assert_allclose(pd.read_csv(results / "results.csv")["effect"], expected.to_frame()["effect"])
    assert "Every expectation was met" in (results / "report.html").read_text()


def test_an_unmet_expectation_exits_with_1_and_still_writes_the_report():
    write(STUDY.replace('"raises"', '"lowers"'))
    done = run("run clinic --out elsewhere")
    assert (done.exit_code, "'redness' was expected to be 'lowers'" in done.stderr) == (1, True)
    assert "Expectations not met: 1 of 2" in Path("elsewhere/report.html").read_text()


def test_a_second_run_costs_only_what_is_new(passes, rng):
    save_pictures(Path("clinic/blue"), rng.integers(50, 150, (300, 8, 8, 3)) + np.array([40, 0, 90]))
    write(
        STUDY.replace("[test]", "[test]\nmin_effect = 0.5") + '[[concept]]\nexamples = "blue"\nexpect = "negligible"\n'
    )
    first = run("run clinic --json")
    assert (first.exit_code, sum(passes) > 360) == (0, True)
    passes.clear()
    assert (run("run clinic --json").stdout, passes) == (first.stdout, [])
    save_pictures(Path("clinic/red"), rng.integers(50, 150, (9, 8, 8, 3)) + np.array([99, 0, 0]))
    write(Path("clinic/study.toml").read_text() + '[[concept]]\nexamples = "red"\n')
    assert (run("run clinic").exit_code, passes) == (0, [9])


def test_an_interrupted_run_resumes(passes, monkeypatch):
    write(STUDY.replace("[table]", "batch_size = 4\n[table]"))
    whole = run("run clinic --json").stdout
    total, counting = sum(passes), Runner._run
    write(Path("clinic/study.toml").read_text() + '[output]\ncache = "fresh"\n')
    passes.clear()

    def interrupted(*arguments):
        if sum(passes) >= total // 2:
            raise KeyboardInterrupt
        return counting(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "_run", interrupted)
        assert run("run clinic").exit_code == 130
    assert run("run clinic --json").stdout == whole
    assert sum(passes) == total


def test_every_kind_of_concept_and_several_targets(rng):
    Path("clinic/mine.py").write_text(
        "import conceptlab as cl, keras\n"
        "def probe():\n    return cl.Probe(keras.saving.load_model('model.keras'))\n"
        "def greener(pixels):\n    return pixels + [0, 20, 0]\n"
    )
    for patient in range(2):
        save_pictures(Path(f"clinic/few/{patient}"), rng.integers(256, size=(5, 8, 8, 3)))
    write("""
        model.source = "mine.py:probe"
        table = { path = "findings.csv", files = "image", root = "photos" }
        test = { layers = ["colours"], adjust_for = "patient", alpha = 0.01 }
        [data.targets]
        1 = { where = "grade >= 2" }
        "0 vs 1" = { path = "photos", limit = 10 }
        [[concept]]
        where = "grade == 3"
        expect = { 1 = "raises", "0 vs 1" = "lowers" }
        [[concept]]
        edit = "mine.py:greener"
        [[concept]]
        builtin = "red"
        versus = { path = "few", groups = "subfolder" }
        adjust = false
        [[concept]]
        name = "strong"
        builtin = "red cast"
        options = { strength = 0.3 }
    """)
    done = run("run clinic --json")
    assert done.exit_code == 0, done.stderr
    found = [(row["concept"], row["kind"], row["verdict"]) for row in json.loads(done.stdout)["findings"][:4]]
    assert found == [
        ("grade == 3", "yes/no", "raises"),
        ("greener", "edit", "lowers"),
        ("red", "relative", "inconclusive"),  # the others are two patients
        ("strong", "edit", "raises"),
    ]
    assert any(Path("clinic/.conceptlab-cache").glob("*.f32"))


@pytest.mark.parametrize(
    ("changes", "messages"),
    [
        (
            {"expect =": "expct =", "layers": "layer"},
            ["`expct` in [[concept]] 2", "'expect'", "`layer` in [test]", "'layers'"],
        ),
        ({"[table]": "[tabel]"}, ["`tabel` is not a known key", "'table'"]),
        ({"[test]\n": ""}, ["`layers` in [data] belongs under [test]"]),
        ({"{ where": "{ wher"}, ["`inputs.wher` in [data]", "'where'"]),
        ({'"raises"': '"rises"'}, ["'rises'", "'raises', 'lowers' or 'negligible'"]),
        ({"[test]": '[test]\nalpha = "0.05"'}, ["`alpha` in [test]", "a number"]),
        ({"[test]": "[test]\nalpha = 0,05"}, ["line 14", "decimal point"]),
        ({'"photos"': "photos"}, ["in quotes"]),
        ({'"photos"': "“photos”"}, ["plain quotes"]),
        ({'"photos"': '"..\\photos"'}, ["with /"]),
        ({'"photos"': '"photos\\test"'}, ["with /"]),
        ({'source = "model.keras"': ""}, ["`source` in [model] is missing"]),
        ({'column = "redness"': 'column = "redness"\nbuiltin = "red"'}, ["give one of"]),
        (
            {"model.keras": "gone.keras", "redness": "rednes", "blue cast": "blu cast"},
            ["gone.keras", "'redness'", "'blue cast'"],
        ),
        ({"findings.csv": "finding.csv"}, ["In [table]", "finding.csv"]),
        ({'expect = "raises"': 'expect = { healthy = "raises" }'}, ["no target"]),
        ({'"colours"': '"colors"'}, ["'colours'"]),
        ({'target = "ill"': 'target = "il"'}, ["'ill'"]),
        ({"[test]": '[test]\nadjust_for = ["grades"]'}, ["'grade'"]),
        ({"[test]": '[output]\nfolder = "model.keras"\n[test]'}, ["a file is in the way"]),
    ],
)
def test_mistakes_are_named_before_the_network_runs(changes, messages, passes):
    text = STUDY
    for old, new in changes.items():
        text = text.replace(old, new)
    write(text)
    done = run("run clinic/study.toml")
    assert (done.exit_code, done.stdout, passes) == (2, "", [])
    assert all(message in done.stderr for message in messages), done.stderr


def test_checking_runs_and_writes_nothing(passes):
    before = sorted(Path().rglob("*"))
    Path("clinic/study.toml").write_bytes(b"\xef\xbb\xbf" + STUDY.replace("\n", "\r\n").encode())
    assert (run("run clinic --check").exit_code, passes, sorted(Path().rglob("*"))) == (0, [], before)


def test_the_users_own_files_are_never_replaced():
    Path("results.csv").write_text("mine")
    assert "not from an earlier run" in run("run clinic --out .").stderr
    Path("results.json").write_text('{"settings": {"conceptlab": "0.1"}}')
    assert "not from an earlier run" in run("run clinic --out .").stderr
    assert "exists already" in run("init clinic").stderr
    assert "not empty" in run("demo --out clinic").stderr
    assert (Path("results.csv").read_text(), Path("clinic/study.toml").read_text()) == ("mine", STUDY)


def test_init_writes_a_valid_study_and_so_are_its_comments():
    assert run("init new/study").exit_code == 0
    study, text = study_file.read(Path("new/study/study.toml"))
    assert (study.concept[0].name, study.table) == ("striped", None)
    whole = study_file.Study.model_validate(tomllib.loads(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", text)))
    assert (len(whole.concept), whole.table.groups) == (4, "patient")
    assert "model.keras does not exist" in run("run new/study").stderr


def test_the_demo_catches_the_leak_clears_the_clean_network_and_leaves_a_study_to_edit():
    done = run("demo --json --out demo")
    assert done.exit_code == 0
    printed = json.loads(done.stdout)
    first = printed.pop("discovered")["concepts"][0]
    assert (first["suggestion"], first["verdict"]) == ("blue cast", "raises")
    assert "blue cast" in Path("demo/discovered.html").read_text()
    verdicts = {name: [row["verdict"] for row in one["findings"]] for name, one in printed.items()}
    assert verdicts == {"leaked": ["raises", "raises"], "clean": ["negligible", "negligible"]}
    assert "Every expectation was met" in Path("demo/study-results/report.html").read_text()
    study = Path("demo/study.toml")
    study.write_text(study.read_text().replace('source = "leaked', 'source = "clean'))
    done = run("run demo")
    assert (done.exit_code, "'blue cast' has a negligible effect" in done.stdout) == (1, True)
