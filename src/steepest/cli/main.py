"""The ``steepest`` command. It imports only the subcommand that was asked for."""

import importlib
import sys
import warnings
from typing import Any

import steepest
from steepest.core.errors import SteepestError, did_you_mean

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

# Written out here because importing Typer would take most of the time of `steepest --help`.
_OVERVIEW = """\
Usage: steepest COMMAND [ARGS]...

  A data file in; a trained model, an honest score and tested advice out.

  Example:
    steepest train penguins.csv --target species --out penguins
    steepest predict penguins/model.steepest new-penguins.csv

Commands:
{commands}

Options:
  --version   Show the version and exit.
  -h, --help  Show this message, or after a command its own, and exit."""


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 on success, 2 for a user's mistake, 130 after Ctrl-C."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "help" and rest:
        name, *rest = (*rest, "--help")
    if hasattr(sys.stdout, "reconfigure"):  # A console that lacks a character must not lose a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if name in ("-h", "--help", "help"):
            lines = (f"  {command:<10} {summary}" for command, summary in COMMANDS.items())
            print(_OVERVIEW.format(commands="\n".join(lines)))
        elif name == "--version":
            print(f"steepest {steepest.__version__}")
        else:
            _run(name, rest, owns_process=arguments is None)
    except SteepestError as error:
        _stop(f"Error: {error}", 2)
    except MemoryError:
        _stop("Error: there is not enough memory for this. Use fewer rows or columns.", 2)
    except (KeyboardInterrupt, SystemExit) as stop:  # Typer turns Ctrl-C into an exit.
        if getattr(stop, "code", 130) != 130:
            raise
        _stop("Stopped by Ctrl-C.", 130)
    sys.exit(0)


def _run(name: str, arguments: list[str], owns_process: bool) -> None:
    if name not in COMMANDS:
        raise SteepestError(f"There is no command {name!r}. {did_you_mean(name, COMMANDS)}")
    from steepest.cli import startup

    if owns_process:
        startup.begin(name)
    import typer

    from steepest.cli.images import command_for
    from steepest.cli.messages import with_options
    from steepest.cli.shared import command_group, note

    def show_warning(message: Any, *_details: Any, **_more: Any) -> None:
        note(f"Warning: {message}")

    module = importlib.import_module(f"steepest.cli.{name}")
    app = getattr(module, "app", None)
    if app is None:
        app = command_group()
        app.command()(command_for(name, arguments) or module.command)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(arguments, prog_name=f"steepest {name}")
        except SteepestError as error:
            options = _options_of(typer.main.get_command(app))
            raise SteepestError(with_options(str(error), options)) from error


def _options_of(command: Any) -> set[str]:
    own = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
    return own.union(*map(_options_of, getattr(command, "commands", {}).values()))


def _stop(message: str, status: int) -> None:
    from steepest.cli.shared import note

    note(message)
    sys.exit(status)
