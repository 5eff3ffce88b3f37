"""A folder or a glob as one table: which files it means, and how their columns must agree."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import Note
from steepest.tables.typing.words import quoted

TABLE_NAME = re.compile(
    r"(?i).*\.(parquet|pq|feather|xlsx?|(csv|tsv|jsonl|ndjson)(\.(gz|bz2|xz|zip))?)"
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PATTERN = re.compile(r"[*?]|\[.+\]")


@dataclass(frozen=True)
class Files:
    """A table's files. ``root`` is the folder that was searched, if they are not one named file."""

    paths: list[Path]
    root: Path | None = None
    notes: tuple[Note, ...] = ()

    def with_folder_columns(self, cells: pl.DataFrame, path: Path) -> pl.DataFrame:
        """The cells and, from subfolders named like ``year=2024``, the columns these stand for."""
        folders = path.parent.relative_to(self.root).parts if self.root else ()
        for name, equals, value in (unquote(folder).partition("=") for folder in folders):
            if equals and name and name not in cells.columns:
                cell = pl.lit(None if value == _NO_VALUE else value, pl.String)
                cells = cells.with_columns(cell.alias(name))
        return cells


def find_files(source: Any) -> Files:
    """The files of a folder (at any depth) or a glob, by name; for one file, just that file."""
    path = Path(source).expanduser()
    is_folder = os.path.isdir(path)
    if not is_folder and (os.path.exists(path) or not _PATTERN.search(str(path))):
        return Files([path.absolute()])
    found: set[Path] = set()
    for match in [path] if is_folder else map(Path, glob.glob(str(path), recursive=True)):
        below = glob.glob("**", root_dir=match, recursive=True) if match.is_dir() else [""]
        # Spark and Delta Lake keep their own records under names such as _SUCCESS.
        found.update(match / name for name in below if not re.search(r"(^|[/\\])(_|~\$)", name))
    files = sorted((file for file in found if file.is_file() and file.stat().st_size), key=_natural)
    tables = [file for file in files if TABLE_NAME.fullmatch(file.name)] or (
        [] if is_folder else files
    )
    if not tables:
        raise SteepestError(
            "it is a folder with no CSV, TSV, xlsx, Parquet or JSON Lines file. Give a table."
            if is_folder
            else "there is no such file, and none matches it as a pattern. Check the path."
        )
    message = f"Read {len(tables):,} {'file' if len(tables) == 1 else 'files'} as one table."
    if others := sorted(file.name for file in {*files} - {*tables}):
        message += f" Passed over {quoted(others, 3)}."
    root = (
        path if is_folder else Path(*takewhile(lambda part: not _PATTERN.search(part), path.parts))
    )
    return Files(
        [file.absolute() for file in tables], root.absolute(), (Note("files", (), message),)
    )


def _natural(path: Path) -> list[Any]:
    """Puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [(int(part), part) if at % 2 else part for at, part in enumerate(parts)]


def check_names(names: list[str], path: Path, expected: list[str], first: Path) -> None:
    for own, other, has, lacks in ((expected, names, first, path), (names, expected, path, first)):
        if differing := sorted(set(own) - set(other), key=own.index):
            raise SteepestError(
                f"{lacks} lacks the column {quoted(differing, 5)}, which {has} has. "
                "Give all files the same columns, or a pattern that matches only those that agree."
            )


def common_types(schemas: Mapping[Path, pl.Schema]) -> dict[str, Any]:
    """The type that holds each column of all these Parquet files."""
    first, expected = next(iter(schemas.items()))
    for path, schema in schemas.items():
        check_names(schema.names(), path, expected.names(), first)
    types = {}
    for name in expected:
        met = {schema[name]: path for path, schema in schemas.items() if schema[name] != pl.Null}
        kinds = {_kind(dtype): (dtype, path) for dtype, path in met.items()}
        if len(kinds) > 1:
            (one, here), (other, there), *_ = kinds.values()
            raise SteepestError(
                f"the column {name!r} holds {one} in {here}, but {other} in {there}. "
                "Export the files again with one type for it."
            )
        if len(met) > 1 and "text" in kinds:
            met = {pl.String(): first}
        empty = [pl.DataFrame(schema={name: dtype}) for dtype in met or [pl.Null()]]
        types[name] = pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return types


def _kind(dtype: Any) -> Any:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype in (pl.Date, pl.Datetime):
        return ("date", getattr(dtype, "time_zone", None))
    return "number" if dtype.is_numeric() else dtype
