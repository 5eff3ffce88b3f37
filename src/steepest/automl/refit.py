"""Fit the chosen blend on all rows of a table that is too large for memory."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import polars as pl
from sklearn.base import clone

from steepest.core.partitions import Partitions, Rows
from steepest.models.blend import Blend, Member

# Given what turns a block into a learner's rows, and their width.
MakePartitions = Callable[[Callable[[Rows], Rows], int], Partitions]


def added_features(model: Blend, frame: pl.DataFrame) -> int:
    """The most features that a fitted member makes beyond those of the columns."""
    return max(
        member.pipeline.matrix(frame[:1]).shape[1] - len(member.pipeline.steps[0][1].categorical_)
        for member in model.members
    )


def refit_in_blocks(recipe: Blend, sample: Rows, partitions: MakePartitions) -> Blend:
    """Levels, scales and knots come from the ``sample``; each learner then sees every row."""
    members = []
    for member in recipe.members:
        member = dataclasses.replace(member, pipeline=clone(member.pipeline))
        width = member.pipeline.prepare(sample.X, _target(member, sample.y)).shape[1]
        # The learner is fitted apart, lest it travel to the workers with its pipeline.
        learner = clone(member.pipeline.learner)
        learner.fit(partitions(functools.partial(_encoded, member), width))
        member.pipeline.steps[-1] = (member.pipeline.steps[-1][0], learner)
        members.append(member)
    return dataclasses.replace(recipe, members=members)


def _target(member: Member, y: np.ndarray) -> np.ndarray:
    return member.scale.forward(y) if member.scale else y


def _encoded(member: Member, rows: Rows) -> Rows:
    return Rows(member.pipeline.matrix(rows.X), _target(member, rows.y), rows.weights)
