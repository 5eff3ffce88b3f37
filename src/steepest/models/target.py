"""What a target column asks for: the task, the classes, and which class is "yes"."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.report.formatting import count, listed
from steepest.tables import Column, Table
from steepest.tables.strings import name_words
from steepest.tables.typing.markers import is_conventional

TASKS = ("regression", "classification")
MAX_CLASSES = 500

_CLASS_NAME = re.compile(
    r"(\w+ )?(class|label|type|category|digit|cluster|code)( id)?|.*(类|类别|类型|标签)"
)
_YES = frozenset({"1", "true", "t", "yes", "y", "positive", "pos", "是", "有", "阳性"})


@dataclass(frozen=True, eq=False)
class Target:
    """A column to predict. Models see numbers, or each class's position in ``classes``."""

    name: str
    task: str
    classes: np.ndarray | None = None
    positive: int = 1
    spellings: tuple[str, ...] = ()  # How the file wrote False and True, for writing them back.

    @property
    def n_classes(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    def encode(self, column: pl.Series) -> np.ndarray:
        """``column``, which has no null, as floats or codes. An unknown label has code K."""
        if self.task == "regression":
            return _finite_numbers(column)
        distinct = column.unique()
        codes = pl.Series([self._code(value) for value in distinct], dtype=pl.Int32)
        return column.replace_strict(distinct, codes).to_numpy(writable=True)

    def _check_loaded(self) -> None:
        if self.classes is None:
            is_sound = self.task == "regression" and not self.spellings
        else:
            is_sound = self.task == "classification" and self.classes.ndim == 1
            is_sound &= len(self.spellings) in (0, len(self.classes))
            is_sound &= len({isinstance(label, str) for label in self.classes}) == 1
        if not is_sound or self.positive not in (0, 1):
            raise SteepestError("its target does not fit its task")

    def _code(self, value: Any) -> int:
        labels = [] if self.classes is None else self.classes.tolist()
        position = _index_of(value, labels)
        return len(labels) if position is None else position


def read_target(
    table: Table, name: str, task: str | None = None, positive: Any = None, hint: str | None = None
) -> Target:
    """Check column ``name`` and work out its task. ``hint`` decides where either would do."""
    column = table.frame[name].drop_nulls()
    if column.is_empty():
        raise SteepestError(
            f"Every value of the target {name!r} is missing. Choose another column."
        )
    if column.dtype.is_temporal():
        raise SteepestError(
            f"The target {name!r} holds dates or times. Predict a number instead, such as the "
            "days until that date."
        )
    if column.dtype.is_numeric():
        _finite_numbers(column)
    if task != "classification":
        refuse_suspect_values(table.schema[name])
    values = column.unique().sort()
    if len(values) == 1:
        besides = " besides a marker, which `keep` keeps" * (name in table.marked)
        raise SteepestError(
            f"The target {name!r} has only one value, {values[0]!r}{besides}, so there "
            "is nothing to learn. Add rows of another class or value, or choose another column."
        )
    if (task or _infer_task(column, hint)) == "regression":
        if positive is not None:
            raise SteepestError(
                f"`positive` names one of two classes, and {name!r} is a number to predict."
            )
        _finite_numbers(column)
        return Target(name, "regression")
    _check_class_count(column, len(values))
    if values.dtype.is_float() and ((values == values.round()) & (values.abs() < 2**53)).all():
        values = values.cast(pl.Int64)
    labels = values.to_list()
    classes = np.array(labels, dtype=object if values.dtype == pl.String else None)
    positive = _positive_index(column, labels, positive)
    return Target(name, "classification", classes, positive, _spellings(table, name))


def refuse_suspect_values(column: Column) -> None:
    """Stop at a target's or a rating's far-off nines, or -1 below its scale.

    Whether they are real changes the whole model, and the file does not say.
    """
    for value in column.pile_ups:
        if value == -1 or is_conventional(value):
            number = f"{value:.15g}"
            raise SteepestError(
                f"{column.name!r} holds {number}, apart from its other values, which may stand "
                f"for missing. If it does, give `missing={{{column.name!r}: {number}}}`; if it is "
                f"real, `keep={{{column.name!r}: {number}}}`."
            )


def with_own_labels(target: Target, data: Any) -> Target:
    """Reading turns a frame's "1" into 1, and its category 1 into "1". Predictions must not."""
    is_frame = hasattr(data, "shape") and hasattr(data, "columns")
    if target.classes is None or not is_frame or target.name not in data.columns:
        return target
    originals = list(data[target.name].unique()) if data[target.name].shape[1:] == () else []
    originals = [value for value in originals if isinstance(value, str | int | np.integer)]
    indices = [_index_of(label, originals) for label in target.classes.tolist()]
    labels = [originals[index] for index in indices if index is not None]
    are_text = {isinstance(label, str) for label in labels}
    if len(labels) < len(indices) or are_text != {target.classes.dtype != object}:
        return target
    classes = np.array(labels, object if True in are_text else None)
    return replace(target, classes=classes, spellings=())


def _infer_task(column: pl.Series, hint: str | None) -> str:
    if not column.dtype.is_numeric():
        return "classification"
    values, counts = np.unique(column.to_numpy(), return_counts=True)
    if len(values) == 2:
        return hint or "classification"
    if (values != np.round(values)).any() or len(column) < 5 * len(values):
        return "regression"
    if hint:
        return hint
    span = values[-1] - values[0] + 1
    are_indices = values[0] in (0, 1) and span == len(values)
    is_unimodal = _is_unimodal(counts)
    # A peak with two tails, or a run such as 15 to 35, is a measure under any name.
    is_measure = (is_unimodal and counts.argmax() > 0) or (
        not are_indices and span < 2 * len(values)
    )
    # Otherwise these may as well be the codes of many classes, so the name decides.
    has_class_name = _CLASS_NAME.fullmatch(" ".join(name_words(column.name)))
    if has_class_name and not is_measure and len(values) <= 100:
        return "classification"
    is_count = values[0] == 0 and not are_indices and counts[0] > len(column) / 2
    if is_count or len(values) > (12 if are_indices else 6) or is_unimodal:
        return "regression"
    return "classification"


def _is_unimodal(counts: np.ndarray) -> bool:
    """Whether the counts fall away from one peak, as those of a grade or a tally do."""
    peak = counts.argmax()
    rises = np.diff(counts) * np.where(np.arange(1, len(counts)) > peak, 1, -1)
    has_one_peak = (rises <= 2 * np.sqrt(counts[1:] + counts[:-1])).all()
    return bool(len(counts) >= 5 and has_one_peak and (counts < counts[peak] / 3).sum() >= 2)


def _finite_numbers(column: pl.Series) -> np.ndarray:
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        raise SteepestError(
            f"The target {column.name!r} holds {column.filter(numbers.is_null())[0]!r}, which is "
            'not a number. Correct that cell, or predict classes with `task="classification"`.'
        )
    # Beyond this, squared errors overflow.
    if n_huge := (~(numbers.abs() < 1e150)).sum():
        raise SteepestError(
            f"The target {column.name!r} is infinite or beyond 1e150 in "
            f"{count(int(n_huge), 'row')}. Correct those cells, or leave them empty."
        )
    return numbers.to_numpy(writable=True)


def _check_class_count(column: pl.Series, classes: int) -> None:
    if classes <= min(MAX_CLASSES, max(len(column) / 2, 2)):
        return
    numbers = column.cast(pl.Float64, strict=False)
    if 0 < numbers.null_count() < len(column) / 2:
        texts = listed(map(repr, column.filter(numbers.is_null()).unique(maintain_order=True)), 3)
        remedy = f"It looks like numbers, except for {texts}: correct or empty those cells."
    else:
        remedy = 'Choose a column of classes, or of numbers with `task="regression"`.'
    raise SteepestError(
        f"The target {column.name!r} has {classes:,} different values in {len(column):,} rows, too "
        f"many to be classes (at most {MAX_CLASSES}, with two rows each on average). {remedy}"
    )


def _spellings(table: Table, name: str) -> tuple[str, ...]:
    cells, values = table.cells[name], table.frame[name]
    if values.dtype != pl.Boolean or cells.dtype != pl.String:
        return ()
    return tuple(cells.filter(values == truth).mode().sort()[0].strip() for truth in (False, True))


def _positive_index(column: pl.Series, labels: list[Any], given: Any) -> int:
    if given is not None:
        if len(labels) != 2:
            raise SteepestError(
                f"`positive` names one of two classes, and {column.name!r} has {len(labels)}."
            )
        position = _index_of(given, labels)
        if position is None:
            hint = did_you_mean(given, labels)
            raise SteepestError(f"The target {column.name!r} has no class {given!r}. {hint}")
        return position
    if len(labels) != 2 or column.dtype != pl.String:
        return 1
    is_yes = [_normalised(label) in _YES for label in labels]
    if sum(is_yes) == 1:
        return is_yes.index(True)
    return int((column == labels[1]).sum() <= len(column) / 2)  # The rarer class.


def _index_of(value: Any, labels: list[Any]) -> int | None:
    """Where ``value`` is in ``labels``: exactly, or else as the only one that is spelled alike."""
    if value in labels:
        return labels.index(value)
    spelling = _normalised(value)
    alike = [index for index, label in enumerate(labels) if _normalised(label) == spelling]
    return alike[0] if len(alike) == 1 else None


def _normalised(label: Any) -> str:
    """A label less its case, outer spaces, and a final full stop or ".0"."""
    return re.sub(r"\.0*$", "", str(label).strip().casefold())
