"""Previews of built-in concepts, as text for a terminal and as one page that needs no other file."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conceptlab.report.exhibits import data_uri
from conceptlab.report.page import render

_WIDTH = 110
_THUMBNAIL = 80
_SHEET_COLUMNS = 12


@dataclass(frozen=True)
class Preview:
    name: str
    kind: str
    size: int | None  # the pictures, words or swaps; an edit has none
    description: str
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pictures: Sequence[Path] = ()
    words: Sequence[str] = ()
    versus: Sequence[str] = ()
    swaps: Mapping[str, str] = field(default_factory=dict)

    def details(self) -> dict[str, str]:
        """What can be said in words, by label."""
        found = {
            "words": ", ".join(self.words),
            "versus": ", ".join(self.versus),
            "swaps": "; ".join(f"{old!r} to {new!r}" for old, new in self.swaps.items()),
        }
        for name, option in self.options.items():
            value = "(required)" if option["required"] else repr(option["default"])
            choices = f" ({', '.join(map(repr, option['choices']))})" if option["choices"] else ""
            found[f"{name}={value}"] = option["means"] + choices
        return {label: text for label, text in found.items() if text}

    def text(self) -> str:
        lines = [f"{label}: {text}" for label, text in self.details().items()]
        if self.pictures:
            lines.append(f"{self.size} pictures in {self.pictures[0].parent}")
        wrapper = textwrap.TextWrapper(_WIDTH, "  ", "    ", break_long_words=False, break_on_hyphens=False)
        return "\n".join([f"{self.name} ({self.kind}): {self.description}", *map(wrapper.fill, lines)])


def listing(previews: Sequence[Preview]) -> str:
    rows = [(one.name, one.kind, one.size or "", one.description) for one in previews]
    names, kinds = (max(len(getattr(one, column)) for one in previews) for column in ("name", "kind"))
    return "\n".join(
        f"{name:{names}}  {kind:{kinds}}  {size:>4}  {description}"
        for name, kind, size, description in [("name", "kind", "size", "description"), *rows]
    )


def html(previews: Sequence[Preview], edited: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> str:
    """`edited` has, for each edit's name, a picture (0 to 255) or a signal before and after it."""
    sections = [(one, _figures(one, edited.get(one.name))) for one in previews]
    return render("catalogue.html", sections=sections)


def _figures(preview: Preview, pair: tuple[np.ndarray, np.ndarray] | None) -> dict[str, str]:
    """By caption."""
    if preview.pictures:
        return {f"{preview.size} pictures": data_uri(_contact_sheet(preview.pictures))}
    if pair is None:
        return {}
    if pair[0].ndim == 1:
        return {"A made-up signal, before and after": data_uri(_traces(*pair), lossless=True)}
    before, after = (data_uri(Image.fromarray(pixels.round().astype(np.uint8)), lossless=True) for pixels in pair)
    return {"Before": before, "After": after}


def _contact_sheet(paths: Sequence[Path]) -> Image.Image:
    step = _THUMBNAIL + 4
    sheet = Image.new("RGB", (_SHEET_COLUMNS * step, -(-len(paths) // _SHEET_COLUMNS) * step), "white")
    for index, path in enumerate(paths):
        row, column = divmod(index, _SHEET_COLUMNS)
        with Image.open(path) as picture:
            sheet.paste(picture.resize((_THUMBNAIL, _THUMBNAIL)), (column * step, row * step))
    return sheet


def _traces(before: np.ndarray, after: np.ndarray) -> Image.Image:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained", figsize=(10, 2))
    ax = figure.add_subplot()
    ax.plot(after, color="#b2182b", linewidth=1, label="after")
    ax.plot(before, color="#333333", linewidth=1, label="before")
    ax.set_xlabel("sample")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(file := io.BytesIO(), format="png")
    return Image.open(file)
