"""Drawing only: every number arrives computed. Matplotlib is imported late, as it is slow to load."""

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Told apart by shape as well as by colour.
_STYLES = {
    "raises": ("#b2182b", ">"),
    "lowers": ("#2166ac", "<"),
    "negligible": ("#1b7837", "s"),
    "inconclusive": ("#707070", "o"),
}


def effects(frame: pd.DataFrame, title: str, ax: "Axes | None") -> "Axes":
    """A row per finding, grouped by concept."""
    from matplotlib import pyplot

    if ax is None:
        ax = pyplot.figure(layout="constrained", figsize=size_for(len(frame))).add_subplot()
    names = frame["concept"]
    if frame["target"].nunique() > 1:
        names = frame["target"].astype(str) + ": " + names
    starts = names != names.shift()
    y = frame.index + 0.6 * starts.cumsum()

    reach = 0.5 + 0.6 * starts.shift(-1, fill_value=False)
    ax.barh(
        y - 0.5,
        2 * frame["band"],
        0.5 + reach,
        -frame["band"],
        align="edge",
        color="#e4e4e4",
        linewidth=0,
        label="too small to matter",
    )
    ax.axvline(0, color="#999999", linewidth=0.8)
    for verdict, (colour, marker) in _STYLES.items():
        if (rows := frame["verdict"] == verdict).any():
            ax.hlines(y[rows], frame["effect_low"][rows], frame["effect_high"][rows], color=colour)
            ax.plot(frame["effect"][rows], y[rows], marker, color=colour, label=verdict)
    # parse_math: a dollar sign in a user's name is only a dollar sign.
    labels = [f"{_cut(name)}  ·  {_cut(layer)}" for name, layer in zip(names, frame["layer"], strict=True)]
    ax.set_yticks(y, labels, parse_math=False)
    ax.set_ylim(y.max() + 0.5, y.min() - 0.5)
    ax.use_sticky_edges = False
    ax.autoscale(axis="x")
    ax.set_xlabel(title)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=5,
        frameon=False,
        fontsize="small",
        columnspacing=1,
        handletextpad=0.4,
    )
    return ax


def size_for(rows: int) -> tuple[float, float]:
    """In inches."""
    return 8, min(1.2 + 0.3 * rows, 200)


def _cut(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:15]}…{name[-16:]}"
