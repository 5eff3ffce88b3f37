"""The options that commands share, the parsers of their values, and the layout of the help."""

import ast
import functools
from pathlib import Path
from typing import Annotated, Any, overload

import typer
from typer.core import TyperCommand

from steepest.core.errors import SteepestError


def option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    """An option that takes a value. Its ``text`` names the default, after "Default:"."""
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False, **limits)


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[
    int, option("N", "Seed for random choices. Default: 0.", "--seed", min=0, max=2**31 - 1)
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
OutDir = Annotated[
    Path | None, option("DIR", "Folder for the result. Default: a new one in runs/.", "--out")
]
OutFile = Annotated[
    Path | None,
    option(
        "FILE",
        "File to write: .csv, .tsv, .xlsx, .parquet or .jsonl; - prints CSV. "
        "Default: a CSV file in a new folder in runs/.",
        "--out",
    ),
]
Features = Annotated[
    list[str] | None, option("COLS", "Use only these columns: a,b or 'size*'.", "--features")
]
Drop = Annotated[list[str] | None, option("COLS", "Leave these columns out.", "--drop")]
Scale = Annotated[
    bool, typer.Option("--scale/--no-scale", help="Give every column of numbers the same spread.")
]
Unskew = Annotated[
    bool | None,
    typer.Option(
        "--unskew/--no-unskew",
        help="Shorten long tails with a log or a root. Default: on, unless --no-scale.",
    ),
]
Memory = Annotated[
    str | None,
    option(
        "SIZE",
        "Read a large table in blocks, to stay within this, such as 4GB. "
        "Default: 3/4 of the machine's.",
        "--memory",
    ),
]
Cluster = Annotated[
    str | None,
    option(
        "ADDRESS", "Work on a Dask cluster: local, or a scheduler's tcp://host:port.", "--cluster"
    ),
]
TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, Excel, Parquet, JSON, NumPy, MATLAB, LIBSVM or ARFF file; a folder; a 'glob'.",
    ),
]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A saved model, or the folder that holds it.")
]


@overload
def parse_share(flag: str, text: str) -> float: ...
@overload
def parse_share(flag: str, text: str | None) -> float | None: ...
def parse_share(flag: str, text: str | None) -> float | None:
    """``3``, ``0.9`` or ``90%`` as a float, and ``None`` for an option that was not given."""
    if text is None:
        return None
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise SteepestError(
            f"{flag} takes a number, or a share such as 5%; got {text!r}."
        ) from None


def parse_keywords(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """``NAME=VALUE`` texts as keywords. A value is a Python literal, or else text."""
    keywords = {}
    for text in texts or ():
        name, equals, value = map(str.strip, text.partition("="))
        if not (name and equals):
            raise SteepestError(f"{flag} takes NAME=VALUE; got {text!r}.")
        try:
            is_constant = value.lower() in ("true", "false", "none")
            parsed = ast.literal_eval(value.capitalize() if is_constant else value)
        except (ValueError, TypeError, SyntaxError, RecursionError):
            parsed = value
        keywords[name.replace("-", "_")] = parsed
    return keywords


class _SteepestCommand(TyperCommand):
    allow_extra_args = True  # So that parse_args can refuse them with a remedy.

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if extra := super().parse_args(ctx, args):
            raise SteepestError(
                f"{extra[0]!r} belongs to no option. Put quotes round a name with spaces or a "
                f"pattern such as '*.csv', or see: {ctx.command_path} --help"
            )
        return []

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the options that ``with_reading`` adds under a heading of their own."""
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": [], "Reading the table": []}
        for param in self.get_params(ctx):
            title = "Arguments" if param.param_type_name == "argument" else "Options"
            title = "Reading the table" if str(param.name).startswith("read_") else title
            sections[title] += filter(None, [param.get_help_record(ctx)])
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def command_group(**settings: Any) -> typer.Typer:
    """A Typer application with plain help, which starts several times sooner than Rich's."""
    app = typer.Typer(
        **settings,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.command = functools.partial(app.command, cls=_SteepestCommand)  # type: ignore[method-assign]
    return app
