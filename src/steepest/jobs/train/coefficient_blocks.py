"""A linear model's coefficients, as blocks of its report."""

import math

from steepest.models.supervised import Predictor
from steepest.report import Block, ReportTable, number

_MAX_TERMS = 60
_MAX_LOG_SHOWN = 30.0


def coefficient_blocks(predictor: Predictor) -> list[Block]:
    if (table := predictor.coefficients) is None:
        return []
    scale, classes = predictor.linear_scale(), table["class"].drop_nulls().unique().to_list()
    has_intervals = table["low"].null_count() < table.height
    cells = {"Term": table["term"].to_list()[:_MAX_TERMS]}
    shown = table.head(_MAX_TERMS).to_dicts()
    if len(classes) > 1:
        cells["Class"] = [row["class"] for row in shown]
    cells["Coefficient"] = [number(row["coefficient"], 4) for row in shown]
    if has_intervals:
        cells["95% interval"] = [
            "–" if row["low"] is None else f"{number(row['low'], 4)} to {number(row['high'], 4)}"
            for row in shown
        ]
    if scale != "prediction":
        cells["Factor"] = [_factor(row["coefficient"]) if row["column"] else "" for row in shown]
    note = _meaning(predictor, classes)
    if not has_intervals:
        setting = "penalty=None" if classes else "alpha=0"
        note += (
            f" There are no intervals: they need no penalty (--set {setting}), no constraint, at "
            "most two classes, and a table that fits in memory."
        )
    elif table["low"].has_nulls():
        note += " A term with no interval cannot be told apart from others."
    if table.height > _MAX_TERMS:
        note += f" result.json has {table.height - _MAX_TERMS:,} more."
    return [
        ReportTable(
            list(cells),
            list(zip(*cells.values(), strict=True)),
            "In the units of the columns",
            note,
        )
    ]


def _factor(logarithm: float) -> str:
    """With enough digits to tell it from 1."""
    digits = 3 + max(0, -math.floor(math.log10(abs(logarithm) or 1)))
    return f"{math.exp(logarithm):.{min(digits, 12)}g}" if abs(logarithm) < _MAX_LOG_SHOWN else "–"


def _meaning(predictor: Predictor, classes: list[str]) -> str:
    name = predictor.target.name + (
        f" for one unit of {predictor.exposure}" if predictor.exposure else ""
    )
    odds = (
        f"the odds of {classes[0]!r}"
        if len(classes) == 1
        else "the class's weight against the others"
    )
    effect = {
        "prediction": f"adds the coefficient to {name}",
        "logarithm": f"multiplies {name} by the factor, whose logarithm is the coefficient",
        "log odds": f"multiplies {odds} by the factor, whose logarithm is the coefficient",
    }
    return f"One more unit of a term, with the others fixed, {effect[predictor.linear_scale()]}."
