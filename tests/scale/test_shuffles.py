"""Each run of a Dask shuffle may order the rows anew. They must keep their own targets."""

import numpy as np
import pandas as pd
import pytest

from steepest.linear import LinearRegression
from steepest.trees import GradientBoostingRegressor

dd = pytest.importorskip("dask.dataframe")


@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index"])
@pytest.mark.parametrize("then", ["nothing", "one partition", "concat"])
def test_rows_keep_their_targets_with_no_client(how, then):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(8000, 2)), columns=["a", "b"])
    table = table.assign(key=rng.integers(900, size=8000), y=2 * table.a - 3 * table.b)
    keys = dd.from_pandas(pd.DataFrame({"key": range(900)}), npartitions=4)
    rows = getattr(dd.from_pandas(table, npartitions=6), how)(keys if how == "merge" else "key")
    if then == "one partition":
        rows = rows.repartition(npartitions=1)
    elif then == "concat":
        rows = dd.concat([rows.reset_index(drop=True), dd.from_pandas(table, npartitions=2)])
    X, y = rows[["a", "b"]], rows["y"]
    line = LinearRegression().fit(X, y)
    assert line.coef_ == pytest.approx([2, -3])
    assert line.score(X, y) == pytest.approx(1)
    assert GradientBoostingRegressor(40).fit(X, y).score(table[["a", "b"]], table.y) > 0.98
