"""The `conceptlab` command. Each imports what it needs as it runs, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Any

import click

import conceptlab as cl
from conceptlab.app import catalogue, monitor_commands, options, study_commands
from conceptlab.app.terminal import exit_codes, json_option, load_keras, working
from conceptlab.concepts.finding import EXPECTABLE
from conceptlab.errors import ConceptLabError, check_choice, nearest


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(cl.__version__)
def main() -> None:
    """Question a trained Keras model in human concepts.

    MODEL is a .keras or .h5 file, a keras-hub preset, or file.py:function that returns a model or a Probe.
    Commands exit with 0 (fine), 1 (an expectation failed, or the data has left the domain) or 2 (bad input).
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
@click.option(
    "--target", required=True, help="A class index or name, a contrast such as '2,3,4 vs 0,1', or file.py:function."
)
@click.option("--output", metavar="NAME", help="The output that the target is in, for a model with several.")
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
@options.preprocess
@options.resize
@click.option(
    "--measure", type=click.Choice(["margin", "logit", "output"]), help="By default, what suits the model's head."
)
@click.option("--class-names", metavar="NAMES", help="Names with commas between, or a file with one per line.")
@click.option(
    "--cav", type=click.Choice(["mean", "svm", "logistic"]), help="The CAV behind score and accuracy. Default: mean."
)
@click.option("--gradient", type=click.Choice(["local", "path"]), help="path sees through saturation. Default: local.")
@click.option("--runs", type=int, help="CAVs per score. Default: 500.")
@click.option("--alpha", type=float, help="The chance of any false alarm. Default: 0.05.")
@click.option("--min-effect", type=float, help="The smallest effect that matters.")
@options.rng
@options.batch_size
@click.option("--cache", metavar="FOLDER", help="Keep activations here for later runs.")
@click.option(
    "--expect",
    multiple=True,
    metavar="NAME=VERDICT",
    help="Exit with 1 unless it is raises, lowers or negligible at every layer.",
)
@options.save
@options.html
@options.output("--csv", "Write the table for a spreadsheet.")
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
    preprocess: str | None,
    resize: str | None,
    measure: str | None,
    class_names: str | None,
    batch_size: int | None,
    cache: str | None,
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

    with working("Finding the examples"):
        found: dict[str, Any] = {"inputs": arguments.examples(inputs), "background": arguments.examples(background)}
        concepts = arguments.concepts(sets, versus, edits, builtins)
        expected = _expectations(expect, [concept.name for concept in concepts])
        names = arguments.class_names(class_names)
    load_keras()
    with working("Loading the model"):
        probe = arguments.probe(
            model,
            preprocess=arguments.function_or_text(preprocess),
            resize=arguments.function_or_text(resize),
            measure=measure,
            class_names=names,
            batch_size=batch_size,
            cache=cache,
        )
        given = {name: value for name, value in given.items() if value is not None}
        asked = arguments.target(target, output, names)
        result = cl.tcav(probe, target=asked, concepts=concepts, layers=layer_names or None, **found, **given)
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else result)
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
    catalogue.concepts,
    monitor_commands.monitor,
    study_commands.demo,
    study_commands.init,
    study_commands.run,
):
    main.add_command(command)
