"""`conceptlab monitor fit` and `check`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import conceptlab as cl
from conceptlab.app import options
from conceptlab.app.terminal import exit_codes, json_option, load_keras, working
from conceptlab.errors import ConceptLabError


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.option(
                "--groups", metavar="HOW", help="A table's column of patients, subfolder, or file.py:function."
            ),
            click.option("--files", metavar="COLUMN", help="A table's column of picture files."),
            click.option("--root", metavar="FOLDER", help="Where those files are. By default, beside the table."),
            click.option("--texts", metavar="COLUMN", help="A table's column of texts."),
            click.option(
                "--feature", "features", multiple=True, metavar="COLUMN", help="The model's columns, in order."
            ),
            options.preprocess,
            options.resize,
            options.batch_size,
            options.rng,
            json_option,
        ]
    ):
        command = option(command)
    return command


@click.group()
def monitor() -> None:
    """Warn when inputs are unlike those that a model was trained on.

    A SOURCE is a folder of pictures, a .txt, .csv, .xlsx, .npy or .npz file, or file.py:function.
    """


@monitor.command()
@click.argument("model")
@options.source("--examples", "The training data, or a fair sample of it.")
@options.source("--calibration", "Ordinary data that the network never trained on.", required=False)
@options.output("--out", "Where to save the monitor.", required=True)
@click.option("--false-alarm-rate", type=float, help="The share of ordinary inputs that may be flagged. Default: 0.01.")
@click.option("--labels", metavar="HOW", help="A table's column of classes, or subfolder.")
@click.option("--layer", "layers", multiple=True, metavar="NAME", help="Repeat for more. By default, first to last.")
@click.option("--method", type=click.Choice(["fused", "mahalanobis", "neighbours", "hull"]), help="Default: fused.")
@click.option("--dimensions", type=int, help="Of the hull. Default: 4.")
@_shared_options
@exit_codes()
def fit(model: str, examples: str, calibration: str | None, out: Path, as_json: bool, **given: Any) -> None:
    """Learn the domain of MODEL from its training data."""
    if out.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise ConceptLabError(
            f"--out {out} names a model file. Give the monitor a file of its own, such as monitor.cl."
        )
    _check_apart({"out": out}, model, examples, calibration)
    found = _sources(given, examples, calibration)
    if given["labels"] == "subfolder" and (folder := Path(examples).expanduser()).is_dir():
        from conceptlab.app.arguments import subfolder

        given["labels"] = partial(subfolder, folder)
    load_keras()
    with working("Loading the model"):
        probe = _probe(model, given, {})
        fitted = cl.DomainMonitor.fit(probe, found[0], calibration=found[1], **_set(given))
    fitted.save(out)
    about = {"false_alarm_range": fitted.false_alarm_range, "notes": fitted.notes, "settings": fitted.settings}
    click.echo(json.dumps(about, indent=1) if as_json else fitted)


@monitor.command()
@click.argument("model")
@click.option("--monitor", "saved", required=True, metavar="FILE", help="What `monitor fit` saved.")
@options.source("--examples", "The new inputs.")
@click.option(
    "--cav", "cavs", multiple=True, metavar="FILE", help="A saved CAV to measure drift along. Repeat for more."
)
@click.option("--any", "every", is_flag=True, help="Exit with 1 if even one input is flagged.")
@click.option("--alpha", type=float, help="The chance of a false alarm about the batch. Default: 0.01.")
@options.save
@options.html
@options.output("--csv", "Write a row per input for a spreadsheet.")
@_shared_options
@exit_codes()
def check(
    model: str, saved: str, examples: str, cavs: tuple[str, ...], every: bool, as_json: bool, **given: Any
) -> None:
    """Check new inputs to MODEL. Exits with 1 on drift, or if more are flagged than chance explains."""
    paths = {name: given.pop(name) for name in ("save", "html", "csv")}
    _check_apart(paths, model, saved, examples, *cavs)
    (found,) = _sources(given, examples)
    load_keras()
    with working("Loading the model"):
        fitted = cl.load(saved)
        if not isinstance(fitted, cl.DomainMonitor):
            raise ConceptLabError(f"{saved} holds no monitor. Make one with `conceptlab monitor fit`.")
        probe = _probe(model, given, fitted.probe_options)
        result = fitted.check(found, model=probe, cavs=list(map(cl.load, cavs)), **_set(given))
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else result)
    options.write(result, **paths)
    result.expect_in_domain(every=every)


def _check_apart(written: dict[str, Path | None], *read: str | None) -> None:
    for name, path in written.items():
        if path and path.expanduser().resolve() in [Path(one).expanduser().resolve() for one in read if one]:
            raise ConceptLabError(f"--{name} would overwrite {path}, which this command reads. Choose another name.")


def _set(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value not in (None, ())}


def _sources(given: dict[str, Any], *sources: str | None) -> list[Any]:
    """Takes the options that it uses out of `given`."""
    from conceptlab.app import arguments

    table = _set({name: given.pop(name) for name in ("groups", "files", "root", "texts", "features")})
    with working("Finding the examples"):
        return [None if source is None else arguments.examples_with(source, **table) for source in sources]


def _probe(model: str, given: dict[str, Any], usual: dict[str, Any]) -> "cl.Probe":
    """Takes the options that it uses out of `given`."""
    from conceptlab.app import arguments

    chosen = {name: arguments.function_or_text(given.pop(name)) for name in ("preprocess", "resize")}
    return arguments.probe(model, usual, batch_size=given.pop("batch_size"), **chosen)
