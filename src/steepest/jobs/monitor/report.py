"""The page of ``monitor``."""

import os

import numpy as np
import polars as pl

from steepest.drift.change import Change
from steepest.drift.columns import FOREIGN, GAP, ColumnProfile, LevelProfile, NumberProfile
from steepest.drift.significance import MIN_ROWS
from steepest.jobs.monitor.summary import MonitorSummary
from steepest.jobs.notes import note_items
from steepest.report import (
    Bars,
    Block,
    Callout,
    Chart,
    Item,
    Items,
    Line,
    Lines,
    Report,
    ReportTable,
    Section,
    count,
    listed,
    percent,
)

_MAX_LISTED, _MAX_CHARTS, _MAX_BARS = 10, 8, 4
_KINDS = {
    "swapped": "swapped",
    "scale": "another scale",
    "range": "out of range",
    "gaps": "more gaps",
    "unseen": "unseen values",
    "shift": "shifted",
}
_MEANINGS = (
    "Shift is the largest gap between the old and the new share of rows, at a level or below a "
    "value. Effect is how far the change moves the answers, where 1 is their usual distance from "
    "their mean."
)


def monitor_report(summary: MonitorSummary) -> Report:
    changes, profile = summary.changes, summary.profile
    found = [one for one in (*changes, *summary.answer_changes) if one.kind]
    found.sort(key=lambda one: not one.matters)
    first: list[Block] = [_verdict(summary)]
    first += [Items([*map(_item, found[:_MAX_LISTED])], "What has changed")] if found else []
    first.append(_table(changes[:_MAX_LISTED], "Columns, by their effect on the answers"))
    if summary.evaluation:
        first += summary.evaluation.report().summary
    inputs = dict(zip(profile.names, profile.inputs, strict=True))
    answers = map(_chart, profile.outputs, summary.answers, summary.answer_changes)
    shown = [one for one in changes if one.kind or not inputs[one.column].advances][:_MAX_CHARTS]
    columns = (_chart(inputs[one.column], summary.sample[one.column], one) for one in shown)
    sections = [Section("The answers", [*answers]), Section("The columns", [*columns])]
    if len(changes) > _MAX_LISTED:
        sections.append(Section("All columns", [_table(changes, "")], folded=True))
    size = (
        f"{count(summary.rows, 'new row')} against {count(profile.inputs[0].rows, 'training row')}"
    )
    name = summary.file and os.path.basename(os.path.abspath(summary.file))
    return Report(
        title="New rows against training",
        summary=[*first, *note_items(summary.notes)],
        sections=sections,
        subtitle=f"{name}: {size}" if name else size,
    )


def _verdict(summary: MonitorSummary) -> Callout:
    names = listed(repr(one.column) for one in summary.changes if one.matters)
    names = names or "the answers" * bool(summary.alarms)
    if summary.is_fatal:
        text = (
            f"Most are far from the training rows. Look at {names}; correct them, or train again."
        )
        return Callout("The answers to these rows mean nothing", text, "bad")
    if names:
        has_fault = any(one.is_fault for one in summary.alarms)
        remedy = "Check where they come from" if has_fault else "Score the model on labelled rows"
        text = f"What matters: {names}. {remedy}, and train again if the change is real."
        return Callout("The rows have changed", text, "warn")
    text = "No change beyond chance moves the answers."
    if summary.rows < MIN_ROWS:
        text += f" With under {MIN_ROWS} rows, only a cell that is odd by itself can show."
    if not summary.evaluation:
        text += " Only labels can show whether the answers are still right."
    if any(one.kind for one in summary.changes):
        return Callout("No change matters to this model", text, "plain")
    return Callout("The rows are like those of training", text, "good")


def _item(change: Change) -> Item:
    tag = _KINDS[change.kind or ""] if change.matters else "no alarm"
    return Item(change.message, tag=tag, tone="warn" if change.matters else "plain")


def _table(changes: list[Change], title: str) -> ReportTable:
    rows = [
        [
            one.column,
            _KINDS.get(one.kind or "", "none"),
            f"{one.distance:.2f}",
            None if one.overall_effect is None else f"{one.overall_effect:,.2f}",
        ]
        for one in changes
    ]
    marked = [row for row, one in enumerate(changes) if one.matters]
    return ReportTable(["Column", "Change", "Shift", "Effect"], rows, title, _MEANINGS, marked)


def _chart(profile: ColumnProfile, values: pl.Series, change: Change) -> Chart:
    """Distribution functions for numbers; otherwise the shares that have changed most."""
    name, states = profile.column.name, profile.states(values)
    has_curve = isinstance(profile, NumberProfile) and len(profile.distribution[0]) > 0
    if has_curve and change.kind != "gaps" and (states != GAP).any():
        assert isinstance(profile, NumberProfile)
        return _distributions(profile, values)
    pairs = {"(missing)": (profile.gaps / profile.rows, float(np.mean(states == GAP)))}
    if isinstance(profile, LevelProfile):
        bins, present = profile.bins(values), 1 - profile.gaps / profile.rows
        pairs["(unseen)"] = 0.0, float(np.mean(states == FOREIGN))
        for place, level in enumerate(profile.levels):
            pairs[str(level)] = profile.shares[place] * present, float(np.mean(bins == place))
    ranked = sorted(pairs, key=lambda one: (not any(pairs[one]), -abs(np.diff(pairs[one])[0])))
    shown = [one for one in ranked[:_MAX_BARS] if any(pairs[one])] or ["(missing)"]
    shares = [share for one in shown for share in pairs[one]]
    names = [f"{when}: {one}" for one in shown for when in ("Training", "New")]
    return Bars(name, names, shares, texts=[*map(percent, shares)], shades=[0, 1] * len(shown))


def _distributions(profile: NumberProfile, values: pl.Series) -> Chart:
    shares = np.linspace(0.01, 0.99, 50)
    old = profile.quantile(shares)
    new = np.quantile(profile.present(values), shares, method="inverted_cdf")
    low, high = min(old[0], new[0]), max(old[-1], new[-1])
    if profile.column.kind == "date":
        old, new = ((one * 86_400).astype("datetime64[s]") for one in (old, new))
    elif profile.column.kind == "time":
        old, new = 24 * old, 24 * new
    return Lines(
        profile.column.name,
        [Line("Training", old, 100 * shares), Line("New", new, 100 * shares)],
        log_x=profile.column.kind == "number" and low > 0 and high > 100 * low,
        y_range=(0, 100),
        x_label="hour" if profile.column.kind == "time" else "",
        y_label="% of rows at or below",
    )
