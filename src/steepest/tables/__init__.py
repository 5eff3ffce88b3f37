"""Files to typed frames, and frames to feature matrices."""

from typing import TYPE_CHECKING

from steepest.core.lazy_imports import lazy_getattr
from steepest.tables.formats.writing import check_table_path, write_table
from steepest.tables.loading import Table, load_table, read_table
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema

if TYPE_CHECKING:
    from steepest.tables.encoding.encoder import TableEncoder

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
__getattr__ = lazy_getattr(__name__, {"TableEncoder": "encoding.encoder"})
