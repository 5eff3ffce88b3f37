"""Partitions that are read on each pass. They need no cluster."""

import weakref
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, Rows, StateLostError, as_partitions
from steepest.core.worker_state import WorkerState, retry_after_loss


def cut(X, counts, **options):
    edges = np.cumsum([0, *counts])
    pieces = [X[start:stop] for start, stop in pairwise(edges)]
    return Partitions.from_loaders([lambda piece=piece: piece for piece in pieces], **options)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any), st.integers(1, 3))
def test_any_cut_gives_the_same_rows_sums_and_sample(counts, at_once):
    X = np.arange(sum(counts) * 2).reshape(-1, 2)
    rows = cut(X, counts, at_once=at_once)
    assert (rows.rows, rows.features, rows.counts) == (len(X), 2, [n for n in counts if n])
    assert_array_equal(rows.sum(lambda part, k: k * part.X.sum(axis=0), 3), 3 * X.sum(axis=0))
    assert rows.map(lambda part: 2 * part.first_row) == rows.map(lambda part: part.X[0, 0])
    assert_array_equal(rows.sample(5, seed=1).X, Partitions.of(X).sample(5, seed=1).X)
    assert_array_equal(np.sort(rows.sample(100).X, axis=0), X)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_rows_are_taken_from_frames(frame):
    loaders = [lambda n=n: Rows(frame({"a": [n, n + 1]}), np.array([n, n + 1])) for n in (0, 2)]
    X, y, weights = Partitions.from_loaders(loaders).take(np.array([3, 0, 2]))
    assert (list(X["a"]), list(y), weights) == ([3, 0, 2], [3, 0, 2], None)


def test_rows_are_read_only_when_used_and_never_kept():
    read = []

    def load():
        assert all(earlier() is None for earlier in read)
        read.append(weakref.ref(block := np.ones((4, 2))))
        return block

    rows = Partitions.from_loaders([load] * 3, counts=[4] * 3).derive(lambda part: part.X[:, :1])
    rows.map(lambda part: part.state.update(total=part.X.sum()))
    assert rows.sum(lambda part: part.state["total"]) == 12
    assert len(read) == 1 + 3


def test_a_derived_state_starts_empty():
    rows = Partitions.of(np.ones((2, 2)))
    rows.map(lambda part: part.state.update(seen=True))
    with pytest.raises(StateLostError):
        rows.derive().map(lambda part: part.state["seen"])
    with pytest.raises(SteepestError, match="lost 10 times"):
        retry_after_loss(lambda: rows.derive().map(lambda part: part.state["seen"]))


class RunningTotal:
    def __init__(self, partition, start):
        self.partition, self.step = partition, partition.X.sum()
        self.total = start * self.step

    def add(self):
        self.total += self.step
        return self.total

    def lose(self):
        self.partition.state.clear()


@pytest.mark.parametrize("split", [Partitions.of, lambda X: cut(X, [1, 3])])
def test_two_states_on_the_same_partitions_are_separate(split):
    rows = split(np.ones((4, 2)))
    first, second = WorkerState(rows, RunningTotal, 0), WorkerState(rows, RunningTotal, 10)
    assert [first.sum("add"), second.sum("add"), sum(first.map("add"))] == [8, 88, 16]


def test_a_step_that_loses_its_state_is_repeated_after_restoring_it():
    rows = cut(np.ones((4, 2)), [1, 3])
    states = [WorkerState(rows, RunningTotal, 5)]

    def step():
        states[-1].sum("add")
        if len(states) < 3:
            states[-1].map("lose")
        return states[-1].sum("add")

    assert retry_after_loss(step, lambda: states.append(WorkerState(rows, RunningTotal, 5))) == 56
    assert len(states) == 3


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [1], "c": [2]})], "column 'b'"),
        ([np.ones((1, 2)), np.ones((1, 3))], "column 2"),
        ([np.ones((0, 2))], "no rows"),
        ([np.ones(3)], "rows and columns"),
        ([Rows(np.ones((3, 1)), np.ones(2))], "3 rows of X but 2 of y"),
        ([Rows(np.ones((1, 1)), np.ones(1)), np.ones((1, 1))], "only one of them has y"),
    ],
)
def test_blocks_that_disagree_are_refused(blocks, message):
    with pytest.raises(SteepestError, match=message):
        Partitions.from_loaders([lambda block=block: block for block in blocks])


def test_rows_that_change_between_passes_are_refused():
    sizes = iter([3, 4])
    rows = Partitions.from_loaders([lambda: np.ones((next(sizes), 1))])
    with pytest.raises(SteepestError, match="had 3 rows and now has 4"):
        rows.sum(lambda part: part.X.sum())
    with pytest.raises(SteepestError, match="their own y"):
        as_partitions(rows, np.ones(3))
