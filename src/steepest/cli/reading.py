"""The options that override how a table is read, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steepest.cli.options import option
from steepest.core.errors import SteepestError

if TYPE_CHECKING:
    from steepest.tables import ReadOptions


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading options to a command, which gets them as ``reading``, a ``ReadOptions``."""
    read_parameters = inspect.signature(_read_options).parameters
    # The prefix keeps them apart from the command's own parameters, also in the help.
    added = [parameter.replace(name=f"read_{name}") for name, parameter in read_parameters.items()]

    @functools.wraps(command)
    def run(*arguments: object, **options: Any) -> None:
        given = {name: options.pop(f"read_{name}") for name in read_parameters}
        command(*arguments, reading=_read_options(**given), **options)

    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != "reading"]
    run.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return run


def _read_options(
    *,
    encoding: Annotated[
        str | None, option("NAME", "Text encoding, such as shift_jis.", "--encoding")
    ] = None,
    delimiter: Annotated[
        str | None, option("MARK", "A character, or tab, space or pipe.", "--delimiter")
    ] = None,
    decimal: Annotated[
        str | None, option("MARK", "Decimal mark, '.' or ',': settles 1,234.", "--decimal")
    ] = None,
    date_order: Annotated[
        str | None, option("ORDER", "dmy, mdy or ymd: settles 01/02/2024.", "--date-order")
    ] = None,
    header_row: Annotated[
        int | None, option("N", "The row of column names, from 1.", "--header-row")
    ] = None,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The file has no row of column names.")
    ] = False,
    names: Annotated[
        str | None, option("A,B,...", "Column names, in the file's order.", "--names")
    ] = None,
    sheet: Annotated[
        str | None, option("NAME", "A worksheet's name, or its position from 1.", "--sheet")
    ] = None,
    types: Annotated[
        list[str] | None,
        option(
            "COL=TYPE",
            "number, category, boolean, date, time, text or id. May be repeated.",
            "--type",
        ),
    ] = None,
    missing: Annotated[
        list[str] | None, option("[COL=]VALUE", "Read this value as missing.", "--missing")
    ] = None,
    keep: Annotated[
        list[str] | None, option("[COL=]VALUE", "Keep a value that looks missing.", "--keep")
    ] = None,
    keep_rows: Annotated[
        bool, typer.Option("--keep-rows", help="Keep rows that look like totals, units or remarks.")
    ] = False,
) -> "ReadOptions":
    from steepest.tables import ReadOptions

    if no_header and header_row:
        raise SteepestError("--no-header contradicts --header-row. Give one of them.")
    for pair in types or ():
        if "=" not in pair:
            raise SteepestError(f"--type takes COLUMN=TYPE, such as zip=category; got {pair!r}.")
    return ReadOptions(
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        date_order=date_order,
        header=False if no_header else header_row,
        names=None if names is None else names.split(","),
        sheet=sheet,
        types=dict(pair.rsplit("=", 1) for pair in types or ()),
        missing=_by_column(missing),
        keep=_by_column(keep),
        keep_rows=keep_rows,
    )


def _by_column(pairs: list[str] | None) -> dict[str | None, list[str]]:
    """``[COL=]VALUE`` texts, grouped by column. The key ``None`` stands for every column."""
    values: dict[str | None, list[str]] = {}
    for pair in pairs or ():
        column, _, value = pair.rpartition("=")
        values.setdefault(column or None, []).append(value)
    return values
