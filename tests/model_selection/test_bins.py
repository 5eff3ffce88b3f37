import numpy as np
import polars as pl

from steepest.model_selection.bins import bin_table


def test_edges_are_short_and_still_part_the_values():
    values = np.array([-2 / 3, 1 / 7, 1 / 3, 0.33334, 1000 / 3])
    binned = bin_table(pl.DataFrame({"x": values}))
    assert binned.codes[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert [binned.format_edge(0, code) for code in range(2)] == ["-0.666", "0.143"]
