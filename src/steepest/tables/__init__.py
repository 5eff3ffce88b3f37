"""Files to typed frames, and frames to feature matrices."""

from typing import TYPE_CHECKING, Any

from steepest.tables.loading import Table, load_table, read_table
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema
from steepest.tables.writing import check_table_path, write_table

if TYPE_CHECKING:
    from steepest.tables.encoder import TableEncoder

__all__ = [
    "Column",
    "Note",
    "ReadOptions",
    "Schema",
    "Table",
    "TableEncoder",
    "check_table_path",
    "load_table",
    "read_table",
    "write_table",
]


def __getattr__(name: str) -> Any:
    if name == "TableEncoder":  # It needs scikit-learn, which takes a second to import.
        from steepest.tables.encoder import TableEncoder

        return TableEncoder
    raise AttributeError(f"module 'steepest.tables' has no attribute {name!r}")
