import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from keras import layers
from models import linear, picture_model, rows, save_pictures

import conceptlab as cl
from conceptlab.app.cli import main

QUESTION = "--inputs inputs.npy --target 0 --concept used.npy --background background.npy"


def run(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    for name, examples in {
        "inputs": rows(rng, 20, f0=3),
        "used": rows(rng, 20, f0=3),
        "background": rows(rng, 80),
    }.items():
        np.save(name, examples)
    linear().save("model.keras")
    Path("mine.py").write_text(
        "import conceptlab as cl, models, numpy as np\n"
        "def probe():\n    print('loading')\n    return cl.Probe(models.linear(), class_names=['a', 'b', 'c'])\n"
        "def pool():\n    return np.load('background.npy')\n"
        "def nudge(row):\n    return row + np.eye(6)[1]\n"
        "def broken():\n    raise KeyError('weights')\n"
    )


@pytest.mark.parametrize("model", ["model.keras", "model.h5", "mine.py:probe"])
def test_the_command_gives_the_librarys_answer(model):
    linear().save("model.h5")
    done = run(f"test {model} {QUESTION} --json --save out.cl --html out.html --expect used=raises")
    assert done.exit_code == 0
    expected = cl.tcav(linear(), "inputs.npy", target=0, concepts={"used": "used.npy"}, background="background.npy")
    assert (
        json.loads(done.stdout)["findings"] == expected.to_dict()["findings"] == cl.load("out.cl").to_dict()["findings"]
    )
    assert "relies on" in Path("out.html").read_text()


def test_names_contrasts_edits_and_relative_concepts():
    done = run(
        "test model.keras --inputs inputs.npy --target 'a vs b,c' --class-names a,b,c --background mine.py:pool "
        "--concept low=background.npy --versus low=used.npy --edit mine.py:nudge --layer first --json"
    )
    found = [
        (row["target"], row["concept"], row["kind"], row["verdict"]) for row in json.loads(done.stdout)["findings"]
    ]
    assert found == [("a vs b,c", "low", "relative", "lowers"), ("a vs b,c", "nudge", "edit", "lowers")]


def test_folders_of_pictures(rng):
    picture_model().save("pictures.keras")
    for name in ("cats", "furry", "other"):
        save_pictures(Path(name), rng.integers(256, size=(8, 8, 8, 3)))
    command = "test pictures.keras --inputs cats --target 0 --concept furry/ --background other"
    assert "does not scale pixels itself" in run(command).stderr
    assert "'furry'" in run(f"{command} --preprocess -1-1").stdout


def test_an_unmet_expectation_exits_with_1():
    done = run(f"test model.keras {QUESTION} --expect used=negligible")
    assert (done.exit_code, "relies on 'used'" in done.stdout, "expected to be" in done.stderr) == (1, True, True)


def test_layers():
    assert run("layers model.keras").stdout.split("\n")[2].split() == ["hidden", "Dense", "(6,)", "yes"]
    assert [row["layer"] for row in json.loads(run("layers mine.py:probe --json").stdout)] == [
        "first",
        "hidden",
        "head",
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("layers missing.keras", "does not exist"),
        ("layers cut.keras", "damaged"),
        ("layers cut.h5", "damaged"),
        ("layers used.npy", "not a model"),
        ("layers mine.py", "mine.py:function"),
        ("layers mine.py:prob", "nearest are 'probe'"),
        ("layers mine.py:broken", "KeyError"),
        ("layers mine.py:pool", "must be a Keras 3 model"),
        (f"test mine.py:probe {QUESTION} --measure logit", "set measure on that Probe"),
        (f"test model.keras {QUESTION} --layer hiden", "'hidden'"),
        (f"test model.keras {QUESTION} --expect usd=raises", "nearest are 'used'"),
        (f"test model.keras {QUESTION} --concept nowhere", "not a file or folder"),
        (f"test model.keras {QUESTION} --save nowhere/out", "does not exist"),
    ],
)
def test_mistakes_exit_with_2_and_a_message(command, message):
    for name in ("cut.keras", "cut.h5"):
        Path(name).write_bytes(Path("model.keras").read_bytes()[:900])
    done = run(command)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("name", ["lambda.keras", "lambda.h5"])
def test_code_in_a_model_file_is_not_run(name):
    picture_model(layers.Lambda(lambda x: x / 255)).save(name)
    done = run(f"layers {name}")
    assert (done.exit_code, "file.py:function" in done.stderr) == (2, True)


def test_a_crash_or_a_missing_backend_does_not_look_like_a_failed_expectation(monkeypatch):
    monkeypatch.setattr(cl, "tcav", lambda *_, **__: 1 / 0)
    crashed = run(f"test model.keras {QUESTION}")
    assert crashed.exit_code == 3 and "ZeroDivisionError" in crashed.stderr
    monkeypatch.setenv("KERAS_BACKEND", "pytorch")
    command = [sys.executable, "-m", "conceptlab", "layers", "model.keras"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "KERAS_BACKEND must be" in done.stderr and "Traceback" not in done.stderr
