"""The formats of course and research data: NumPy, MATLAB, LIBSVM and ARFF."""

import html
import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.memory import check_cells
from steepest.tables.formats.decoding import to_utf8
from steepest.tables.formats.records import series_from_values
from steepest.tables.layout.extraction import RawTable
from steepest.tables.layout.request import ReadRequest
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import quote_values

Arrays = dict[str, Any]  # Dense or sparse, by name.


def _numpy(data: bytes, request: ReadRequest) -> Arrays:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab(data: bytes, request: ReadRequest) -> Arrays:
    from scipy.io import loadmat

    variables = loadmat(io.BytesIO(data), spmatrix=False)
    # MATLAB has no vectors, and saves a list as one row.
    return {
        name: array.T if array.shape[0] == 1 and not (name == "X" and request.to_predict) else array
        for name, array in variables.items()
        if not name.startswith("__")
    }


def _libsvm(data: bytes, request: ReadRequest) -> Arrays:
    """Features are named by the file's own indices, so that every file of a set agrees."""
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
    check_cells(*X.shape)
    features = {f"feature_{index}": values for index, values in enumerate(X.toarray().T)}
    if not features["feature_0"].any():
        del features["feature_0"]
    absent = (name for name in (request.schema or Schema(())).order if name.startswith("feature_"))
    return {"column_1": y} | {name: np.zeros(len(y)) for name in absent} | features


def _arff(data: bytes, request: ReadRequest) -> Arrays:
    from scipy.io import arff

    # SciPy keeps labels as ASCII, so other characters travel as escapes.
    text = to_utf8(data, request.options.encoding)[0].decode().encode("ascii", "xmlcharrefreplace")
    return {"": arff.loadarff(io.StringIO(text.decode()))[0]}


ARRAY_READERS: dict[str, Callable[[bytes, ReadRequest], Arrays]] = {
    "NumPy": _numpy,
    "MATLAB": _matlab,
    "LIBSVM": _libsvm,
    "ARFF": _arff,
}


def read_arrays(data: bytes, kind: str, request: ReadRequest) -> RawTable:
    """The file's arrays side by side: ``X`` gives ``X_1``, ``X_2`` and so on."""
    try:
        arrays = ARRAY_READERS[kind](data, request)
    except SteepestError:
        raise
    except Exception as error:  # Each library has errors of its own for damage.
        raise SteepestError(
            f"it is a damaged {kind} file, or of a kind that is not read ({error}). Export the "
            "table as CSV or Parquet."
        ) from error
    chosen = _choose(arrays, request.options.sheet)
    columns = [column for name in chosen for column in _columns(name, arrays[name])]
    own = [column.name for column in columns]
    # Xval and yval stand for the X and y of training.
    are_foreign = request.schema and {*own}.isdisjoint(request.schema.order)
    has_names = (len(chosen) > 1 and not are_foreign) or arrays[chosen[0]].dtype.names
    names = request.name_columns(own if has_names else None, len(columns))
    others = [name for name in arrays if name not in chosen]
    message = f"Read {quote_values(chosen)}; --sheet chooses among {quote_values(others)} too."
    frame = pl.DataFrame(list(map(pl.Series.alias, columns, names)))
    return RawTable(frame, [Note("sheet", (), message)] if others else [])


def _choose(arrays: Arrays, wanted: str | int | None) -> list[str]:
    """Those that the user names; or else X and y; or else all but single values."""
    tables = [name for name, array in arrays.items() if array.shape not in ((), (1, 1))]
    names = [name for name in tables if name.casefold() in ("x", "y")]
    names = names if "x" in map(str.casefold, names) else tables
    if wanted is not None:
        names = str(wanted).split(",")
    for name in set(names) - set(tables):
        raise SteepestError(f"it has no array {name!r}. {did_you_mean(name, tables)}")
    if len({arrays[name].shape[0] for name in names}) != 1:
        shapes = ", ".join(f"{name} {arrays[name].shape}" for name in tables[:20]) or "none"
        raise SteepestError(
            f"its arrays ({shapes}) do not have one number of rows. Name those to read, with "
            "commas between them, as `sheet`."
        )
    return names


def _columns(name: str, array: Any) -> list[pl.Series]:
    if array.dtype.names:
        return [one for field in array.dtype.names for one in _columns(field, array[field])]
    check_cells(n_rows := array.shape[0], width := math.prod(array.shape[1:]))
    matrix = (array.toarray() if hasattr(array, "toarray") else array).reshape(n_rows, width)
    names = [name] if width == 1 else [f"{name}_{col + 1}" for col in range(width)]
    return list(map(_series, names, matrix.T))


def _series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype.kind == "S":  # ARFF's nominal attributes.
        labels = [html.unescape(cell.decode(errors="replace")) for cell in values]
        return pl.Series(name, labels, pl.Categorical)
    if values.dtype.kind == "O":  # MATLAB's cell arrays hold an array in each cell.
        return series_from_values(name, [np.ravel(cell).tolist() for cell in values])
    return series_from_values(name, values.astype(values.dtype.newbyteorder("=")))
