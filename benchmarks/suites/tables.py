"""Reading, encoding and writing tables.

Our side reads and types every column, and looks for ids and missing markers. "pandas" is told the
delimiter and the decimal mark, and leaves dates as text unless the case says otherwise. "Typed" is
the same call and what a user must then add: dates parsed, categories made, and each column's range.
The figure in brackets is the sum of all numbers read, which must agree.
"""

import functools
import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks.harness import OURS, extra_memory, race, ratio_row
from steepest.tables import TableEncoder, load_table, read_table, write_table


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


def floats(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(6)
    return pl.DataFrame(values, schema=[f"x{index}" for index in range(columns)])


def mixed(rows, dates=True):
    """Twenty columns: an id, decimals (two with nulls), counts, categories, a flag and a date."""
    rng = np.random.default_rng(0)
    columns = {"id": np.arange(1, rows + 1)}
    for index in range(9):
        values = rng.lognormal(3, 1, rows).round(2)
        columns[f"amount{index}"] = np.where(rng.random(rows) < 0.05 * (index < 2), np.nan, values)
    for index in range(4):
        columns[f"count{index}"] = rng.poisson(5**index, rows)
    for levels in (2, 8, 50, 3000):
        names = pl.Series([f"level{index}" for index in range(min(levels, rows // 4))])
        columns[f"of{levels}"] = names.gather(rng.integers(len(names), size=rows))
    columns["flag"] = rng.random(rows) < 0.3
    if dates:
        columns["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=rows)
    return pl.DataFrame(columns, nan_to_null=True)


def _saved(frame, name, **settings):
    path = Path(_folder().name) / name
    if name.endswith(".csv"):
        frame.write_csv(path, **settings)
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress(frame.write_csv().encode(), 1))
    else:
        write_table(frame, path)
    return path


def _total(frame):
    if isinstance(frame, pl.DataFrame):
        return sum(column.sum() for column in frame if column.dtype.is_numeric())
    return frame.select_dtypes("number").sum().sum()


def _typed(read, path):
    frame = read(path)
    if "day" in frame:
        frame["day"] = pd.to_datetime(frame["day"])
    for name in frame.select_dtypes("str"):
        frame[name] = frame[name].astype("category")
    numbers = frame.select_dtypes("number")
    numbers.min(), numbers.max()
    return frame


def _reading(work, path, read, calls=1):
    contenders = {
        OURS: lambda: read_table(path),
        "pandas": lambda: read(path),
        "typed": lambda: _typed(read, path),
    }
    timings = race(contenders, calls=calls)
    like_for_like = f"{timings['typed'].seconds / timings[OURS].seconds:.2f}x"
    return [ratio_row(work, timings, _total) | {"Ratio to typed": like_for_like}]


def _csv_case(work, make, calls=1, name="table.csv", **settings):
    return lambda: _reading(work, _saved(make(), name, **settings), pd.read_csv, calls)


def _with_line_breaks(rows):
    return mixed(rows).with_columns(pl.col("of3000").str.replace("level", "two,\nlines "))


def european():
    path = _saved(
        mixed(300_000), "comma.csv", separator=";", decimal_comma=True, date_format="%d.%m.%Y"
    )
    settings = {"sep": ";", "decimal": ",", "parse_dates": ["day"], "dayfirst": True}
    peer = functools.partial(pd.read_csv, **settings)
    return _reading("CSV, decimal commas and dates, 300k x 20", path, peer)


def _file_case(work, rows, name, read):
    return lambda: _reading(work, _saved(mixed(rows), name), read)


def _peer_encoder(style):
    labels = make_column_selector(dtype_include="str")
    if style == "trees":
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        return make_column_transformer((codes, labels), remainder="passthrough")
    one_hot = OneHotEncoder(
        max_categories=65, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer((one_hot, labels), remainder=numbers)


def encoding():
    results = []
    for style, rows in (
        ("trees", 2000),
        ("numeric", 2000),
        ("trees", 200_000),
        ("numeric", 200_000),
    ):
        table = load_table(mixed(rows, dates=False).drop("id", "flag"))
        frame, peer_frame = table.features, table.features.to_pandas()
        ours, peer = TableEncoder(style, table.schema), _peer_encoder(style)
        contenders = {
            OURS: functools.partial(ours.fit_transform, frame),
            "scikit-learn": functools.partial(peer.fit_transform, peer_frame),
        }
        timings = race(contenders, calls=10 if rows == 2000 else 1)
        results.append(ratio_row(f"Fit and encode, {style}, {rows:,} x 17", timings))
        if rows == 2000:
            row = peer_frame.head(1)
            sources = {"pandas": row, "Polars": frame.head(1), "dict": frame.row(0, named=True)}
            for name, source in sources.items():
                contenders = {
                    OURS: functools.partial(ours.transform, source),
                    "scikit-learn": functools.partial(peer.transform, row),
                }
                results.append(
                    ratio_row(f"Encode one {name} row, {style}", race(contenders, calls=30))
                )
    return results


def writing():
    frame, path = mixed(100_000), Path(_folder().name) / "out.csv"
    peer_frame = frame.to_pandas()
    contenders = {
        OURS: lambda: write_table(frame, path),
        "pandas": lambda: peer_frame.to_csv(path, index=False),
    }
    return [ratio_row("Write CSV, 100k x 20", race(contenders))]


def _prepare_reading(name, path):
    read = read_table if name == OURS else pd.read_csv
    return lambda: read(path)


def memory():
    path = _saved(mixed(1_000_000), "table.csv")
    row = {"Work": f"Peak memory, mixed CSV of {path.stat().st_size / 1e6:.0f} MB"}
    for name in (OURS, "pandas"):
        row[name] = f"{extra_memory(_prepare_reading, name, path):.0f} MB"
    return [row]


CASES = {
    "csv-mixed": _csv_case("CSV, mixed, 1M x 20", lambda: mixed(1_000_000)),
    "csv-floats": _csv_case("CSV, decimals, 1M x 20", lambda: floats(1_000_000, 20)),
    "csv-r": _csv_case(
        "CSV as R writes it, 300k x 20",
        lambda: mixed(300_000),
        null_value="NA",
        quote_style="non_numeric",
    ),
    "csv-breaks": _csv_case(
        "CSV with line breaks in cells, 300k x 20", lambda: _with_line_breaks(300_000)
    ),
    "csv-usual": _csv_case("CSV, mixed, 10k x 20", lambda: mixed(10_000), calls=3),
    "european": european,
    "gzip": _csv_case("CSV, gzipped, 300k x 20", lambda: mixed(300_000), name="table.csv.gz"),
    "wide": _csv_case("CSV, 10k x 500", lambda: floats(10_000, 500)),
    "widest": _csv_case("CSV, 200 x 5,000", lambda: floats(200, 5000)),
    "tiny": _csv_case("CSV, 200 x 20", lambda: mixed(200), calls=10),
    "xlsx": _file_case(
        "xlsx, 10k x 20", 10_000, "table.xlsx", functools.partial(pd.read_excel, engine="calamine")
    ),
    "parquet": _file_case("Parquet, 1M x 20", 1_000_000, "table.parquet", pd.read_parquet),
    "jsonl": _file_case(
        "JSON Lines, 100k x 20", 100_000, "table.jsonl", functools.partial(pd.read_json, lines=True)
    ),
    "encoding": encoding,
    "writing": writing,
    "memory": memory,
}
