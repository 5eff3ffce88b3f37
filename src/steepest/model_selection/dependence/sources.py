"""Whether several rows come from one source, such as a patient, and are alike for that reason."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.model_selection.bins import bin_table
from steepest.model_selection.dependence import labels
from steepest.model_selection.dependence.series import is_calendar
from steepest.tables.typing.spelling import named_like_id

_OCCASION = re.compile(
    r"\b(days|weeks|months|hours?|visit|wave|age|trial|session|occasion|round)\b"
)
_CLUSTER = re.compile(
    r"school|classroom|litter|hospital|clinic|site|cent(re|er)|firm|batch|lot|plot"
)
_FEWEST_SOURCES = 8
_MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Source:
    """``unit`` numbers each row's source. It is named by one column, or told by several that
    describe it. ``is_new`` says that later rows are likely to come from other sources.
    """

    columns: tuple[str, ...]
    unit: np.ndarray
    is_new: bool
    likeness: float


def find_source(
    frame: pl.DataFrame, y: np.ndarray, task: str, known: Collection[str] = ()
) -> Source | None:
    """The source that a model could recognise rows by, other than the ``known`` columns."""
    if frame.height < 2 * _FEWEST_SOURCES:
        return None
    signal = labels.signal_of(y, task)
    found = (_named(column, frame, signal) for column in labels.label_columns(frame))
    named = [source for source in found if source]
    if not any(source.is_new for source in named) and (described := _described(frame, signal)):
        named.append(described)
    named = [one for one in named if len(one.columns) > 1 or one.columns[0] not in known]
    return max(named, key=lambda source: (source.is_new, source.likeness), default=None)


def _named(column: pl.Series, frame: pl.DataFrame, signal: np.ndarray) -> Source | None:
    """A column labels sources if its name says so, or if each is followed through time."""
    name, rows, levels = column.name, len(column), column.n_unique()
    if not _FEWEST_SOURCES <= levels <= 0.99 * rows - 1 or _is_occasion(column):
        return None
    are_many = levels**2 >= rows  # More sources than rows of each: a sample of them, not all.
    is_individual = labels.names_individuals(name)
    is_id = named_like_id(name) and (are_many or name.casefold().endswith("id"))
    is_cluster = bool(_CLUSTER.fullmatch(labels.words_of(name)))
    is_named = is_individual or is_id or is_cluster
    in_runs = (column != column.shift()).sum() < 1.2 * levels
    if not (is_named or any(map(_is_occasion, frame[:0, :20]))):
        return None
    if column.dtype == pl.String and (column.head(200).str.count_matches(" ").mean() or 0) > 2:  # type: ignore[operator]
        return None  # Free text.
    unit = labels.codes_of(column)
    if np.bincount(unit).max() > rows / 4:
        return None
    some = np.flatnonzero(unit % (1 + rows // _MOST_ROWS) == 0)
    table, codes = frame[some, : labels.MOST_COLUMNS], np.unique(unit[some], return_inverse=True)[1]
    is_followed = _is_followed(table, codes, in_runs)
    if not (is_named or is_followed):
        return None
    rest = _unexplained(table, codes, signal[some])
    likeness = labels.likeness(codes, rest, 0.01 if is_individual else 1e-3)
    # A few rows of each cannot show that they are alike, and such an id is no loss as a feature.
    if likeness < 0.02 and not (is_individual and are_many and levels >= 20):
        return None
    if not (is_named or _is_arbitrary(column, codes, rest, in_runs)):
        return None
    if is_individual:  # But a few words, such as school subjects, are a category.
        is_new = are_many or column.dtype != pl.String or bool(column.str.contains(r"\d").all())
    else:
        is_category = column.dtype == pl.String and not (is_id or is_followed)
        is_new = are_many and not (is_category or labels.names_standing_things(name))
    return Source((name,), unit, is_new, likeness)


def _is_occasion(column: pl.Series) -> bool:
    return is_calendar(column) or bool(_OCCASION.search(labels.words_of(column.name)))


def _is_followed(frame: pl.DataFrame, codes: np.ndarray, in_runs: bool) -> bool:
    """Whether each source has a row for most of the same occasions, or a run of rising ones."""
    rows, sources = len(codes), codes.max() + 1
    for column in filter(_is_occasion, frame):
        occasion = labels.codes_of(column)
        if rows < 1.8 * sources or labels.joint(codes, occasion).max() + 1 < 0.97 * rows:
            continue
        rising = (np.diff(occasion) > 0)[np.diff(codes) == 0]
        if sources * (occasion.max() + 1) <= 2 * rows or (in_runs and rising.mean() > 0.95):
            return True
    return False


def _is_arbitrary(column: pl.Series, codes: np.ndarray, signal: np.ndarray, in_runs: bool) -> bool:
    """Whether the values are mere labels. A dose or a size has an effect like its neighbours'."""
    if column.dtype == pl.String or (in_runs and _counts_from_one(column)):
        return True
    effects = np.bincount(codes, signal) / np.bincount(codes)
    return bool(np.mean(np.diff(effects) ** 2) > 0.5 * effects.var())


def _counts_from_one(column: pl.Series) -> bool:
    return column.min() == 1 and column.max() == column.n_unique()


def _unexplained(frame: pl.DataFrame, codes: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The signal less the effects of two columns that vary within sources, such as age, which
    could hide the sources' likeness or pass for it.
    """
    bins, rest = bin_table(frame), signal - signal.mean()
    varies = np.array([labels.likeness(codes, one.astype(float)) < 0.5 for one in bins.codes.T])
    for _ in range(2):
        explained = varies * bins.explained(rest[:, None])
        if explained.max() > 0.05:
            rest = rest - labels.means_by(bins.codes[:, explained.argmax()], rest)
    return rest


def _described(frame: pl.DataFrame, signal: np.ndarray) -> Source | None:
    """Without an id, a source still shows by its traits, such as age, height and weight, which
    repeat together far beyond chance.
    """
    head = frame[:_MOST_ROWS, : labels.MOST_COLUMNS]
    rows = head.height
    codes = {
        column.name: labels.codes_of(column)
        for column in head
        if 1 < column.n_unique() <= 0.7 * rows and column.null_count() < 0.1 * rows
    }
    for traits in _traits(codes) if len(codes) >= 3 else ():
        # Rows that share a date share its weather and its prices, yet come from no one source.
        dated = any(is_calendar(head[name]) and head[name].n_unique() > 12 for name in traits)
        if dated or len(traits) == frame.width:
            continue
        unit = np.unique(frame[traits].hash_rows().to_numpy(), return_inverse=True)[1]
        sizes = np.bincount(unit)
        if not (20 <= len(sizes) <= 0.6 * len(unit) and sizes.max() <= 2 * len(unit) ** 0.5):
            continue
        own = np.unique(unit[:rows], return_inverse=True)[1]
        # A sum or a price repeats with its parts by chance: mostly never, and all over the file.
        in_runs = np.count_nonzero(np.diff(own) == 0) > 0.3 * (rows - own.max())
        if in_runs or np.mean(sizes == 1) < 0.35:
            likeness = labels.likeness(own, _unexplained(head, own, signal[:rows]), 1e-4)
            if likeness > 0.1:
                return _by_its_label(Source(tuple(traits), unit, True, likeness), frame)
    return None


def _by_its_label(source: Source, frame: pl.DataFrame) -> Source:
    """The source under the name of a column that only labels it, if there is one."""
    for column in labels.label_columns(frame):
        if not 0.8 < column.n_unique() / (source.unit.max() + 1) < 1.25:
            continue
        name, unit = column.name, labels.codes_of(column)
        is_standing = labels.names_standing_things(name)
        if labels.joint(unit, source.unit).max() > 1.25 * min(unit.max(), source.unit.max()):
            continue
        if is_standing or column.dtype == pl.String or _counts_from_one(column):
            return Source((name,), unit, not is_standing, source.likeness)
    return source


def _traits(codes: dict[str, np.ndarray]) -> Iterator[list[str]]:
    """Sets of columns that nearly always agree where the two most telling of them do."""
    names, table = list(codes), np.column_stack(list(codes.values()))
    rows = len(table)
    table = table[np.random.default_rng(0).permutation(rows)]  # File order must not pair the rows.
    by_chance = np.array([(np.bincount(one) ** 2).sum() / rows**2 for one in table.T])

    def agreement(key: np.ndarray) -> np.ndarray:
        """Between rows that share ``key``: 0 at chance, and 1 if a column always agrees."""
        order = np.argsort(key, kind="stable")
        pairs = np.flatnonzero(np.diff(key[order]) == 0)
        if len(pairs) < 0.4 * rows:
            return np.zeros(len(names))
        agreed = (table[order[pairs]] == table[order[pairs + 1]]).mean(axis=0)
        return (agreed - by_chance) / (1 - by_chance)

    varied = [at for at in np.argsort(by_chance, kind="stable") if by_chance[at] < 0.08]
    for first in varied[:4]:
        with_first = agreement(table[:, first])
        for second in sorted(varied, key=lambda at: -with_first[at]):
            # A column and its square or its logarithm are one trait.
            if (
                with_first[second] < 0.03
                or abs(np.corrcoef(table[:, [first, second]].T)[0, 1]) > 0.9
            ):
                continue
            together = agreement(labels.joint(table[:, first], table[:, second])) > 0.75
            apart = np.maximum(with_first, agreement(table[:, second])) > 0.6
            # Any two columns agree where both do. They must also tell each other, or a third.
            if together.sum() >= 3 and (with_first[second] > 0.75 or (together & ~apart).any()):
                yield [name for name, agrees in zip(names, together, strict=True) if agrees]
            break
