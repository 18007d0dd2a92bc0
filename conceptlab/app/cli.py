"""The `conceptlab` command. Each imports what it needs as it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Any

import click

import conceptlab as cl
from conceptlab.app import (
    audit_commands,
    catalogue,
    discover_command,
    explain_command,
    monitor_commands,
    options,
    serve_command,
    study_commands,
    surrogate_command,
)
from conceptlab.app.terminal import exit_codes, json_option, load_keras, show, working
from conceptlab.concepts.finding import EXPECTABLE
from conceptlab.errors import ConceptLabError, check_choice, nearest


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(cl.__version__)
def main() -> None:
    """Question a trained Keras model in human concepts.

    MODEL is a .keras or .h5 file, a keras-hub preset, or file.py:function that returns a model or a Probe.
    Commands exit with 0 (fine), 1 (an expectation failed, a bias was found, or the data has left the domain)
    or 2 (bad input).
    """


@main.command()
@click.argument("model")
@click.option("--inputs", metavar="SOURCE", help="Some examples, for a model that does not state its input's shape.")
@options.preprocess
@json_option
@exit_codes()
def layers(model: str, inputs: str | None, preprocess: str | None, as_json: bool) -> None:
    """List the layers of MODEL that can be asked about."""
    from conceptlab.app import arguments
    from conceptlab.report.page import text_table

    load_keras()
    with working("Loading the model"):
        probe = arguments.probe(model, preprocess=arguments.function_or_text(preprocess))
        table = probe.layers(arguments.examples(inputs) if inputs else None)
    if as_json:
        click.echo(table.to_json(orient="records", indent=1))
    else:
        click.echo(
            text_table(table.drop(columns="path").assign(default=table["default"].map({True: "yes", False: ""})))
        )


@main.command()
@click.argument("model")
@options.source("--inputs", "Examples of the target.")
@options.target
@click.option(
    "--concept", "sets", multiple=True, metavar="[NAME=]SOURCE", help="Examples of a concept. Repeat for more."
)
@click.option(
    "--versus", multiple=True, metavar="NAME=SOURCE", help="Compare that concept with these, not the background."
)
@click.option(
    "--edit",
    "edits",
    multiple=True,
    metavar="[NAME=]file.py:function",
    help="A concept given as an edit of one example.",
)
@click.option("--builtin", "builtins", multiple=True, metavar="NAME", help="One that `conceptlab concepts` lists.")
@click.option("--adjust-for", multiple=True, metavar="NAME", help="A concept or column to hold equal. Repeat for more.")
@options.source("--background", "A pool of ordinary data.")
@click.option(
    "--layer",
    "layer_names",
    multiple=True,
    metavar="NAME",
    help="Repeat for more. By default, a few spread over the depth.",
)
@options.probe
@click.option(
    "--cav", type=click.Choice(["mean", "svm", "logistic"]), help="The CAV behind score and accuracy. Default: mean."
)
@click.option("--gradient", type=click.Choice(["local", "path"]), help="path sees through saturation. Default: local.")
@click.option("--runs", type=int, help="CAVs per score. Default: 500.")
@options.verdicts
@click.option(
    "--expect",
    multiple=True,
    metavar="NAME=VERDICT",
    help="Exit with 1 unless it is raises, lowers or negligible at every layer.",
)
@options.results
@json_option
@exit_codes()
def test(
    model: str,
    inputs: str,
    target: str,
    output: str | None,
    sets: tuple[str, ...],
    versus: tuple[str, ...],
    edits: tuple[str, ...],
    builtins: tuple[str, ...],
    background: str,
    layer_names: tuple[str, ...],
    expect: tuple[str, ...],
    save: Path | None,
    html: Path | None,
    csv: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Test whether MODEL uses concepts for a target.

    A SOURCE is a folder of pictures, a .txt file with one text per line, a .csv, .npy or .npz file, or
    file.py:function that returns examples. For a table of findings, use a study file: see `conceptlab init`.
    """
    from conceptlab.app import arguments

    options.check_apart({"save": save, "html": html, "csv": csv}, model, inputs, background)
    with working("Finding the examples"):
        found: dict[str, Any] = {"inputs": arguments.examples(inputs), "background": arguments.examples(background)}
        if not (concepts := arguments.concepts(sets, versus, edits, builtins)):
            raise ConceptLabError("Give at least one --concept, --edit or --builtin.")
        expected = _expectations(expect, [concept.name for concept in concepts])
        names = given["class_names"] = arguments.class_names(given["class_names"])
    load_keras()
    with working("Loading the model"):
        probe = options.take_probe(model, given)
        probe.expect_one_question()
        asked = arguments.target(target, output, names)
        result = cl.tcav(
            probe, target=asked, concepts=concepts, layers=layer_names or None, **found, **options.those_set(given)
        )
    show(result, as_json)
    options.write(result, save, html, csv, expect=expected)
    if expected:
        result.expect(expected)


def _expectations(texts: tuple[str, ...], concepts: list[str]) -> dict[str, str]:
    expected: dict[str, str] = {}
    for name, _, verdict in (text.rpartition("=") for text in texts):
        if name not in concepts:
            raise ConceptLabError(
                f"--expect takes NAME=VERDICT, and no concept is named {name!r}. "
                f"The nearest are {nearest(name, concepts)}."
            )
        check_choice("verdict", verdict, EXPECTABLE)
        if expected.setdefault(name, verdict) != verdict:
            raise ConceptLabError(f"--expect gives {name!r} two verdicts.")
    return expected


for command in (
    audit_commands.audit,
    catalogue.concepts,
    discover_command.discover,
    explain_command.explain,
    monitor_commands.monitor,
    serve_command.serve,
    study_commands.demo,
    study_commands.init,
    study_commands.run,
    surrogate_command.surrogate,
):
    main.add_command(command)
