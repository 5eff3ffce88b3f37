import numpy as np
import pytest

from steepest.core.threads import map_threads, row_blocks, sum_blocks, thread_count


def test_block_sums_are_identical_on_any_number_of_threads():
    values = np.random.default_rng(0).lognormal(sigma=8, size=10_001)
    blocks = row_blocks(len(values), 100)
    in_order = 0.0
    for block in blocks:
        in_order += values[block].sum()
    for n_jobs in (1, 2, 7):
        total = sum_blocks(lambda rows: (values[rows].sum(), len(values[rows])), blocks, n_jobs)
        assert total == (in_order, 10_001)


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda item: 1 / (item - 37), range(100), n_jobs=4)


def test_nested_work_does_not_multiply_threads():
    assert map_threads(lambda _: thread_count(), range(4), n_jobs=2) == [1] * 4


def test_the_cap_that_joblib_sets_is_honoured(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(), thread_count(-1), thread_count(3)) == (1, 1, 3)
