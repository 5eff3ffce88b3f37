"""What has changed in each column of new rows, beyond chance, and the likeliest cause."""

import numpy as np
import polars as pl

from steepest.drift import wording
from steepest.drift.causes import name_swaps, scale_factor
from steepest.drift.change import Change, Kind
from steepest.drift.columns import (
    FOREIGN,
    GAP,
    OUTSIDE,
    ColumnProfile,
    LevelProfile,
    NumberProfile,
)
from steepest.drift.profile import Profile
from steepest.drift.significance import (
    FALSE_ALARMS,
    MIN_DISTANCE,
    MIN_ROWS,
    beyond_chance,
    has_risen,
)
from steepest.drift.tally import DriftTally
from steepest.tables.series import distinct

_MIN_SHARE_OUTSIDE = 0.2
_GROSS_FACTOR, _FACTOR_WITHIN_RANGE = 8.0, 80.0  # Ten and a hundred, give or take.


def find_changes(tally: DriftTally) -> list[Change]:
    """One for each column, in order."""
    profiles, columns = tally.profile.inputs, tally.sample().get_columns()
    n_rates = sum((0 < one.gaps < one.rows) + (one.foreign > 0) for one in profiles)
    levels = FALSE_ALARMS / len(profiles), FALSE_ALARMS / max(n_rates, 1)
    changes = [
        _Evidence(*one, *levels, tally.profile.is_series).weigh()
        for one in zip(profiles, columns, tally.kept, tally.counts, strict=True)
    ]
    if tally.rows >= MIN_ROWS:
        name_swaps(changes, profiles, columns)
    return changes


def shift_of_answers(profile: Profile, answers: list[pl.Series]) -> list[Change]:
    """Training's answers came from the folds' models, so only a large shift means anything."""
    changes = []
    for output, spread, values in zip(profile.outputs, profile.spreads, answers, strict=True):
        distance, count = output.distance(values)
        change = Change(column=output.column.name, distance=distance)
        limit = beyond_chance(count, output.rows, FALSE_ALARMS / len(answers))
        is_large = count >= MIN_ROWS and distance > max(limit, 2 * MIN_DISTANCE)
        if isinstance(output, NumberProfile) and count and output.gaps < output.rows:
            # Two trees have other leaves, and so lie far apart by shares, though not by values.
            shares = np.linspace(0.01, 0.99, 50)
            moved = np.quantile(output.present(values), shares) - output.quantile(shares)
            is_large &= bool(np.abs(moved).mean() > spread / 2)
        if is_large:
            change.kind, change.message = "shift", wording.shift(output, values)
            change.matters = not profile.is_series
        changes.append(change)
    return changes


class _Evidence:
    """One column's new cells, and the tests of them. ``values`` are a sample; the counts are exact.

    ``level`` is the chance of a false alarm from a distance, and ``rate_level`` from a count.
    """

    def __init__(
        self,
        profile: ColumnProfile,
        values: pl.Series,
        examples: pl.Series,
        counts: np.ndarray,
        level: float,
        rate_level: float,
        is_series: bool,
    ) -> None:
        self.profile, self.values, self.level, self.rate_level = profile, values, level, rate_level
        self.rows, (_, self.gaps, self.outside, self.foreign) = int(counts.sum()), counts.tolist()
        self.examples, self.is_series = examples, is_series
        self.change = Change(column=profile.column.name, distance=0.0)

    def weigh(self) -> Change:
        profile, rows, gaps = self.profile, self.rows, self.gaps
        self._test_shift()
        if has_risen(gaps, rows, profile.gaps, profile.rows, self.rate_level):
            self._name("gaps", wording.gaps(profile, gaps, rows), gaps, GAP)
        if isinstance(profile, NumberProfile):
            self._test_numbers(profile)
        elif isinstance(profile, LevelProfile):
            self._test_levels(profile)
        return self.change

    def _name(self, kind: Kind, message: str, count: int, *states: int) -> None:
        """Of two faults in a column, the one in more rows is named."""
        change = self.change
        if not change.is_fault or count / self.rows > change.share:
            change.kind, change.message = kind, message
            change.share, change.states = count / self.rows, states

    def _test_shift(self) -> None:
        profile, rows = self.profile, self.rows
        distance, n_present = profile.distance(self.values)
        more_gaps = abs(self.gaps / rows - profile.gaps / profile.rows)
        self.change.distance = max(distance, more_gaps)
        if profile.advances or rows < MIN_ROWS or self.change.distance <= MIN_DISTANCE:
            return
        if distance > max(beyond_chance(n_present, profile.present_rows, self.level), MIN_DISTANCE):
            self._name("shift", wording.shift(profile, self.values), rows)
        elif more_gaps > max(beyond_chance(rows, profile.rows, self.level), MIN_DISTANCE):
            self._name("shift", wording.gaps(profile, self.gaps, rows), rows)

    def _test_levels(self, profile: LevelProfile) -> None:
        rows, unseen, gap_level = self.rows, self.foreign, profile.column.gap_level
        # The reader notes any unseen category, but knows nothing of a series that has a number.
        is_new_series = unseen and profile.column.holds_numbers and not profile.singletons
        if is_new_series or has_risen(unseen, rows, profile.foreign, profile.rows, self.rate_level):
            self._name(
                "unseen", wording.unseen(profile, self.values, unseen, rows), unseen, FOREIGN
            )
        elif self.change.kind == "shift" and distinct(self.values) == [gap_level]:
            self._name("gaps", wording.only_gap_level(profile, rows), rows)

    def _test_numbers(self, profile: NumberProfile) -> None:
        values, rows, change, far = self.examples, self.rows, self.change, self.foreign
        n_known, n_out = rows - self.gaps, self.outside + far
        # A part of the population stays within the range, and a change of unit seldom does. Of the
        # training rows, two would be outside the range of the others.
        has_left = has_risen(n_out, n_known, 2, profile.present_rows + 2, self.level)
        is_many = n_known >= MIN_ROWS and n_out >= max(2 * far, _MIN_SHARE_OUTSIDE * n_known)
        if has_left and is_many:
            message = wording.outside(profile, values, n_out, rows, is_far=False)
            self._name("range", message, n_out, OUTSIDE, FOREIGN)
        elif far * max(profile.present_rows, 2) > n_known:
            self._name("range", wording.outside(profile, values, far, rows, True), far, FOREIGN)
        if n_known >= MIN_ROWS:
            self._test_scale(profile, is_out=has_left or change.kind == "range")
            self._test_zeros(profile)
        if far and not change.kind:
            self._name("range", wording.outside(profile, values, far, rows, True), far, FOREIGN)
            change.is_stray = True

    def _test_scale(self, profile: NumberProfile, is_out: bool) -> None:
        change, values = self.change, self.values
        if (profile.advances and not is_out) or not (
            factor := scale_factor(profile, values, self.level)
        ):
            return
        size = max(factor, 1 / factor)
        # A season can double a series' values, and one large firm has ten times the usual ones.
        is_gross = is_out and size >= _GROSS_FACTOR
        if is_gross or (is_out and not self.is_series) or size >= _FACTOR_WITHIN_RANGE:
            change.kind, change.message = "scale", wording.scale(profile, values, factor)
            change.share, change.states, change.is_gross = 1.0, (), is_gross
        elif change.kind == "shift":
            change.message += f" The values look {wording.times(factor)}."

    def _test_zeros(self, profile: NumberProfile) -> None:
        """Gaps are often filled with 0, which may well be within the range."""
        is_amount = len(np.unique(profile.quantiles)) > 2 and 4 * profile.zeros < profile.rows
        if self.change.kind == "shift" and is_amount and distinct(self.values, 2) == [0]:
            self._name("gaps", wording.only_zeros(profile, self.rows), self.rows)
