"""The ``steepest`` command. It imports only the subcommand that was asked for."""

import importlib
import sys
import warnings
from typing import Annotated, Any

import typer

import steepest
from steepest.cli.shared import command_group, note
from steepest.core.errors import SteepestError

# Each is a module of this package, with a function `command` or a `command_group` named `app`.
COMMANDS = {
    "train": "Train a model on a table, score it and diagnose it.",
    "predict": "Apply a saved model to new rows.",
    "evaluate": "Score a saved model on new labelled rows.",
    "inspect": "Show how a file is read, or what a model holds.",
    "cluster": "Group similar rows with k-means.",
    "pca": "Find a table's principal components.",
    "detect": "Find unusual rows.",
    "recommend": "Learn from ratings or clicks, and recommend items.",
    "agent": "Train and run a reinforcement-learning agent.",
}


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 on success, 2 for a user's mistake, 130 after Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if hasattr(sys.stdout, "reconfigure"):  # A console that lacks a character must not lose a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if arguments and arguments[0] in COMMANDS:
                name, *rest = arguments
                _subcommand(name, rest)(rest, prog_name=f"steepest {name}")
            else:
                _overview()(arguments or ["--help"], prog_name="steepest")
    except SteepestError as error:
        note(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        note("Error: there is not enough memory for this. Use fewer rows or columns.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _subcommand(name: str, arguments: list[str]) -> typer.Typer:
    from steepest.cli.images import command_for

    module = importlib.import_module(f"steepest.cli.{name}")
    if hasattr(module, "app"):
        return module.app
    app = command_group()
    app.command()(command_for(name, arguments) or module.command)
    return app


def _overview() -> typer.Typer:
    app = command_group()

    @app.callback()
    def overview(
        version: Annotated[
            bool,
            typer.Option("--version", callback=_show_version, help="Show the version and exit."),
        ] = False,
    ) -> None:
        """A data file in; a trained model, an honest score and tested advice out.

        \b
        Example:
          steepest train penguins.csv --target species --out penguins
          steepest predict penguins/model.steepest new-penguins.csv
        """

    for name, summary in COMMANDS.items():
        app.command(name, short_help=summary)(lambda: None)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"steepest {steepest.__version__}")
        raise typer.Exit


def _show_warning(message: Any, *_details: Any, **_more: Any) -> None:
    note(f"Warning: {message}")
