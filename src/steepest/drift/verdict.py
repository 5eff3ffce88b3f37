"""Which changes matter to a model, and whether they leave its answers any meaning."""

from dataclasses import dataclass

import numpy as np

from steepest.drift.change import Change
from steepest.drift.columns import FOREIGN, GAP
from steepest.drift.effects import Effects
from steepest.drift.significance import MIN_ROWS, chance_of
from steepest.drift.tally import DriftTally
from steepest.tables.series import distinct

_MAX_MEASURED = 100  # Columns. Each costs a prediction of some hundred rows.
_FAULT_EFFECT, _SHIFT_EFFECT, _STRAY_EFFECT = 0.02, 0.1, 1.0  # From these, each matters.
# The effects that are fatal. A gap or an unseen level only tells less; a wrong number misleads.
_FATAL_LOSS, _FATAL_ERROR = 0.5, 0.25
_SURPRISE, _STRAY_SHARE = 0.002, 0.01


@dataclass(frozen=True)
class DriftVerdict:
    faults: list[Change]  # Those that matter, the worst first.
    is_fatal: bool  # Whether most rows are so far out that their answers mean nothing.


def judge(
    changes: list[Change], tally: DriftTally, effects: Effects, expects_odd_rows: bool
) -> DriftVerdict:
    """Settle each fault's ``effect`` and ``matters``. One that goes unmeasured is taken to matter.

    To a model that ``expects_odd_rows``, only a fault in most rows matters, and none is fatal.
    """
    faults = sorted((one for one in changes if one.is_fault), key=lambda one: -one.distance)
    if expects_odd_rows:
        faults = [one for one in faults if tally.rows >= MIN_ROWS and one.share > 0.5]
    for fault in faults[:_MAX_MEASURED]:
        fault.effect = effects.of(fault)
    for fault in faults:
        if fault.is_stray:
            fault.matters = (fault.effect or 0) >= _STRAY_EFFECT
        else:
            fault.matters = fault.effect is None or fault.effect >= _FAULT_EFFECT
    faults = sorted((one for one in faults if one.matters), key=_rank)
    may_be_fatal = bool(faults) and tally.rows >= MIN_ROWS and not expects_odd_rows
    may_be_fatal = may_be_fatal and not _is_grid(faults, tally)
    wrong = [one for one in faults if one.kind not in ("gaps", "unseen")]
    is_fatal = may_be_fatal and any(
        some and _are_most_far_out(some, tally) and effects.of_all(some) >= limit
        for some, limit in ((wrong, _FATAL_ERROR), (faults, _FATAL_LOSS))
    )
    return DriftVerdict(faults, is_fatal)


def rank_by_effect(changes: list[Change], effects: Effects) -> list[Change]:
    """After ``judge``: measure the columns that it left, the furthest moved first, and sort all."""
    left = [one for one in changes if one.effect is None and not one.matters]
    for change in sorted(left, key=lambda one: (not one.kind, -one.distance))[:_MAX_MEASURED]:
        change.effect = effects.of(change)
        change.matters = change.kind == "shift" and change.effect >= _SHIFT_EFFECT
    for change in changes:
        if change.is_stray and not change.matters:
            change.kind, change.message = None, ""
        # A typo is worth a warning beside its row's answer, but no alarm.
        if change.share < _STRAY_SHARE and (change.overall_effect or 0) < _FAULT_EFFECT:
            change.matters = False
    return sorted(changes, key=_rank)


def _rank(change: Change) -> tuple[bool, bool, float, float]:
    # With few rows, chance alone moves the main columns; so what is beyond chance comes first.
    return not change.matters, not change.kind, -(change.overall_effect or 0), -change.distance


def _is_grid(faults: list[Change], tally: DriftTally) -> bool:
    """Whether the rows are one case with a column or two varied, and so count as few."""
    faulty = {one.column for one in faults}
    is_fixed = [len(distinct(one[:100], 2)) < 2 for one in tally.kept if one.name not in faulty]
    return 2 * sum(is_fixed) > len(is_fixed) > 0


def _are_most_far_out(faults: list[Change], tally: DriftTally) -> bool:
    states = dict(zip(tally.profile.names, tally.states[:, tally.sampled()], strict=True))
    is_far = [
        one.is_gross | (states[one.column] == (GAP if one.kind == "gaps" else FOREIGN))
        for one in faults
    ]
    return bool(np.any(is_far, axis=0).mean() > 0.5)


def with_usual_novelty(tally: DriftTally) -> set[str]:
    """The columns that have unseen levels, but no more than their rare levels led one to expect."""
    return {
        one.column.name
        for one, count in zip(tally.profile.inputs, tally.counts[:, FOREIGN].tolist(), strict=True)
        if count and one.foreign
        if count / tally.rows <= 2 * one.foreign / one.rows
        or chance_of(count, tally.rows, one.foreign, one.rows) > _SURPRISE
    }
