"""The quality and latency of retrieval, measured against exact search."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import read_dataset
from steepest.recommend.lists import SearchFunction, SearchRequest
from steepest.recommend.metrics import binary_relevance, ndcg, recall
from steepest.report import Lines
from steepest.report.retrieval import retrieval_chart
from steepest.tables.formats.sources import TableLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIMED_USERS = 50


class RetrievalExperiment(NamedTuple):
    """``table`` has a row for each number of candidates. The last is for exact search."""

    table: pl.DataFrame

    def chart(self, measure: str = "exact_share") -> Lines:
        check_choice("measure", measure, tuple(self.table.columns[2:]))
        columns = self.table.to_dict(as_series=False)
        return retrieval_chart(
            columns["candidates"], columns["milliseconds"], columns[measure], measure
        )

    def plot(self, measure: str = "exact_share") -> "Figure":
        """A column of the table against the time for one user, as a Matplotlib figure."""
        return self.chart(measure).figure()


def compare_with_exact(
    model: Recommender,
    searches: Iterable[tuple[int, SearchFunction]],
    *,
    test: TableLike | None,
    history: TableLike | None,
    n: int,
    max_users: int,
) -> RetrievalExperiment:
    """``searches`` pairs each number of candidates with its search, in ascending order."""
    feedback, n_items = model.scale_.feedback, len(model.items_.ids)
    dataset = None if test is None else read_dataset(test, feedback)
    user_ids = model.users_.ids if dataset is None else dataset.users
    users, all_rows = model._resolve_users(user_ids, history)
    sample = np.flatnonzero(all_rows >= 0)
    if not len(sample):
        raise SteepestError("The model knows none of the test users. Give their history too.")
    sample = sample[:: -(-len(sample) // max_users)]
    n = model._list_length(n, len(sample))
    requests = [
        SearchRequest(users.query_vectors(row), users.history.take_rows(row), n)
        for row in all_rows[sample, None]
    ]
    runs = {count: _run(search, requests) for count, search in searches if n <= count < n_items}
    runs[n_items] = _run(model.search, requests)
    exact, table = runs[n_items][0], []
    for count, (rankings, milliseconds) in runs.items():
        hits = is_retrieved(exact, rankings)[exact >= 0]
        row = {"candidates": count, "milliseconds": milliseconds}
        row["exact_share"] = float(hits.mean()) if hits.size else 1.0
        if dataset is not None:
            gains = binary_relevance(dataset.interactions, feedback).take_rows(sample)
            in_test = np.append(dataset.items.get_indexer(model.items_.ids), -1)[rankings]
            row |= {"ndcg": ndcg(in_test, gains).mean(), "recall": recall(in_test, gains).mean()}
        table.append(row)
    return RetrievalExperiment(pl.DataFrame(table))


def is_retrieved(exact: np.ndarray, retrieved: np.ndarray) -> np.ndarray:
    """Whether each item of ``exact`` (users, n) is in the same row of ``retrieved``."""
    return np.asarray((exact[:, :, None] == retrieved[:, None]).any(axis=2))


def _run(search: SearchFunction, requests: list[SearchRequest]) -> tuple[np.ndarray, float]:
    """The rankings, and the median milliseconds for a request once the caches are warm."""
    rankings = np.array([search(request).items[0] for request in requests])
    seconds = []
    for request in requests[:_TIMED_USERS]:
        start = time.perf_counter()
        search(request)
        seconds.append(time.perf_counter() - start)
    return rankings, 1000 * float(np.median(seconds))
