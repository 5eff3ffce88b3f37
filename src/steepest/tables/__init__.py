"""Files to typed frames, and frames to feature matrices."""

from typing import TYPE_CHECKING

from steepest.core.exports import on_first_use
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
# It needs scikit-learn, which takes a second to import.
__getattr__ = on_first_use(__name__, {"TableEncoder": "encoder"})
