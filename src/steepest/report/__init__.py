"""Plain data to one offline HTML page, terminal text and Matplotlib figures.

This package knows no model and computes nothing. Every string given to it is shown as text.
"""

from steepest.report.charts import Bars, Boundary, HeatMap, Histogram, Line, Lines, Scatter
from steepest.report.document import (
    Block,
    Callout,
    Code,
    Item,
    Items,
    Picture,
    ReportTable,
    Section,
    Stat,
    Stats,
)
from steepest.report.drawing import PALETTE, Chart, Drawing
from steepest.report.formatting import count, listed, number, percent
from steepest.report.report import Report

__all__ = [
    "PALETTE",
    "Bars",
    "Block",
    "Boundary",
    "Callout",
    "Chart",
    "Code",
    "Drawing",
    "HeatMap",
    "Histogram",
    "Item",
    "Items",
    "Line",
    "Lines",
    "Picture",
    "Report",
    "ReportTable",
    "Scatter",
    "Section",
    "Stat",
    "Stats",
    "count",
    "listed",
    "number",
    "percent",
]
