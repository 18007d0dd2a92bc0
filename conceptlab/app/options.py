"""Options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

preprocess = click.option(
    "--preprocess",
    metavar="SCALING",
    help="The pixel scaling used in training: 0-255, 0-1, -1-1, caffe, torch or file.py:function.",
)
resize = click.option("--resize", metavar="HOW", help="stretch (the default), crop, pad or file.py:function.")
batch_size = click.option("--batch-size", type=int, help="By default, one that suits the model.")
rng = click.option("--rng", type=int, help="The seed. Default: 0.")


def source(name: str, help: str, *, required: bool = True) -> Callable[[Any], Any]:
    def only(context: click.Context, parameter: click.Parameter, sources: tuple[str, ...]) -> str | None:
        if len(sources) > 1:  # click would keep the last and drop the rest
            raise click.BadParameter("give it once. Subfolders are read too.")
        return sources[0] if sources else None

    return click.option(name, required=required, multiple=True, metavar="SOURCE", callback=only, help=help)


def output(name: str, help: str, *, required: bool = False) -> Callable[[Any], Any]:
    def check(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
        if path and not path.expanduser().parent.is_dir():
            raise click.BadParameter(f"the folder {path.parent} does not exist.")
        return path

    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(name, type=kind, required=required, callback=check, help=help)


save = output("--save", "Save the result, for conceptlab.load.")
html = output("--html", "Write the report.")


def write(result: Any, save: Path | None, html: Path | None, csv: Path | None, **for_html: Any) -> None:
    if save:
        result.save(save)
    if html:
        result.to_html(html, **for_html)
    if csv:
        result.to_csv(csv)
