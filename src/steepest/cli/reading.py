"""The options that override how a table is read, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steepest.core.errors import SteepestError

if TYPE_CHECKING:
    from steepest.tables import ReadOptions

# Name, type, flag, the word for its value, and help.
_OPTIONS: tuple[tuple[str, Any, str, str | None, str], ...] = (
    ("encoding", str | None, "--encoding", "NAME", "Text encoding, such as shift_jis."),
    ("delimiter", str | None, "--delimiter", "MARK", "A character, or tab, space or pipe."),
    ("decimal", str | None, "--decimal", "MARK", "Decimal mark, '.' or ',': settles 1,234."),
    ("date_order", str | None, "--date-order", "ORDER", "dmy, mdy or ymd: settles 01/02/2024."),
    ("header_row", int | None, "--header-row", "N", "The row of column names, from 1."),
    ("no_header", bool, "--no-header", None, "The file has no row of column names."),
    ("names", str | None, "--names", "A,B,...", "Column names, in the file's order."),
    ("sheet", str | None, "--sheet", "NAME", "A worksheet's name, or its position from 1."),
    (
        "types",
        list[str] | None,
        "--type",
        "COL=TYPE",
        "number, category, boolean, date, time, text or id. May be repeated.",
    ),
    ("missing", list[str] | None, "--missing", "[COL=]VALUE", "Read this value as missing."),
    ("keep", list[str] | None, "--keep", "[COL=]VALUE", "Keep a value that looks missing."),
    ("keep_rows", bool, "--keep-rows", None, "Keep rows that look like totals, units or remarks."),
)


def with_reading(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the reading options to a command, which gets them as ``reading``, a ``ReadOptions``."""
    added = [
        inspect.Parameter(
            f"read_{name}",
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[kind, typer.Option(flag, metavar=value, help=text)],
        )
        for name, kind, flag, value, text in _OPTIONS
    ]

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> Any:
        given = {name: options.pop(f"read_{name}") for name, *_ in _OPTIONS}
        return command(*arguments, reading=_read_options(**given), **options)

    signature = inspect.signature(command)
    parameters = [one for one in signature.parameters.values() if one.name != "reading"] + added
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _read_options(
    header_row: int | None,
    no_header: bool,
    names: str | None,
    types: list[str] | None,
    missing: list[str] | None,
    keep: list[str] | None,
    **unchanged: Any,
) -> "ReadOptions":
    from steepest.tables import ReadOptions

    if no_header and header_row:
        raise SteepestError("--no-header contradicts --header-row. Give one of them.")
    for pair in types or ():
        if "=" not in pair:
            raise SteepestError(f"--type takes COLUMN=TYPE, such as zip=category; got {pair!r}.")
    return ReadOptions(
        header=False if no_header else header_row,
        names=None if names is None else names.split(","),
        types=dict(pair.rsplit("=", 1) for pair in types or ()),
        missing=_by_column(missing),
        keep=_by_column(keep),
        **unchanged,
    )


def _by_column(pairs: list[str] | None) -> dict[str | None, list[str]]:
    values: dict[str | None, list[str]] = {}
    for pair in pairs or ():
        column, _, value = pair.rpartition("=")
        values.setdefault(column or None, []).append(value)
    return values
