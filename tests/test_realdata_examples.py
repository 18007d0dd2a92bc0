"""The scripts in examples/ that need the evaluation data."""

import runpy
import sys
from pathlib import Path

import pytest
from test_realdata import DATA, ROOT, pytestmark  # noqa: F401


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(DATA)])
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        result = names["result"]
        assert "Findings" in Path(f"{name}.html").read_text()
        # Drawn textures are far from any photo.
        assert ["far outside the domain" in warning for warning in result.warnings] == [True] * (name == "zebra")
        return {row.concept: row for row in result.findings}, names

    return run


def test_zebra(run):
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    deepest, _ = run("zebra")
    assert [name for name, row in deepest.items() if row.relied_on] == ["striped"]


def test_eeg(run):
    deepest, _ = run("eeg")
    assert (deepest["amplitude"].relied_on, deepest["mains hum"].verdict) == (True, "negligible")


def test_sentiment(run):
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    deepest, _ = run("sentiment")
    assert [row.verdict for row in deepest.values()] == ["raises", "lowers", "negligible", "negligible"]


def test_monitor(tmp_path, monkeypatch):
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["monitor", str(DATA)])
    names = runpy.run_path(str(ROOT / "examples" / "monitor.py"))
    usual, flowers = names["usual"], names["flowers"]
    assert (usual.too_many, usual.drifted, flowers.too_many, flowers.drifted) == (False, False, True, True)
    assert flowers.out_of_domain.mean() > 0.75


def test_census(run):
    adjusted, names = run("census")
    assert [row.verdict for row in names["unadjusted"].findings] == ["raises", "lowers", "raises"]
    assert (adjusted["married"].verdict, adjusted["female"].verdict) == ("raises", "negligible")
