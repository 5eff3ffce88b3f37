"""The pictures in the report of pca."""

import numpy as np
import polars as pl
import pytest

from steepest import find_components


@pytest.mark.parametrize("n_rows", [40, 1000])
def test_a_far_row_is_left_out_of_the_pictures_and_counted(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    plot = find_components(X).report().sections[0].blocks[0]
    assert (len(plot.x), plot.note) == (n_rows, "")
    X[7, 1] = 5000
    result = find_components(X, scale=False)
    plots = result.report().sections[0].blocks
    assert [len(plot.x) for plot in plots] == [n_rows - 1] * 3
    assert "leave out 1 row" in plots[0].note
    assert result.rows.height == n_rows


def test_the_map_shows_the_largest_loadings_first():
    X = np.random.default_rng(0).normal(size=(300, 40)) * np.r_[np.ones(38), 20, 50]
    frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(40)])
    heat_map = find_components(frame, 2, scale=False).report().sections[2].blocks[0]
    assert heat_map.rows == ["x39", "x38"]
    assert "2 of 40 features" in heat_map.note
