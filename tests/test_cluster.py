"""A real `dask scheduler` and two `dask worker` processes on loopback give what a local run gives."""

import importlib
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import clinic
import keras
import numpy as np
import pandas as pd
import pytest
from clinic import BLUE, GREEN, RED, pictures
from distributed import Client
from models import save_pictures
from test_commands import run

import conceptlab as cl
from conceptlab import progress
from conceptlab.data.images import PictureFormat
from conceptlab.model import workers
from conceptlab.model.runner import Runner

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard"]


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.workers = folder, stack, []
        self._start("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        self.client = stack.enter_context(Client(scheduler_file=folder / "scheduler.json", set_as_default=False))
        self.address = self.client.scheduler.address

    def fill_up(self):
        self.workers = [one for one in self.workers if one.poll() is None]
        for _ in range(2 - len(self.workers)):
            self.workers.append(
                self._start("worker", "--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0")
            )
        self.client.wait_for_workers(2, timeout=120)

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", "scheduler.json"]
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        self._stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        (found := Cluster(tmp_path_factory.mktemp("cluster"), stack)).fill_up()
        yield found


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Both sets are larger than the sample whose activations come back whole."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    save_pictures(folder / "ill", pictures(rng, 400, RED))
    save_pictures(folder / "ordinary", np.concatenate([pictures(rng, 300, one, 0.6) for one in (RED, GREEN, BLUE)]))
    save_pictures(folder / "red", pictures(rng, 30, RED))
    return folder


@pytest.fixture(autouse=True)
def beside_the_data(data, monkeypatch):
    monkeypatch.chdir(data)  # the workers are elsewhere


def curved():
    """Unlike the clinic's, its gradients differ from one input to the next."""
    return keras.Sequential([keras.Input((16, 16, 3)), *clinic.model().layers[:-1], *head()])


def head():
    return keras.layers.Dense(8, "tanh", kernel_initializer=keras.initializers.RandomNormal(0, 5)), keras.layers.Dense(
        2, "softmax"
    )


def both(cluster, model, ask, **options):
    return ask(cl.Probe(model, batch_size=32, **options)), ask(
        cl.Probe(model, batch_size=32, client=cluster.client, **options)
    )


def assert_same(local, spread):
    pd.testing.assert_frame_equal(local.to_frame(), spread.to_frame(), rtol=2e-3, atol=1e-5)


def study(probe, **options):
    concepts = [cl.Concept("red", "red"), cl.builtin("blue cast")]
    return cl.tcav(
        probe, "ill", target=1, concepts=concepts, background="ordinary", layers=["colours", "pool"], **options
    )


@pytest.mark.parametrize("options", [{}, {"gradient": "path", "adjust_for": cl.builtin("green")}])
def test_concept_tests(cluster, options):
    assert_same(*both(cluster, curved(), lambda probe: study(probe, **options)))


def test_the_work_is_done_there_and_little_comes_back(cluster, monkeypatch):
    here, sizes = {"passes": 0, "files": 0}, []

    def counted(owner, name, what, size):
        original = getattr(owner, name)

        def counting(*arguments):
            here[what] += size(arguments)
            return original(*arguments)

        monkeypatch.setattr(owner, name, counting)

    counted(Runner, "_run", "passes", lambda arguments: len(arguments[1]))
    counted(PictureFormat, "decode", "files", lambda _: 1)
    result = workers._result
    monkeypatch.setattr(
        workers,
        "_result",
        lambda future: sizes.append(len(workers.parcels.pack(found := result(future), None))) or found,
    )
    probe = cl.Probe(curved(), batch_size=16, client=cluster.client)
    options = {"target": 1, "concepts": {"red": "red"}, "layers": "colours"}
    inputs = sorted(Path("ill").iterdir())[:20]
    cl.tcav(probe, inputs, background="ordinary", **options)
    assert here["passes"] == 0 and here["files"] < 100  # a few, for checks and thumbnails
    whole = 4 * 16 * 16 * 4
    assert sum(sizes) < 1.25 * whole * (256 + 30 + 2 * 20) + 900 * 300
    cl.tcav(probe, inputs, background="red", **options | {"concepts": {"ill": "ill"}})

    def copy_of(state):
        from conceptlab.model import workers

        return id(workers._models[state]) if state in workers._models else None

    (state,) = probe._states
    before = {worker: one for worker, one in cluster.client.run(copy_of, state).items() if one}
    cl.DomainMonitor.fit(probe, "ordinary")
    # Dask need not have given every worker a task yet. Those that had the model did not open it again.
    assert before and before.items() <= cluster.client.run(copy_of, state).items() and list(probe._states) == [state]


def test_the_monitor(cluster):
    assert_same(*both(cluster, curved(), lambda probe: cl.DomainMonitor.fit(probe, "ordinary").check("ill")))


@pytest.mark.parametrize("method", ["factors", "segments"])
def test_discovery(cluster, method):
    inputs = "ill" if method == "factors" else "red"
    background = "ordinary" if method == "factors" else sorted(Path("ordinary").iterdir())[::40]
    options = {"target": 1, "background": background, "method": method}
    assert_same(*both(cluster, clinic.model(), lambda probe: cl.discover(probe, inputs, **options)))


def test_saliency(cluster):
    inputs = sorted(Path("red").iterdir())[:6]
    local, spread = both(cluster, curved(), lambda probe: cl.rise(probe, inputs, masks=64, checks=True))
    np.testing.assert_allclose(spread.maps, local.maps, atol=1e-4)
    pd.testing.assert_frame_equal(spread.checks, local.checks, rtol=0.01, atol=1e-4)
    assert list(spread.to_frame()["example"]) == list(map(str, inputs))


def test_a_model_and_functions_that_workers_cannot_import(cluster, rng):
    class Own(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.body, self.head = keras.layers.Dense(5, "tanh"), keras.layers.Dense(2)

        def call(self, rows):
            return self.head(self.body(rows))

    (model := Own())(np.zeros((1, 3), "float32"))
    inputs, concept, background = (rng.normal(shift, size=(300, 3)) for shift in (1, 2, 0))
    options = {"target": lambda scores: scores[:, 1] ** 2, "concepts": {"c": concept}, "background": background}
    own = {"preprocess": lambda rows: rows / 2, "forward": lambda rows: 3 * model.head(model.body(rows))}
    assert_same(*both(cluster, model, lambda probe: cl.tcav(probe, inputs, layers=model.body, **options), **own))

    model.factor = 2  # a setting that its config does not hold
    Own.call = lambda self, rows: self.head(self.body(rows)) * getattr(self, "factor", 1)
    local, spread = both(cluster, model, lambda probe: probe.gradients(background, model.body, 0), measure="output")
    np.testing.assert_allclose(*local.values(), *spread.values(), atol=1e-6)
    model.factor = np.full(2, 3, "float32")  # and one that cannot be carried over
    with pytest.raises(cl.ConceptLabError, match="copy of the model gives other results"):
        cl.Probe(model, client=cluster.client).activations(background, model.body)
    lock = threading.Lock()
    with pytest.raises(cl.ConceptLabError, match="cannot be sent to a worker"):
        cl.Probe(model, preprocess=lambda rows: lock and rows, client=cluster.client).activations(
            background, model.body
        )


def test_one_model_with_two_preprocessings(cluster):
    model = curved()
    for factor in (1, 0.5):
        found = both(
            cluster, model, lambda probe: probe.activations("ill", "pool"), preprocess=lambda x, by=factor: by * x
        )
        np.testing.assert_allclose(*(one["pool"] for one in found), atol=1e-5)


def test_a_module_that_was_changed_here_is_noticed(cluster, monkeypatch):
    monkeypatch.setattr(np.emath, "log2", np.sqrt)  # as a scaler that was fitted at run time
    probe = cl.Probe(curved(), preprocess=lambda batch: 10 * np.emath.log2(batch + 1), client=cluster.client)
    with pytest.raises(cl.ConceptLabError, match="gives other results"):
        probe.activations("ill", "pool")


def test_a_target_that_was_changed_here_is_noticed(cluster, monkeypatch):
    (cluster.folder / "aims.py").write_text("CLASS = 0\ndef chosen(outputs): return outputs[:, CLASS]")
    monkeypatch.syspath_prepend(cluster.folder)
    aims, probe = importlib.import_module("aims"), cl.Probe(curved(), batch_size=8, client=cluster.client)
    assert probe.gradients("red", "pool", aims.chosen)["pool"].any()
    aims.CLASS = 1
    with pytest.raises(cl.ConceptLabError, match="other code or values for the target"):
        probe.gradients("red", "pool", aims.chosen)


def test_functions_in_layers_travel_and_a_local_run_uses_what_workers_cached(cluster, rng, tmp_path, monkeypatch):
    def doubled(values):
        return 2 * keras.ops.tanh(values)

    steps = [keras.layers.Dense(4, doubled, name="hidden"), keras.layers.Lambda(doubled), keras.layers.Dense(2)]
    (model := keras.Sequential([keras.Input((3,)), *steps])).compile(loss="mse")
    rows = rng.normal(size=(40, 3))
    spread = cl.Probe(model, batch_size=8, client=cluster.client, cache=tmp_path).gradients(rows, "hidden", 0)
    np.testing.assert_allclose(spread["hidden"], cl.Probe(model).gradients(rows, "hidden", 0)["hidden"], atol=1e-6)
    monkeypatch.setattr(Runner, "_run", None)
    assert (cl.Probe(model, cache=tmp_path).gradients(rows, "hidden", 0)["hidden"] == spread["hidden"]).all()


def test_other_examples_and_lost_parcels(cluster):
    probe = cl.Probe(model := curved(), batch_size=9, client=cluster.client)
    for folder in ("red", "ordinary", "ill"):
        found = (one.activations(folder, "pool")["pool"] for one in (probe, cl.Probe(model)))
        np.testing.assert_allclose(*found, atol=1e-5)
        probe._workers._model[1].cancel()  # as a restart does


def test_a_bad_file_is_named(cluster, tmp_path, rng):
    (save_pictures(tmp_path, pictures(rng, 40)) / "020.png").write_bytes(b"no picture")
    with pytest.raises(cl.ConceptLabError, match=r"Cannot read .*020\.png"):
        cl.Probe(clinic.model(), client=cluster.client).activations(tmp_path, "pool")


def test_commands(cluster, monkeypatch):
    curved().save("model.keras")
    Path("own.py").write_text("FACTOR = 0.9\ndef dimmed(batch):\n    return FACTOR * batch\n")
    command = "test model.keras --inputs ill --target 1 --concept red --background ordinary --preprocess own.py:dimmed"
    local, spread = (
        json.loads(run(f"{command} --json {more}").stdout) for more in ("", f"--scheduler {cluster.address}")
    )
    pd.testing.assert_frame_equal(
        pd.DataFrame(local["findings"]), pd.DataFrame(spread["findings"]), rtol=2e-3, atol=1e-5
    )
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in run(f"{command} --scheduler {cluster.address}").stderr


def test_a_worker_that_is_killed_midway_changes_nothing(cluster):
    def slowly(batch):
        time.sleep(0.02)
        return batch

    def kill_one(step, done, total):
        if step == "Running the background" and done < total / 2 and cluster.workers[0].poll() is None:
            cluster.workers[0].kill()
            cluster.workers[0].wait()

    model = curved()
    local = study(cl.Probe(model))
    with progress.listening(kill_one):
        spread = study(cl.Probe(model, preprocess=slowly, batch_size=8, client=cluster.client))
    assert cluster.workers[0].poll() is not None
    assert_same(local, spread)
