"""What `everything.py` times: each feature as a call and as a command, and the passes that it cannot do without."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import workloads
from workloads import CAPTION_STEPS, CONCEPT_SIZE, CONCEPTS, PEOPLE, SIZES, TARGETS

import conceptlab as cl

MASKS, DRAWS = 500, 30


@dataclass(frozen=True)
class Job:
    call: Callable
    passes: int | None  # None if the result tells
    command: str = ""  # what follows `conceptlab`


def jobs_for(name, scale):
    """By feature. Each call takes the model."""
    if name == "captioner":
        asked = {"inputs": "scenes", "references": "references.json", "maps": 0}
        words = " ".join(f"--{option} {value}" for option, value in asked.items())
        passes = SIZES["background"] * scale * CAPTION_STEPS
        return {
            "audit captions": Job(
                lambda model: cl.audit_captions(model, **asked), passes, f"audit captions MODEL {words}"
            )
        }

    files = SimpleNamespace(**{one: workloads.source(name, one) for one in SIZES})
    count = SimpleNamespace(**{one: size * scale for one, size in SIZES.items()})
    target, concepts = TARGETS[name], {one: workloads.source(name, one) for one in CONCEPTS}
    question = {"target": target, "background": files.background}
    asked, against = f"MODEL --inputs {files.inputs} --target {target}", f"--background {files.background}"
    tested = 2 * count.inputs + count.background + len(CONCEPTS) * CONCEPT_SIZE

    def callback(model):
        """As `fit` calls it, around one epoch."""
        probe = model if isinstance(model, cl.Probe) else None
        one = cl.ConceptCallback(files.inputs, concepts=concepts, probe=probe, **question)
        one.set_model(probe.model if probe else model)
        one.set_params({"epochs": 1})
        one.on_train_begin()
        one.on_epoch_end(0)
        return one.results[1]

    def self_explaining(model):
        """Only the heads are fitted: the rest of training is Keras's own."""
        attributes = pd.read_csv("attributes.csv")
        labels = np.resize([0, target or 1], len(attributes))
        fitted = cl.SelfExplaining(model, list(attributes)).fit(files.background, labels, attributes, epochs=0)
        return fitted.explain(files.new)

    def maps(method):
        return Job(
            lambda model: getattr(cl, method)(
                model, cl.Examples(files.inputs, limit=scale), target=target, masks=MASKS
            ),
            MASKS * scale,
            f"explain {asked} --limit {scale} --masks {MASKS} --method {method}",
        )

    jobs = {
        "tcav": Job(
            lambda model: cl.tcav(model, files.inputs, concepts=concepts, **question),
            tested,
            f"test {asked} {against} " + " ".join(f"--concept {one}" for one in concepts.values()),
        ),
        "callback": Job(callback, tested),
        "cav": Job(
            lambda model: cl.fit_cav(model, concepts["first"], background=files.background),
            count.background + CONCEPT_SIZE,
        ),
        "discover": Job(
            lambda model: cl.discover(model, files.inputs, **question), None, f"discover {asked} {against}"
        ),
        "monitor fit": Job(
            lambda model: cl.DomainMonitor.fit(model, files.background).save("monitor.cl"),
            count.background,
            f"monitor fit MODEL --examples {files.background} --out monitor.cl",
        ),
        "monitor check": Job(
            lambda model: cl.load("monitor.cl").check(files.new, model=model),
            count.new,
            f"monitor check MODEL --monitor monitor.cl --examples {files.new}",
        ),
        "rise": maps("rise"),
        "lime": maps("lime"),
        "surrogate": Job(
            lambda model: cl.surrogate("attributes.csv", model, inputs=files.background, target=target),
            count.background,
            f"surrogate attributes.csv --model MODEL --inputs {files.background} --target {target}",
        ),
        "self-explaining": Job(self_explaining, count.background + count.new),
    }
    if name in workloads.SMALL:  # the large picture models have no dropout, and these have it in the head alone
        jobs["uncertainty"] = Job(
            lambda model: cl.uncertainty(model, files.new, background=files.background), count.new + count.background
        )
    if name == "sentiment":
        jobs["uncertainty"] = Job(lambda model: cl.uncertainty(model, files.inputs), count.inputs * DRAWS)
        jobs["audit text"] = Job(
            lambda model: cl.audit_text(model, "people.txt", target=target, maps=0),
            2 * PEOPLE * scale,
            f"audit text MODEL --inputs people.txt --target {target} --maps 0",
        )
    return jobs
