"""The Typer application. A command imports its job only when it runs, so help is quick."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import steepest
from steepest.cli import (
    agent,
    cluster,
    compare,
    compile,
    detect,
    evaluate,
    export,
    inspect,
    monitor,
    pca,
    predict,
    recommend,
    serve,
    train,
)
from steepest.cli.console import print_err
from steepest.cli.images import image_command_for
from steepest.cli.messages import with_options
from steepest.cli.options import command_group
from steepest.core.errors import SteepestError, did_you_mean

# Each command's function or group of subcommands, and its line in the help.
COMMANDS: dict[str, tuple[Callable[..., None] | typer.Typer, str]] = {
    "train": (train.command, "Train a model on a table, score it and diagnose it."),
    "predict": (predict.command, "Apply a saved model to new rows."),
    "evaluate": (evaluate.command, "Score a saved model on new labelled rows."),
    "compare": (compare.command, "Set runs side by side, to see whether a change helped."),
    "monitor": (monitor.command, "Show how new rows differ from a model's training rows."),
    "export": (export.command, "Write a saved model as ONNX, to run outside Python."),
    "serve": (serve.command, "Answer HTTP requests with a saved model."),
    "compile": (compile.command, "Compile ahead of time, so that no first run waits."),
    "inspect": (inspect.command, "Show how a file is read, or what a model holds."),
    "cluster": (cluster.command, "Group similar rows with k-means."),
    "pca": (pca.command, "Find a table's principal components."),
    "detect": (detect.command, "Find unusual rows."),
    "recommend": (recommend.app, "Learn from ratings or clicks, and recommend items."),
    "agent": (agent.app, "Train and run a reinforcement-learning agent."),
}


def run(arguments: list[str]) -> None:
    """Run a command line. Its errors and warnings name options in place of Python's arguments."""
    if not arguments or arguments[0] == "help":
        arguments = [*arguments[1:], "--help"]
    name = arguments[0]
    if name not in COMMANDS and not name.startswith("-"):
        raise SteepestError(f"There is no command {name!r}. {did_you_mean(name, COMMANDS)}")
    root = typer.main.get_command(build_app(arguments))
    # A remedy may be another command's option, such as training again with --label.
    options = option_names(root)

    def show_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
        print_err(f"Warning: {with_options(str(message), options)}")

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            root(arguments, prog_name="steepest")
        except SteepestError as error:
            raise SteepestError(with_options(str(error), options)) from error


def build_app(arguments: list[str]) -> typer.Typer:
    """All commands. The one in ``arguments`` takes its image form if they name images."""
    app = command_group()
    app.callback()(_overview)
    for name, (command, summary) in COMMANDS.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary)
        else:
            image_form = image_command_for(name, arguments[1:]) if name == arguments[0] else None
            app.command(name, short_help=summary)(image_form or command)
    return app


def option_names(command: Any) -> set[str]:
    """Every spelling of the options of a parsed Typer command, and of its subcommands."""
    names = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    return names.union(*map(option_names, getattr(command, "commands", {}).values()))


def _print_version(is_given: bool) -> None:
    if is_given:
        print(f"steepest {steepest.__version__}")
        raise typer.Exit


def _overview(
    _version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    """A data file in; a trained model, an honest score and tested advice out.

    \b
    Example:
      steepest train penguins.csv --target species --out penguins
      steepest predict penguins/model.steepest new-penguins.csv
    """
