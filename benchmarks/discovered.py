"""Does discovery find planted shortcuts, and only those? python benchmarks/discovered.py [--segments] [--chance]

A concept is taken for the shortcut if, on fresh examples of all classes, its map rises where the shortcut is added
(AUC of 0.8 or more), and peaks there in 80% of them. A word may be missed by one, as the convolution spans three.
"""

import sys

import numpy as np
import shortcuts
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import conceptlab as cl

SEEDS, TRIALS = range(10, 20), 100  # the method was developed on the seeds 0 to 9


def is_the_shortcut(concept, task, slack):
    marked, plain = concept.locate(task.marked), concept.locate(task.plain)
    places = [ndimage.binary_dilation(place) if slack else place for place in task.places]
    inside = [heat[place].mean() for heat, place in zip(marked, places, strict=True)]
    # A text without the word has no such place, so its highest word stands in.
    without = [heat.max() if slack else heat[place].mean() for heat, place in zip(plain, places, strict=True)]
    inside = [heat[place].max() for heat, place in zip(marked, places, strict=True)] if slack else inside
    rises = roc_auc_score(np.repeat([1, 0], len(places)), inside + without)
    hits = np.mean([place[heat == heat.max()].mean() for heat, place in zip(marked, places, strict=True)])
    return rises >= 0.8 and hits >= 0.8


def planted(method):
    print("shortcut  models   in top three  first  and `raises`  any `raises`  names given to it")
    for name, make in shortcuts.SHORTCUTS.items():
        for leaked in (True, False) if method == "factors" or name in ("tag", "cast") else ():
            counts, names = np.zeros(4, int), []
            for seed in SEEDS:
                task = make(leaked, seed)
                result = cl.discover(
                    task.model, task.inputs, target=task.target, background=task.background, method=method
                )
                found = [one for one in result.concepts if is_the_shortcut(one, task, name == "word")]
                top = [one for one in found if one in result.concepts[:3] and one.importance > result.target.band]
                raising = [[one for one in some if one.verdict == "raises"] for some in (top, found)]
                counts += [bool(top), result.concepts[0] in top, *map(bool, raising)]
                names += [one.suggestion or "-" for one in top[:1]]
            print(
                f"{name:9} {'leaked' if leaked else 'control':8}",
                *(f"{count:11}" for count in counts),
                "  ",
                ", ".join(names),
                flush=True,
            )


def by_chance():
    """The inputs are a random part of the background, so any `raises` or `lowers` is false."""
    for name, make in shortcuts.SHORTCUTS.items():
        task, rng, alarms, p_values = make(True, 0), np.random.default_rng(0), 0, []
        probe, pool = cl.Probe(task.model), np.concatenate([task.background, task.marked])
        for _ in range(TRIALS):
            inputs, background = np.split(rng.permutation(pool), [60])
            rows = cl.discover(probe, inputs, target=task.target, background=background).to_frame()
            alarms += rows["verdict"].isin(["raises", "lowers"]).any()
            p_values += list(rows["p_value"])
        print(
            f"{name:5} any false verdict: {alarms} of {TRIALS}; p < 0.05: {np.mean(np.array(p_values) < 0.05):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    by_chance() if "--chance" in sys.argv else planted("segments" if "--segments" in sys.argv else "factors")
