"""Which columns play which part in training."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from steepest.core.errors import SteepestError, did_you_mean
from steepest.tables import Schema
from steepest.tables.strings import name_key

Names: TypeAlias = str | Sequence[str] | None


@dataclass(frozen=True)
class ColumnRoles:
    targets: list[str]
    features: list[str]
    weight: str | None
    group: str | bool | None  # None looks for groups, and False does not.
    time: str | bool | None  # Likewise.
    features_were_named: bool = False
    exposure: str | None = None


def assign_roles(
    schema: Schema,
    target: Names,
    features: Names,
    drop: Names,
    weight: str | None,
    group: str | bool | None,
    time: str | bool | None,
    exposure: str | None,
    derived: Sequence[str] = (),
) -> ColumnRoles:
    """The ``derived`` columns are features unless they are dropped."""
    names = schema.names
    targets = find_columns(target, names, "`target`")
    if not targets:
        raise SteepestError("Name the column to predict, with `target`.")
    weight = _single_column(weight, names, "`weight`")
    group = False if group is False else _single_column(group, names, "`group`")
    time = False if time is False else _single_column(time, names, "`time`")
    if weight in targets:
        raise SteepestError(f"{weight!r} cannot be both the target and the weight.")
    exposure = _single_column(exposure, names, "`exposure`")
    if exposure is not None and exposure in (*targets, weight):
        raise SteepestError(f"{exposure!r} cannot be the exposure, and the target or weight too.")
    # New rows belong to new groups, so a group's name tells nothing about them.
    wanted = find_columns(features, names, "`features`") or [n for n in names if n != group]
    unwanted = {*targets, weight, exposure, *find_columns(drop, names, "`drop`")}
    chosen = [name for name in dict.fromkeys([*wanted, *derived]) if name not in unwanted]
    usable = [name for name in chosen if schema[name].is_feature]
    if not usable:
        cause = "the others are ids or constant" if chosen else "all are targets or dropped"
        raise SteepestError(f"No column is left to predict {targets[0]!r} from: {cause}.")
    return ColumnRoles(targets, usable, weight, group, time, bool(_as_texts(features)), exposure)


class Mentioned:
    """The columns that some options mean, before the table's names are known."""

    def __init__(self, *options: Names | bool) -> None:
        self._texts = [item for given in options for item in _as_texts(given)]

    def __contains__(self, name: object) -> bool:
        parts = (part for item in self._texts for part in (item, *_split_at_commas(item)))
        return any(_matches(part, [str(name)]) for part in parts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def find_columns(given: Names | int, names: list[str], argument: str) -> list[str]:
    """The columns meant by names, by lists such as ``a,b``, or by patterns such as ``Class*``."""
    columns: list[str] = []
    for item in _as_texts(given):
        for part in [item] if item in names else _split_at_commas(item):
            if not (matches := _matches(part, names)):
                hint = did_you_mean(part, names)
                raise SteepestError(f"There is no column {part!r} for {argument}. {hint}")
            columns += matches
    return list(dict.fromkeys(columns))


def _as_texts(given: Names | int) -> list[str]:
    if given is None or isinstance(given, bool):
        return []
    return [str(item) for item in ([given] if isinstance(given, str | int) else given)]


def _split_at_commas(item: str) -> list[str]:
    return [part.strip() for part in item.split(",")]


def _matches(part: str, names: list[str]) -> list[str]:
    if part in names:
        return [part]
    folded = name_key(part)
    if len(matches_folded := [name for name in names if name_key(name) == folded]) == 1:
        return matches_folded
    # Brackets are no pattern here, as they are common in names such as "mass [g]".
    return fnmatch.filter(names, part.replace("[", "[[]")) if "*" in part else []


def _single_column(given: object, names: list[str], argument: str) -> str | None:
    if not isinstance(given, str | int | None):
        raise SteepestError(f"{argument} takes the name of a column.")
    return find_single_column(given, names, argument)


def find_single_column(given: Names | int, names: list[str], argument: str) -> str | None:
    columns = find_columns(given, names, argument)
    if len(columns) > 1:
        raise SteepestError(f"{argument} takes one column; {given!r} names {len(columns)}.")
    return columns[0] if columns else None
