"""Fit the chosen blend on all rows of a table that is too large for memory."""

import dataclasses
import functools
from collections.abc import Callable

import polars as pl
from sklearn.base import clone

from steepest.core.partitions import Partitions, Rows
from steepest.model_selection.dataset import Dataset
from steepest.models.blend import Blend, BlendMember

# From what turns a block into a learner's rows, and the number of their features.
MakePartitions = Callable[[Callable[[Rows], Rows], int], Partitions]


def count_added_features(blend: Blend, frame: pl.DataFrame) -> int:
    """The most features that a fitted member makes beyond those of its encoder."""
    pipelines = (member.pipeline for member in blend.members)
    return max(
        pipeline.preprocess(frame[:1]).shape[1] - len(pipeline.encoder.categorical_)
        for pipeline in pipelines
    )


def refit_in_blocks(blend: Blend, sample: Dataset, partitions: MakePartitions) -> Blend:
    """Levels, scales and knots come from the ``sample``; each learner then sees every row."""
    members = []
    for member in blend.members:
        member = dataclasses.replace(member, pipeline=clone(member.pipeline))
        width = member.pipeline.fit_preprocess(sample.X, member.target(sample.y)).shape[1]
        # The learner is fitted apart, lest it travel to the workers with its pipeline.
        learner = clone(member.pipeline.learner)
        member.pipeline.learner = learner.fit(partitions(functools.partial(_encode, member), width))
        members.append(member)
    return dataclasses.replace(blend, members=members)


def _encode(member: BlendMember, rows: Rows) -> Rows:
    return Rows(member.pipeline.preprocess(rows.X), member.target(rows.y), rows.weights)
