"""``derive``: columns that are computed from others, in training and for every new row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.columns import ColumnRoles
from steepest.models.formulas import Formula, with_derived
from steepest.report import count
from steepest.tables import Column, Note, Schema, Table

Derivations: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
_EXAMPLE = "such as 'ratio=debt/income'"


def derivation_texts(given: Derivations) -> list[str]:
    """Each as NAME=FORMULA."""
    if isinstance(given, Mapping):
        return [f"{name}={formula}" for name, formula in given.items()]
    texts = [given] if isinstance(given, str) else given or []
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise SteepestError(f"`derive` takes texts of the form NAME=FORMULA, {_EXAMPLE}.")
    return list(dict.fromkeys(texts))


@dataclass(frozen=True)
class MentionedIn:
    """``names``, with those that the formulas may use added or, if not ``adds``, taken away."""

    names: Collection[str]
    texts: Sequence[str]
    adds: bool

    def __contains__(self, name: object) -> bool:
        is_used = any(str(name) in text.partition("=")[2] for text in self.texts)
        return self.adds if is_used else name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def parse_derivations(texts: Sequence[str], schema: Schema) -> dict[str, Formula]:
    """By name, in the order given. A formula may use the columns that earlier ones made."""
    derived: dict[str, Formula] = {}
    for text in texts:
        name, equals, source = map(str.strip, text.partition("="))
        if not (name and equals and source):
            raise SteepestError(f"`derive` takes NAME=FORMULA, {_EXAMPLE}; got {text!r}.")
        if name in schema:
            raise SteepestError(f"There is a column {name!r} already. Give `derive` another name.")
        try:
            formula = Formula.parse(source, schema.names)
            if words := [one for one in formula.columns if schema[one].holds == "label"]:
                raise SteepestError(f"{words[0]!r} holds text or codes, and no numbers.")
        except SteepestError as error:
            raise SteepestError(f"Cannot derive {name!r} from {source[:80]!r}. {error}") from None
        derived[name], schema = formula.read_by(schema), schema_with(schema, [name])
    return derived


def schema_with(schema: Schema, derived: Collection[str]) -> Schema:
    added = (Column(name, "number", "float") for name in derived)
    return replace(schema, columns=(*schema.columns, *added))


def table_with(table: Table, derived: Mapping[str, Formula]) -> Table:
    if not derived:
        return table
    features = with_derived(table.features, derived)
    frame = pl.DataFrame([*table.frame, *(features[name] for name in derived)])
    return replace(table, frame=frame, features=features, schema=schema_with(table.schema, derived))


def needed_for(features: Collection[str], derived: Mapping[str, Formula]) -> dict[str, Formula]:
    """The part of ``derived`` that these features rest on."""
    wanted = set(features)
    for name in reversed([*derived]):
        wanted.update(derived[name].columns if name in wanted else ())
    return {name: formula for name, formula in derived.items() if name in wanted}


def inputs_of(features: Sequence[str], derived: Mapping[str, Formula]) -> list[str]:
    """The columns of the user's table that these features are, or are made from."""
    used = (name for one in needed_for(features, derived).values() for name in one.columns)
    return [name for name in dict.fromkeys([*features, *used]) if name not in derived]


def check_roles(
    derived: Mapping[str, Formula], roles: ColumnRoles, monotonic: Collection[str]
) -> None:
    others = *roles.targets, roles.weight, roles.exposure, roles.group, roles.time
    for name in derived:
        inputs = inputs_of([name], derived)
        if name in others:
            raise SteepestError(f"{name!r} is derived, and so can only be a feature.")
        if leaks := [one for one in inputs if one in roles.targets]:
            raise SteepestError(
                f"{name!r} is derived from the target {leaks[0]!r}, which a new row will not have."
            )
        if roles.exposure in inputs:
            raise SteepestError(
                f"{name!r} is derived from the exposure, to which the prediction would then not "
                "be proportional."
            )
    for name in monotonic:
        own = set(inputs_of([name], derived))
        for other in roles.features if derived else ():
            if other != name and own & {*inputs_of([other], derived)}:
                raise SteepestError(
                    f"The prediction cannot be held to one direction in {name!r} while {other!r}, "
                    f"which moves with it, is a feature. Leave {other!r} out, with `drop`."
                )


def notes_on_gaps(table: Table, derived: Mapping[str, Formula]) -> list[Note]:
    """Where a formula has no value though its columns do, as after a division by 0."""
    notes = []
    for name, formula in derived.items():
        is_gap = table.frame[name].is_null().to_numpy()
        if is_gap.all():
            raise SteepestError(f"{name!r} = {formula} has no value in any row.")
        for column in formula.columns:
            is_gap = is_gap & table.frame[column].is_not_null().to_numpy()
        if is_gap.any():
            rows = count(int(is_gap.sum()), "row")
            message = f"{name!r} = {formula} has no value in {rows}, and is missing there."
            notes.append(Note("derived-gaps", (name,), message))
    return notes
