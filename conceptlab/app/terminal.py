"""What every command shares: exit codes, messages and the progress bar."""

import json
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any

import click

from conceptlab import progress
from conceptlab.errors import ConceptLabError, ExpectationError, gist

EXPECTATION_FAILED, BAD_INPUT, CRASHED, INTERRUPTED = 1, 2, 3, 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except ExpectationError as error:
        click.echo(str(error), err=True)
        sys.exit(EXPECTATION_FAILED)
    except ConceptLabError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:  # click would exit with 1, which means a failed expectation
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
        raise
    except Exception:  # and so would Python
        traceback.print_exc()
        sys.exit(CRASHED)


def show(result: Any, as_json: bool) -> None:
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else result)


def load_keras() -> None:
    """TensorFlow writes start-up notices straight to the error stream, whatever its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stream = os.dup(2)
    try:
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            import_module("conceptlab.model.backend")
    except (ImportError, ValueError) as error:
        raise ConceptLabError(
            f"Keras cannot start ({gist(error)}). KERAS_BACKEND must be tensorflow, jax or torch, and be installed."
        ) from error
    finally:
        os.dup2(stream, 2)
        os.close(stream)


@contextmanager
def working(step: str) -> Iterator[None]:
    """Shows progress on a terminal, and keeps whatever the user's code prints out of the results."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task(step, total=None)

        def show(step: str, done: int, total: int) -> None:
            bar.update(task, description=escape(step), completed=done, total=total)

        with progress.listening(show), redirect_stdout(sys.stderr):
            yield
