"""What a change does to the answers: the model is asked with the column as it is, and restored.

An effect is the mean absolute change in the answers, over their mean absolute deviation in
training. At 1, the change moves an answer as far as all the columns together usually do.
"""

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from steepest.drift.change import Change
from steepest.drift.columns import NumberProfile
from steepest.drift.profile import Respond, spread_of
from steepest.drift.tally import DriftTally

_MAX_ROWS, _MIN_ROWS = 400, 8  # A few rows are repeated, to give each several usual values.
_MIN_SHARE_IN_SAMPLE = 0.2


class Effects:
    """Each is measured with all other faults mended.

    Two faults that each drive a probability to 1 would otherwise hide each other.
    """

    def __init__(self, changes: Sequence[Change], tally: DriftTally, respond: Respond) -> None:
        self._tally, self._respond = tally, respond
        self._faulty = {one.column for one in changes if one.is_fault}
        self._inputs = dict(zip(tally.profile.names, tally.profile.inputs, strict=True))
        self._strays = {one.column for one in changes if one.is_stray}
        self._trials: dict[bytes, _MendedRows] = {}

    def of(self, change: Change) -> float:
        """On the rows that the change touches."""
        if change.share >= _MIN_SHARE_IN_SAMPLE:
            return self.of_all([change]) / change.share
        states = self._tally.states[self._tally.profile.names.index(change.column)]
        return self._measure([change], np.flatnonzero(np.isin(states, change.states)))

    def of_all(self, changes: Sequence[Change]) -> float:
        """Together, on all the rows."""
        return self._measure(changes, self._tally.sampled())

    @np.errstate(all="ignore")  # A wild row may overflow.
    def _measure(self, changes: Sequence[Change], places: np.ndarray) -> float:
        if (key := places.tobytes()) not in self._trials:
            places = places[np.argsort(self._tally.keys[places])]  # So that any first few will do.
            frame = self._tally.take(np.resize(places, max(len(places), _MIN_ROWS)))
            self._trials[key] = _MendedRows(frame, self._restore, self._faulty, self._respond)
        rows, spreads = self._trials[key], self._tally.profile.spreads
        varied = rows.answers(self._faulty ^ {one.column for one in changes})
        lacks_text = any(
            one.kind == "gaps" and self._inputs[one.column].column.kind == "text" for one in changes
        )
        effects = []
        for new, old, spread in zip(varied, rows.mended, spreads, strict=True):
            moved = np.abs(new - old).sum(axis=1)
            # A row that has lost its answer counts as one whole deviation.
            moved[np.isnan(moved)] = spread * (np.isnan(new) != np.isnan(old))[np.isnan(moved), 0]
            # No text is kept to put back, but answers that have lost their text vary less.
            lost = spread - spread_of(new) if lacks_text else 0.0
            effects.append(max(moved.mean(), lost) / spread if spread else float(moved.any()))
        return float(max(effects))

    def _restore(self, values: pl.Series) -> pl.Series:
        """A stray value may be right, so only its distance beyond the range is taken away."""
        profile = self._inputs[values.name]
        if values.name in self._strays and isinstance(profile, NumberProfile):
            return profile.clipped(values)
        rng = np.random.default_rng(self._tally.profile.names.index(values.name))
        return values if profile.column.kind == "text" else profile.restored(values, rng)


class _MendedRows:
    """Columns are restored on all of ``frame``, whose ranks are surer; its first rows are asked."""

    def __init__(
        self,
        frame: pl.DataFrame,
        restore: Callable[[pl.Series], pl.Series],
        faulty: Collection[str],
        respond: Respond,
    ) -> None:
        self._frame, self._respond = frame, respond
        self._restored = functools.cache(lambda name: restore(frame[name]))
        self.mended = self.answers(faulty)

    def answers(self, restored: Collection[str]) -> list[np.ndarray]:
        columns = (self._restored(one.name) if one.name in restored else one for one in self._frame)
        frame = pl.DataFrame([one[:_MAX_ROWS] for one in columns])
        return [response.numbers for response in self._respond(frame)]
