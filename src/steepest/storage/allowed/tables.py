"""The classes of ``steepest.tables`` that a model file may name."""

from steepest.tables.encoder import TableEncoder
from steepest.tables.features import CategoryPart, DatePart, NumberPart, TextPart
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema

CLASSES = (
    CategoryPart,
    Column,
    DatePart,
    Note,
    NumberPart,
    ReadOptions,
    Schema,
    TableEncoder,
    TextPart,
)
