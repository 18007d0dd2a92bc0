"""Every feature that runs a model, through Python and the command line, beside the bare passes that it needs.

python benchmarks/everything.py [--models ...] [--features ...] [--scales 1 10] [--interfaces python command] [--peers]

Each job is a fresh process. Python is timed from a loaded model, and a command from start to end. The bare time is
that of `predict_on_batch` at its best batch size, on arrays that are ready, for as many examples as the job must run;
a backward pass counts as two. To that come one first call, which traces the graph, and for a command the time to
start Python and load the model. It is measured before and after each job, as this kind of machine drifts.
"In passes" is the share of a job's time that its own passes take, with their tracing and any beyond those counted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from discovery import peer
from jobs import MASKS, jobs_for
from speed import timed
from workloads import CONCEPT_SIZE, PREPARE, SIZES, SMALL, TARGETS

HERE = Path(__file__).resolve().parent
FEATURES = list(dict.fromkeys(feature for model in PREPARE for feature in jobs_for(model, 1)))
IN_XPLIQUE = {"cnn": ("tcav", "discover", "rise", "lime"), "eeg": ("tcav", "rise", "lime")}


def clock_the_network():
    """A list that gets the start and the end of every pass, with its tracing."""
    from conceptlab.model.network import Network

    calls, make = [], Network.program

    def clocked(network, function):
        program = make(network, function)

        def run(*arguments):
            begun, found = time.perf_counter(), program(*arguments)
            calls.append((begun, time.perf_counter()))
            return found

        return run

    Network.program = clocked
    return calls


def in_python(name, feature, scale):
    import conceptlab as cl

    model, job = getattr(workloads, name)(), jobs_for(name, scale)[feature]
    for public in cl.__all__:
        getattr(cl, public)  # importing is no part of a call
    calls = clock_the_network()
    start, result = time.perf_counter(), job.call(model)
    seconds, ends = time.perf_counter() - start, np.maximum.accumulate([start, *(end for _, end in sorted(calls))])
    network = sum(max(end - max(begun, before), 0) for (begun, end), before in zip(sorted(calls), ends, strict=False))
    settings = {"background": getattr(result, "settings", {}).get("background")}
    return {"seconds": seconds, "network": network, "settings": settings}


def second_question(name):
    import conceptlab as cl

    probe, (inputs, background, new) = cl.Probe(workloads.cnn()), (workloads.source(name, one) for one in SIZES)
    jobs_for(name, 1)["tcav"].call(probe)
    concepts = {"new": cl.Examples(new, limit=CONCEPT_SIZE)}
    return timed(lambda: cl.tcav(probe, inputs, target=TARGETS[name], concepts=concepts, background=background))


def command(model, words):
    named = f"{HERE / 'workloads.py'}:{model}"
    return [sys.executable, "-m", "conceptlab", *(named if one == "MODEL" else one for one in words.split()), "--json"]


def in_a_process(arguments):
    """What it printed, its seconds, and its peak gigabytes."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, process = time.perf_counter(), subprocess.Popen(arguments, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode not in (0, 1) or "Traceback" in (said := errors.read()):
            sys.exit(said if process.returncode == 1 else errors.read())
        return output.read(), seconds, usage.ru_maxrss * 1024 / 1e9


def serve_bare(name):
    """In a process of its own. For each line that it reads, it prints the seconds that one example takes."""
    import keras

    model = getattr(workloads, name)()
    model = getattr(model, "model", model)
    if name == "sentiment":  # padded to the longest text, and no further
        tokens = model.preprocessor(Path("background.txt").read_text().splitlines())
        length = int(np.sum(tokens["padding_mask"], axis=1).max())
        ready = {key: np.asarray(part)[:256, :length] for key, part in tokens.items()}
    elif name == "captioner":
        ready = tuple(np.ones((256, *one.shape[1:]), one.dtype) for one in model.inputs)
    else:
        ready = np.random.default_rng(0).random((256, *(size or 224 for size in model.input_shape[1:])), np.float32)
    if hasattr(model, "preprocessor"):
        model.preprocessor = None

    def per_example(size, least=1.0):
        batch, start, done = keras.tree.map_structure(lambda part: part[:size], ready), time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < least or not done:
            model.predict_on_batch(batch)
            done += size
        return seconds / done

    first = per_example(2, 0) * 2
    sizes = {"resnet50": (2, 4, 8), "vit": (2, 8), "sentiment": (16, 64)}.get(name, (32, 64, 256))
    best = min(sizes, key=lambda size: per_example(size, 0) and per_example(size))
    print(first, flush=True)
    for _ in sys.stdin:
        print(per_example(best, 0.5 if name in SMALL else 2), flush=True)


def rows_for(model, scale, options):
    own = [sys.executable, __file__, "--job"]
    in_a_process([*own, "prepare", model, "", str(scale)])
    if model in IN_XPLIQUE and scale == 1:
        again = float(in_a_process([*own, "again", model, "", "1"])[0])
        print(f"{model}: a second question, with {CONCEPT_SIZE} new examples, takes {again:.2f} s")
    load = [sys.executable, "-c", f"import sys; sys.path[0] = {str(HERE)!r}; import workloads; workloads.{model}()"]
    loads = [in_a_process(load)[1] for _ in range(2)] if "command" in options.interfaces else []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*own, "bare", model, "", "1"], **pipes) as bare:

        def pace():
            print(file=bare.stdin, flush=True)
            return float(bare.stdout.readline())

        first, before = float(bare.stdout.readline()), pace()
        for (feature, job), interface in product(jobs_for(model, scale).items(), options.interfaces):
            python = interface == "python"
            if feature not in options.features or not (python or job.command):
                continue
            if not python and model in SMALL:  # most of the time is the start, so that is measured beside each
                loads.append(in_a_process(load)[1])
            printed, seconds, gigabytes = in_a_process(
                [*own, "python", model, feature, str(scale)] if python else command(model, job.command)
            )
            found, after = json.loads(printed), pace()
            seconds = found["seconds"] if python else seconds
            passes = job.passes or SIZES["inputs"] * scale + found["settings"]["background"]
            needed = passes * (before + after) / 2 + first + (0 if python else np.median(loads[-3:]))
            before, peers = after, np.nan
            if options.peers and python and scale == 1 and feature in IN_XPLIQUE.get(model, ()):
                arguments = [peer(), HERE / "xplique_jobs.py", feature, str(TARGETS[model]), str(MASKS)]
                peers = json.loads(in_a_process(arguments)[0].splitlines()[-1])["seconds"]
            yield {
                "model": model,
                "feature": feature,
                "interface": interface,
                "scale": scale,
                "seconds": seconds,
                "bare": needed,
                "ratio": seconds / needed,
                "GB": gigabytes,
                "in passes": found.get("network", np.nan) / seconds,
                "times Xplique's speed": peers / seconds,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(PREPARE), choices=PREPARE)
    parser.add_argument("--features", nargs="+", default=FEATURES, choices=FEATURES)
    parser.add_argument("--scales", nargs="+", default=[1, 10], type=int)
    parser.add_argument("--interfaces", nargs="+", default=["python", "command"], choices=["python", "command"])
    parser.add_argument("--peers", action="store_true", help="Xplique too, on the small models.")
    options, rows = parser.parse_args(), []
    helps = [in_a_process([sys.executable, "-m", "conceptlab", "--help"])[1] for _ in range(5)]
    print(f"--help takes {np.median(helps):.2f} s")
    for scale in options.scales:
        for model in options.models:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for row in rows_for(model, scale, options):
                    rows.append(row)
                    print(
                        *(f"{one:.2f}" if isinstance(one, float) else one for one in row.values()), sep=", ", flush=True
                    )
    for value in ("ratio", "GB", "in passes", "times Xplique's speed"):
        table = pd.DataFrame(rows).pivot_table(value, ["feature", "interface"], ["model", "scale"], sort=False)
        print(f"\n{value}:\n{table.round(2).to_string()}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job, model, feature, scale = *sys.argv[2:5], int(sys.argv[5])
        if job == "python":
            print(json.dumps(in_python(model, feature, scale)))
        elif job == "prepare":
            workloads.prepare(model, Path(), scale)
        elif job == "again":
            print(second_question(model))
        else:
            serve_bare(model)
    else:
        main()
