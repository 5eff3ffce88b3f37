"""Subgroup discovery: a short rule, such as "area > 3,000 and town = Ely", for high losses."""

from typing import NamedTuple

import numpy as np

from steepest.model_selection.bins import MISSING_BIN, N_BINS, OTHER_BIN, BinnedTable

MAX_SEGMENT_SHARE = 0.35  # Of the rows.
_BEAM_WIDTH = 5


class RuleCondition(NamedTuple):
    column: int
    relation: str  # "=", "≤" or ">"
    code: int

    def matches(self, binned: BinnedTable) -> np.ndarray:
        codes = binned.codes[:, self.column]
        if self.relation == "=":
            return codes == self.code
        if self.relation == "≤":
            return codes <= self.code
        return (codes > self.code) & (codes != MISSING_BIN)

    def text(self, binned: BinnedTable) -> str:
        name = binned.names[self.column]
        if self.code == MISSING_BIN:
            return f"{name} is missing"
        return f"{name} {self.relation} {binned.format_edge(self.column, self.code)}"


Rule = tuple[RuleCondition, ...]


def best_rule(binned: BinnedTable, rows: np.ndarray, losses: np.ndarray) -> Rule:
    """A beam search for up to three conditions. Each added one must raise the z-score clearly."""
    if len(rows) < 25 or not losses[rows].std():
        return ()
    standardised = (losses - losses[rows].mean()) / losses[rows].std()
    beam: list[tuple[Rule, np.ndarray]] = [((), rows)]
    best: Rule = ()
    best_z = 2.0
    for depth in range(3):
        candidates = []
        for rule, covered in beam:
            z = _z_scores(binned, covered, standardised, len(rows))
            by_column = z.reshape(len(z), -1)
            for column in np.argsort(-by_column.max(axis=1), kind="stable")[:_BEAM_WIDTH]:
                relation, code = divmod(int(by_column[column].argmax()), N_BINS)
                condition = RuleCondition(int(column), "=≤>"[relation], code)
                # A tighter cut on the same side replaces the looser one.
                kept = (term for term in rule if term[:2] != condition[:2])
                candidates.append((by_column[column].max(), (*kept, condition), covered))
        candidates.sort(key=lambda candidate: -candidate[0])
        beam = [
            (rule, covered[rule[-1].matches(binned)[covered]])
            for _, rule, covered in candidates[:_BEAM_WIDTH]
        ]
        if candidates[0][0] > (best_z * 1.05 + 0.4 if depth and best else best_z):
            best_z, best = candidates[0][:2]
    return tuple(sorted(best, key=lambda term: (term.column, term.relation)))


def _z_scores(
    binned: BinnedTable, rows: np.ndarray, standardised: np.ndarray, n_searched: int
) -> np.ndarray:
    """For each (column, relation, bin): the z-score of the mean loss of the rows that it keeps."""

    def by_relation(totals: np.ndarray) -> np.ndarray:
        """Totals by bin as totals for "=", "≤" and ">", with 0 where one does not apply."""
        up_to = totals.cumsum(axis=1) * binned.is_ordered[:, None]
        up_to[:, MISSING_BIN] = up_to[:, OTHER_BIN]
        equal = totals.copy()
        equal[binned.is_ordered, :MISSING_BIN] = equal[:, OTHER_BIN] = 0
        above = up_to[:, [OTHER_BIN]] - up_to
        return np.stack([equal, np.where(above != 0, up_to, 0), above], axis=1)

    counts = by_relation(binned.histogram(rows))
    sums = by_relation(binned.histogram(rows, standardised[rows]))
    usable = (counts >= 3) & (counts < len(rows))
    # A first condition may be broad, as long as it is narrowed afterwards.
    penalty = np.where(counts > MAX_SEGMENT_SHARE * n_searched, 0.5, 1.0)
    # A sum of k of n standardised values, drawn without replacement, has variance k · (1 − k / n).
    z = penalty * sums / np.sqrt(np.maximum(counts * (1 - counts / n_searched), 1))
    return np.where(usable, z, -np.inf)
