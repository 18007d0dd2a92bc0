"""A result as text for a terminal, and as HTML for a notebook or a file."""

import base64
import io
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from rich.cells import cell_len

from conceptlab.report import plots

_WIDTH = 110
_WORD_COLUMNS = {"target", "concept", "layer", "verdict", "type", "shape", "default"}


@dataclass(frozen=True)
class Page:
    title: str
    warnings: Sequence[str]
    sentences: Sequence[str]
    table: pd.DataFrame  # of strings
    notes: Sequence[str]
    settings: Mapping[str, Any]

    def text(self) -> str:
        def paragraphs(texts: Sequence[str]) -> str:
            options: Any = {"subsequent_indent": "  ", "break_on_hyphens": False, "break_long_words": False}
            return "\n".join(textwrap.fill(_printable(text), _WIDTH, **options) for text in texts)

        blocks = (paragraphs(self.warnings), paragraphs(self.sentences), text_table(self.table), paragraphs(self.notes))
        return "\n\n".join(filter(None, blocks))

    def html(self, draw: Callable[[Any], Any], *, whole: bool) -> str:
        """`draw` puts the plot on the axes that it is given. A notebook takes a fragment, not a `whole` page."""
        import jinja2
        from matplotlib.figure import Figure

        # Not through pyplot, which would show the figure a second time in a notebook.
        figure = Figure(layout="constrained", figsize=plots.size_for(len(self.table)))
        draw(figure.add_subplot())
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
        templates = jinja2.Environment(loader=jinja2.PackageLoader("conceptlab.report", ""), autoescape=True)
        plot = base64.b64encode(picture.getvalue()).decode()
        return templates.get_template("page.html").render(page=self, plot=plot, whole=whole, words=_WORD_COLUMNS)


def text_table(table: pd.DataFrame) -> str:
    columns = []
    for name, values in table.items():
        cells = [_printable(str(cell)) for cell in (name, *values)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append(
            [cell + gap if name in _WORD_COLUMNS else gap + cell for cell, gap in zip(cells, gaps, strict=True)]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _printable(text: str) -> str:
    """A name must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
