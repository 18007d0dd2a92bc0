"""The `conceptlab concepts` command. It imports what it needs as it runs, so that `--help` is quick."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conceptlab.app.terminal import exit_codes, json_option

if TYPE_CHECKING:
    import numpy as np

    from conceptlab.concepts.builtin import Entry
    from conceptlab.report.catalogue import Preview

_SAMPLE_RATE = 500


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page that shows them.")
@json_option
@exit_codes()
def concepts(names: tuple[str, ...], html: Path | None, as_json: bool) -> None:
    """List the built-in concepts, or preview those that are named."""
    from conceptlab.concepts.builtin import entries, find
    from conceptlab.data.archive import write_text
    from conceptlab.report import catalogue

    chosen = [find(name) for name in names] or entries()
    previews = [_preview(entry) for entry in chosen]
    if html:
        page = catalogue.html(previews, {entry.name: _before_and_after(entry) for entry in chosen if entry.edit})
        write_text(html, page)
    if as_json:
        click.echo(json.dumps([asdict(preview) for preview in previews], indent=1, default=str))
    else:
        click.echo("\n\n".join(preview.text() for preview in previews) if names else catalogue.listing(previews))


def _preview(entry: "Entry") -> "Preview":
    from conceptlab.report.catalogue import Preview

    options = {name: asdict(option) for name, option in entry.options.items()}
    pictures, words, swaps = entry.pictures(), entry.words(), entry.swaps()
    size = len(pictures or words or swaps) or None
    return Preview(
        entry.name, entry.kind, size, entry.description, options, pictures, words, entry.versus_words(), swaps
    )


def _before_and_after(entry: "Entry") -> tuple["np.ndarray", "np.ndarray"]:
    import numpy as np
    from skimage import data, transform

    if entry.kind == "picture edit":
        sample = transform.resize(data.astronaut(), (224, 224), preserve_range=True)
    else:
        seconds = np.arange(_SAMPLE_RATE) / _SAMPLE_RATE
        sample = np.sin(2 * np.pi * 4 * seconds) + 0.5 * np.sin(2 * np.pi * 9 * seconds)
    edit: Any = entry.concept(None, {"rate": _SAMPLE_RATE} if "rate" in entry.options else {}).edit
    return sample, edit.make(sample[None])(sample)
