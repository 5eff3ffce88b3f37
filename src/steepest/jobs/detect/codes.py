"""Suspect codes, such as -999. Other jobs take them for gaps; here they are what is looked for."""

from dataclasses import replace

import numpy as np

from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.tables import ReadOptions
from steepest.tables.typing.markers import given_markers, is_conventional

_MAX_SHARE = 0.1  # A code that is commoner than this is routine.


def find_codes(inputs: UnsupervisedInputs, options: ReadOptions) -> dict[str, list[float]]:
    """Each column's rare codes, but for those that the user has called missing or real."""
    table, codes = inputs.table, {}
    most = _MAX_SHARE * table.frame.height
    for column in table.schema.select(inputs.schema.names):
        name = column.name
        found = {*column.markers} if 0 < table.marked.get(name, 0) <= most else set()
        found |= {
            value
            for value in column.pile_ups
            if (is_conventional(value) or value == -1)
            and np.count_nonzero(table.frame[name].to_numpy() == value) <= most
        }
        if found := found - given_markers([*options.missing_in(name), *options.kept_in(name)]):
            codes[name] = sorted(map(float, found))
    return codes


def keeping_codes(
    inputs: UnsupervisedInputs, codes: dict[str, list[float]], options: ReadOptions
) -> ReadOptions | None:
    """Options under which ``codes`` stay numbers, if the reader has made gaps of some."""
    schema = inputs.table.schema
    if not any(code in schema[name].markers for name in codes for code in codes[name]):
        return None
    keep = {name: [*options.kept_in(name), *codes.get(name, ())] for name in schema.names}
    return replace(options, keep=keep)
