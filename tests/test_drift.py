"""A monitor's verdict on a whole batch, and the pages and commands that give it."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from keras import layers
from models import linear, picture_model, rows, save_pictures
from test_commands import run

import conceptlab as cl
from conceptlab.stats import drift

HOSTILE = "=<script>alert(1)<"


@pytest.fixture(scope="module")
def probe():
    return cl.Probe(linear())


@pytest.fixture
def monitor(probe, rng):
    return cl.DomainMonitor.fit(probe, rows(rng, 3000))


def test_a_drift_with_no_outlier_and_the_concept_that_it_follows(monitor, probe, rng):
    cavs = [
        cl.fit_cav(probe, cl.Concept(name, rows(rng, 2000, **{name: 2})), background=rows(rng, 2000), layer="hidden")
        for name in ("f1", "f2")
    ]
    result, control = (monitor.check(rows(rng, 600, f2=shift), cavs=cavs) for shift in (-0.4, 0))
    assert (result.drifted, result.too_many, control.drifted) == (True, False, False)
    assert result.directions[["concept", "moved"]].values.tolist() == [["f2", True], ["f1", False]]
    assert result.directions["shift"][0] == pytest.approx(-0.4 / 2, abs=0.07)
    assert result.directions["share"][0] > 0.5 > 5 * result.directions["share"][1]
    assert "moved away from 'f2'" in " ".join(result.sentences)
    assert not control.directions["moved"].any()
    control.expect_in_domain()
    with pytest.raises(cl.ExpectationError, match="has drifted"):
        result.expect_in_domain()


def test_the_test_holds_its_level_with_skewed_features(rng):
    def smallest():
        features = rng.lognormal(size=(80, 30)) @ np.triu(np.ones((30, 30)))
        found = drift.moves([features, features[:, :3]], features[:, 0], features[:, 1:3], 20, 1, rng)
        return min(*found.layers, found.scores), found.directions.min()

    rates = (np.array([smallest() for _ in range(500)]) <= 0.1).mean(axis=0)
    np.testing.assert_allclose(rates, 0.1, atol=0.045)


def test_one_wild_input_neither_makes_a_drift_nor_hides_one(monitor, rng):
    wild = rows(rng, 1, f3=1e6)
    quiet, moved = (monitor.check(np.r_[wild, rows(rng, 150, f3=shift)]) for shift in (0, 0.7))
    assert (quiet.drifted, quiet.too_many, quiet.out_of_domain[0], moved.drifted) == (False, False, True, True)
    with pytest.raises(cl.ExpectationError, match="an input is flagged"):
        quiet.expect_in_domain(every=True)


def test_a_wider_spread_is_drift_and_the_training_data_is_not(probe, rng):
    x = rows(rng, 2000)
    monitor = cl.DomainMonitor.fit(probe, x, calibration=rows(rng, 999))
    assert (monitor.check(1.25 * rows(rng, 400)).drifted, monitor.check(x).drifted) == (True, False)


def test_a_group_counts_once(probe, rng):
    def patients(count, each):
        return rows(rng, count).repeat(each, axis=0) + 0.01 * rows(rng, count * each), np.arange(count * each) // each

    x, groups = patients(600, 2)
    monitor = cl.DomainMonitor.fit(probe, cl.Examples(x, groups=groups))
    new, groups = patients(10, 40)
    strangers, grouped = monitor.check(new), monitor.check(cl.Examples(new, groups=groups))
    assert (strangers.drifted, grouped.drifted, grouped.units) == (True, False, 10)
    assert "give their groups" in strangers.notes[0]
    few = monitor.check(cl.Examples(new[:80], groups=groups[:80]))
    assert few.drifted is None
    assert "too few independent examples" in few.sentences[-1]


def test_cavs_that_do_not_fit(probe, rng):
    monitor, new = cl.DomainMonitor.fit(probe, rows(rng, 200), layers="hidden"), rows(rng, 20)
    other = linear()
    other.get_layer("head").bias.assign(np.ones(3))
    for message, cav in {
        r"watches \['hidden'\]": cl.fit_cav(probe, new + 1, background=new, layer="first"),
        "other weights": cl.fit_cav(other, new + 1, background=new, layer="hidden"),
        "what fit_cav returns": "blue",
    }.items():
        with pytest.raises(cl.ConceptLabError, match=message):
            monitor.check(new, cavs=cav)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_a_result_is_saved_whole(probe, rng, tmp_path, count):
    monitor, new = cl.DomainMonitor.fit(probe, rows(rng, 300), method="hull"), rows(rng, count, f0=9)
    new[0] = np.nan
    result = monitor.check(new, cavs=cl.fit_cav(probe, rows(rng, 20, f0=2), background=rows(rng, 20)))
    result.save(tmp_path / "result.cl")
    loaded = cl.load(tmp_path / "result.cl")
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert (repr(loaded), loaded.to_dict(), loaded._repr_html_()) == (
        repr(result),
        result.to_dict(),
        result._repr_html_(),
    )


@pytest.fixture
def project(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    picture_model(layers.Rescaling(1 / 255)).save("model.keras")
    for name, count, cast in (("train", 300, 0), ("usual", 30, 0), ("blue", 30, 60)):
        save_pictures(Path(name), rng.integers(100, 156, size=(count, 8, 8, 3)) + np.array([0, 0, cast]))
    Path("blue/000.png").rename(f"blue/{HOSTILE}.png")
    assert "flags about 1%" in run("monitor fit model.keras --examples train --out monitor.cl").stdout


CHECK = "monitor check model.keras --monitor monitor.cl --examples"


def test_the_commands_exit_codes(project):
    shutil.copy("blue/001.png", "usual/odd.png")
    commands = [f"{CHECK} usual", f"{CHECK} usual --any", f"{CHECK} blue", f"{CHECK} nowhere"]
    assert [run(command).exit_code for command in commands] == [0, 1, 1, 2]
    found = json.loads(run(f"{CHECK} blue --json --csv table.csv --save result.cl").stdout)
    assert (found["drifted"], found["too_many"], len(found["inputs"])) == (True, True, 30)
    assert cl.load("result.cl").sentences == found["sentences"]
    with Path("table.csv").open(encoding="utf-8-sig") as file:
        assert [row["out_of_domain"] for row in csv.DictReader(file)] == ["True"] * 30

    picture_model(layers.Rescaling(1 / 255)).save("other.keras")
    for message, command in {
        "other weights": "monitor check other.keras --monitor monitor.cl --examples usual",
        "holds no monitor": "monitor check model.keras --monitor result.cl --examples usual",
        "would overwrite": f"{CHECK} usual --save monitor.cl",
        "names a model file": "monitor fit model.keras --examples train --out model.keras",
        "--out would overwrite": "monitor fit model.keras --examples result.cl --out result.cl",
        "Give 88 more": "monitor fit model.keras --examples usual --out small.cl",
    }.items():
        done = run(command)
        assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


def test_labels_from_class_folders(project):
    Path("both").mkdir()
    for name in ("train", "blue"):
        Path(name).rename(f"both/{name}")
    done = run("monitor fit model.keras --examples both --labels subfolder --out monitor.cl --json")
    assert json.loads(done.stdout)["settings"]["classes"] == 2


def test_the_commands_on_a_table(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    linear().save("model.keras")
    table = pd.DataFrame(rows(rng, 440), columns=list("abcdef")).assign(
        patient=np.arange(440) // 2, kind=["x", "y"] * 220
    )
    table[:400].to_csv("train.csv", index=False, sep=";", decimal=",")
    table[400:].assign(b=table["b"].mask(table.index == 403)).to_csv("new.csv", index=False)
    columns = "--groups patient " + " ".join(f"--feature {name}" for name in "abcdef")
    fitted = run(f"monitor fit model.keras --examples train.csv --labels kind --out monitor.cl --json {columns}")
    assert [json.loads(fitted.stdout)["settings"][name] for name in ("held_out", "classes")] == [99, 2]
    done = run(f"{CHECK} new.csv --groups patient --json")
    assert (done.exit_code, json.loads(done.stdout)["inputs"][3]["out_of_domain"]) == (1, True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_in_a_browser(project):
    from playwright.sync_api import sync_playwright

    Path("few").mkdir()
    for path in sorted(Path("blue").iterdir())[-6:]:
        shutil.copy(path, "few")
    run(f"{CHECK} few --html report.html")
    with sync_playwright() as playwright:
        page, messages = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True), []
        page.on("console", lambda message: messages.append(message.text))
        page.goto(Path("report.html").resolve().as_uri())
        assert (messages, page.locator("script").count(), page.locator("figure").count()) == ([], 0, 24)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert f"flagged: {HOSTILE}" in page.inner_text("body")
        assert page.inner_text(".warning").startswith("Out of domain")
