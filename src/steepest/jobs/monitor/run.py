"""``monitor``: each column's shift in new rows, and what it does to a saved model's answers."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.drift.detection import find_changes, shift_of_answers
from steepest.drift.effects import Effects
from steepest.drift.profile import Profile
from steepest.drift.tally import DriftTally
from steepest.drift.verdict import judge, rank_by_effect
from steepest.jobs.evaluate.run import evaluate
from steepest.jobs.monitor.result import Monitoring
from steepest.jobs.predict.loading import load_table_model
from steepest.jobs.running import check_seed, table_job
from steepest.jobs.source import TableSource, open_source
from steepest.models.table_model import TableModel
from steepest.report import count
from steepest.tables import Note, ReadOptions, Table
from steepest.tables.formats.sources import TableLike
from steepest.tables.streaming.stream import ReadCounts
from steepest.tables.strings import name_key


@table_job
def monitor(
    model: TableModel | PathLike,
    data: TableLike,
    *,
    seed: int = 0,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
) -> Monitoring:
    """How new rows differ from a model's training rows, and what that does to its answers.

    Parameters
    ----------
    model : model or path
        A model from ``train``, ``cluster``, ``pca`` or ``detect``, or the path of a saved one.
    data : path or frame
        New rows. They need no labels; if they have them, the model is scored too.
    """
    check_seed(seed)
    loaded = load_table_model(model)
    if (profile := loaded.profile) is None:
        raise SteepestError(
            "This model was saved without a profile of its training rows, so there is nothing to "
            f"compare new rows with. Train it again, with steepest {loaded.job}."
        )
    source = open_source(data, options, memory, loaded.schema)
    counts, columns = ReadCounts(), set[str]()

    def tallies() -> Iterator[DriftTally]:
        for tally, block_counts, names in source.map_blocks(_tally_block, loaded.schema, profile):
            counts.add(block_counts)
            columns.update(map(name_key, names))
            yield tally

    tally = functools.reduce(operator.add, tallies())
    sample, changes = tally.sample(), find_changes(tally)
    effects = Effects(changes, tally, loaded.responses)
    verdict = judge(changes, tally, effects, loaded.expects_odd_rows)
    answers = [response.shown for response in loaded.responses(sample)]
    notes = [note for note in source.block_notes(counts) if note.code != "unseen-category"]
    scored = _has_labels(loaded, columns) and _score(loaded, data, source, options, seed, notes)
    return Monitoring(
        profile=profile,
        file=source.path,
        rows=tally.rows,
        changes=rank_by_effect(changes, effects),
        answer_changes=shift_of_answers(profile, answers),
        is_fatal=verdict.is_fatal,
        sample=sample,
        answers=answers,
        evaluation=scored or None,
        notes=notes,
    )


def _tally_block(table: Table, profile: Profile) -> tuple[DriftTally, ReadCounts, list[str]]:
    if table.frame.is_empty():
        raise SteepestError("The table has no rows. Give some new rows to compare.")
    return DriftTally.of(profile, table.features), ReadCounts.of(table), table.cells.columns


def _has_labels(model: Any, columns: set[str]) -> bool:
    label = getattr(model, "label", None)
    targets = [label.name] if label else getattr(model, "targets", [])
    return bool(targets) and all(name_key(name) in columns for name in targets)


def _score(
    model: TableModel,
    data: TableLike,
    source: TableSource,
    options: ReadOptions | None,
    seed: int,
    notes: list[Note],
) -> Any:
    """Labels that cannot be used, as before the outcomes are known, only add to ``notes``."""
    try:
        if source.is_sampled:
            data, own = source.read(seed, use=()).cells, options or ReadOptions()
            options = ReadOptions(
                decimal=own.decimal, date_order=own.date_order, missing=own.missing, keep=own.keep
            )
            message = f"The scores are of a random sample of {count(len(data), 'row')}."
            notes.append(Note("sampled", (), message))
        evaluation = evaluate(model, data, seed=seed, options=options)
    except SteepestError as error:
        notes.append(Note("not-scored", (), f"The rows were not scored. {error}"))
        return None
    told = {*(note.code for note in notes), "unseen-category"}
    evaluation.notes = [note for note in evaluation.notes if note.code not in told]
    return evaluation
