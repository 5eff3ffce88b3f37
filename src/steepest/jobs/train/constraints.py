"""``increasing`` and ``decreasing``: the columns with which a prediction may move only one way."""

from collections.abc import Sequence

from steepest.core.errors import SteepestError
from steepest.jobs.columns import Names, find_columns
from steepest.jobs.train.derive import MentionedIn
from steepest.models.target import Target
from steepest.tables import Schema
from steepest.tables.strings import LOOSE_BOOLEANS


def as_flags(schema: Schema, formulas: Sequence[str], *given: Names) -> dict[str, str]:
    """The types that read yes and no as a boolean, where a formula or a constraint uses it."""
    wanted = {name for name in schema.names if name in MentionedIn((), formulas, True)}
    for names in given:
        wanted.update(find_columns(names, schema.names, "`increasing` or `decreasing`"))
    return {
        column.name: "boolean"
        for column in schema
        if column.name in wanted
        and column.kind == "category"
        and {LOOSE_BOOLEANS.get(level.casefold()) for level in column.levels or ()} == {True, False}
    }


def read_directions(
    increasing: Names, decreasing: Names, schema: Schema, features: list[str]
) -> dict[str, int]:
    """1 or -1 for each column that is named."""
    directions: dict[str, int] = {}
    for argument, given, direction in (
        ("increasing", increasing, 1),
        ("decreasing", decreasing, -1),
    ):
        for name in find_columns(given, schema.names, f"`{argument}`"):
            kind = schema[name].kind
            if name in directions:
                raise SteepestError(f"{name!r} cannot be both increasing and decreasing.")
            if name not in features:
                raise SteepestError(
                    f"`{argument}` names {name!r}, which is not among the features."
                )
            if kind not in ("number", "boolean"):
                raise SteepestError(
                    f"`{argument}` is for numbers and yes/no columns, but {name!r} is a {kind}. "
                    "Leave it out, or give it as numbers in the order that you mean."
                )
            directions[name] = direction
    return directions


def for_learners(directions: dict[str, int], target: Target) -> dict[str, int]:
    """The user speaks of the positive class, and a learner of the second."""
    if directions and (target.n_classes or 2) > 2:
        raise SteepestError(
            f"`increasing` and `decreasing` need a number or two classes, and {target.name!r} has "
            f'{target.n_classes}. If they are in order, use `task="regression"`.'
        )
    sign = -1 if target.n_classes and target.positive == 0 else 1
    return {name: sign * direction for name, direction in directions.items()}
