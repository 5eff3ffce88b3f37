"""The search for a short rule, such as "area > 3,000 and town = Ely", that picks out bad rows."""

from typing import NamedTuple

import numpy as np

from steepest.model_selection.bins import MISSING, OTHER, SLOTS, Bins

LARGEST_SHARE = 0.35  # Of the rows; more is no segment.
_BEAM = 5


class Condition(NamedTuple):
    column: int
    relation: str  # "=", "≤" or ">"
    slot: int

    def holds(self, bins: Bins) -> np.ndarray:
        codes = bins.codes[:, self.column]
        if self.relation == "=":
            return codes == self.slot
        return (
            codes <= self.slot if self.relation == "≤" else (codes > self.slot) & (codes != MISSING)
        )

    def text(self, bins: Bins) -> str:
        name = bins.names[self.column]
        if self.slot == MISSING:
            return f"{name} is missing"
        return f"{name} {self.relation} {bins.cut_text(self.column, self.slot)}"


Rule = tuple[Condition, ...]


def best_rule(bins: Bins, rows: np.ndarray, badness: np.ndarray) -> Rule:
    """A beam search for up to three conditions. Each one must earn its place."""
    if len(rows) < 25 or not badness[rows].std():
        return ()
    centred = (badness - badness[rows].mean()) / badness[rows].std()
    beam: list[tuple[Rule, np.ndarray]] = [((), rows)]
    best: Rule = ()
    best_z = 2.0
    for depth in range(3):
        options = []
        for rule, members in beam:
            z = _z_scores(bins, members, centred, len(rows))
            by_column = z.reshape(len(z), -1)
            for column in np.argsort(-by_column.max(axis=1), kind="stable")[:_BEAM]:
                relation, slot = divmod(int(by_column[column].argmax()), SLOTS)
                condition = Condition(int(column), "=≤>"[relation], slot)
                # A tighter cut on the same side replaces the looser one.
                kept = (one for one in rule if one[:2] != condition[:2])
                options.append((by_column[column].max(), (*kept, condition), members))
        options.sort(key=lambda option: -option[0])
        beam = [(rule, held[rule[-1].holds(bins)[held]]) for _, rule, held in options[:_BEAM]]
        if options[0][0] > (best_z * 1.05 + 0.4 if depth and best else best_z):
            best_z, best = options[0][:2]
    return tuple(sorted(best, key=lambda one: (one.column, one.relation)))


def _z_scores(bins: Bins, rows: np.ndarray, centred: np.ndarray, searched: int) -> np.ndarray:
    """For each (column, relation, slot): how far the rows that it keeps stand above the mean."""

    def by_relation(totals: np.ndarray) -> np.ndarray:
        up_to = totals.cumsum(axis=1) * bins.ordered[:, None]
        up_to[:, MISSING] = up_to[:, OTHER]
        equal = totals.copy()
        equal[bins.ordered, :MISSING] = equal[:, OTHER] = 0
        above = up_to[:, [OTHER]] - up_to
        return np.stack([equal, np.where(above != 0, up_to, 0), above], axis=1)

    counts, sums = by_relation(bins.totals(rows)), by_relation(bins.totals(rows, centred[rows]))
    usable = (counts >= 3) & (counts < len(rows))
    # A first condition may be broad, as long as it is narrowed afterwards.
    penalty = np.where(counts > LARGEST_SHARE * searched, 0.5, 1.0)
    z = penalty * sums / np.sqrt(np.maximum(counts * (1 - counts / searched), 1))
    return np.where(usable, z, -np.inf)
