"""A folder or a glob as one table: which files it covers, and how their columns must agree."""

import glob
import os
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.run_files import files_of_runs
from steepest.tables.schema import Note
from steepest.tables.strings import quote_values

TABLE_FILE_NAME = re.compile(
    r"(?i).*\.(parquet|pq|feather|xlsx?|(csv|tsv|jsonl|ndjson)(\.(gz|bz2|xz|zip))?)"
)
_TRANSACTION_LOGS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_GLOB = re.compile(r"[*?]|\[.+\]")


@dataclass(frozen=True)
class TableFiles:
    """The files of a table. ``root`` is the folder that was searched; None for a single file."""

    paths: list[Path]
    root: Path | None = None
    notes: tuple[Note, ...] = ()

    def add_partition_columns(self, cells: pl.DataFrame, path: Path) -> pl.DataFrame:
        """Add a column for each Hive partition folder in ``path``, such as ``year=2024``."""
        folders = path.parent.relative_to(self.root).parts if self.root else ()
        for name, equals, value in (unquote(folder).partition("=") for folder in folders):
            if equals and name and name not in cells.columns:
                cell = pl.lit(None if value == _HIVE_NULL else value, pl.String)
                cells = cells.with_columns(cell.alias(name))
        return cells


def find_files(source: str | os.PathLike[str]) -> TableFiles:
    """The table files in a folder (at any depth) or a glob, sorted by name; or just one file."""
    path = Path(source).expanduser()
    is_folder = os.path.isdir(path)
    if not is_folder and (os.path.exists(path) or not _GLOB.search(str(path))):
        return TableFiles([path.absolute()])
    paths: set[Path] = set()
    matches = {path} if is_folder else set(map(Path, glob.glob(str(path), recursive=True)))
    for match in matches:
        descendants = glob.glob("**", root_dir=match, recursive=True) if match.is_dir() else [""]
        # Spark keeps its own records under names such as _SUCCESS.
        visible = [name for name in descendants if not re.search(r"(^|[/\\])(_|~\$)", name)]
        paths.update(match / name for name in visible)
    files = [file for file in paths if file.is_file() and file.stat().st_size]
    files.sort(key=_natural_sort_key)
    tables = [file for file in files if TABLE_FILE_NAME.fullmatch(file.name)]
    of_runs = files_of_runs(tables)  # An earlier run may have been saved among its own data.
    pointed_at = [file for file in tables if file in matches or file.parent in matches]
    tables = [file for file in tables if file not in of_runs] or pointed_at
    if of_runs and not tables:
        raise SteepestError("its only tables are what earlier runs saved. Name the file to read.")
    if not (tables or is_folder):
        tables = files
    if not tables:
        raise SteepestError(
            "it is a folder with no CSV, TSV, xlsx, Parquet or JSON Lines file. Give a table."
            if is_folder
            else "there is no such file, and none matches it as a pattern. Check the path."
        )
    for folder in {folder for file in tables for folder in file.absolute().parents}:
        for log, name in _TRANSACTION_LOGS.items():
            if any(folder.glob(log)):
                raise SteepestError(
                    f"{folder} is {name} table, whose folder also keeps files of deleted rows. "
                    "Export its current rows as Parquet, or read it into a frame."
                )
    message = f"Read {len(tables):,} {'file' if len(tables) == 1 else 'files'} as one table."
    if skipped := sorted(file.name for file in {*files} - {*tables} - of_runs):
        message += f" Passed over {quote_values(skipped, 3)}."
    if of_runs.isdisjoint(tables) and of_runs:
        left_out = {file.name for file in of_runs if TABLE_FILE_NAME.fullmatch(file.name)}
        message += f" Left out {quote_values(sorted(left_out), 3)}, which earlier runs saved there."
    root = path if is_folder else Path(*takewhile(lambda part: not _GLOB.search(part), path.parts))
    return TableFiles(
        paths=[file.absolute() for file in tables],
        root=root.absolute(),
        notes=(Note("files", (), message),),
    )


def _natural_sort_key(path: Path) -> list[str | tuple[int, str]]:
    """Puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]


def check_same_columns(names: list[str], path: Path, expected: list[str], first_path: Path) -> None:
    """Refuse a file whose set of columns differs from that of the first file."""
    for columns, other_columns, path_with, path_without in (
        (expected, names, first_path, path),
        (names, expected, path, first_path),
    ):
        if absent := sorted(set(columns) - set(other_columns), key=columns.index):
            raise SteepestError(
                f"{path_without} lacks the column {quote_values(absent, 5)}, which {path_with} "
                "has. Give all files the same columns, or a pattern that matches only those that "
                "agree."
            )


def common_dtypes(schemas: Mapping[Path, pl.Schema]) -> dict[str, pl.DataType]:
    """For each column, the supertype of its dtypes in all these Parquet files."""
    first_path, expected = next(iter(schemas.items()))
    for path, schema in schemas.items():
        check_same_columns(schema.names(), path, expected.names(), first_path)
    dtypes = {}
    for name in expected:
        paths_by_dtype = {
            schema[name]: path for path, schema in schemas.items() if schema[name] != pl.Null
        }
        families = {_dtype_family(dtype): (dtype, path) for dtype, path in paths_by_dtype.items()}
        if len(families) > 1:
            (dtype_a, path_a), (dtype_b, path_b), *_ = families.values()
            raise SteepestError(
                f"the column {name!r} holds {dtype_a} in {path_a}, but {dtype_b} in {path_b}. "
                "Export the files again with one type for it."
            )
        if len(paths_by_dtype) > 1 and "text" in families:
            paths_by_dtype = {pl.String(): first_path}
        empty = [pl.DataFrame(schema={name: dtype}) for dtype in paths_by_dtype or [pl.Null()]]
        dtypes[name] = pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return dtypes


def _dtype_family(dtype: pl.DataType) -> Hashable:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype in (pl.Date, pl.Datetime):
        return ("date", getattr(dtype, "time_zone", None))
    return "number" if dtype.is_numeric() else dtype
