import datetime
import json
import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import safetensors
import safetensors.numpy
import sklearn
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn import compose, impute, preprocessing
from sklearn.pipeline import make_pipeline

from steepest import SteepestError, load, save
from steepest.linear import LinearRegression
from steepest.storage import FORMAT, describe, is_model_file, model_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.steepest"


def round_trip(value, path):
    save(value, path)
    return load(path)


def forge(path, model, arrays=(), format=1):
    """A file with a right checksum around any description."""
    description = json.dumps({"format": format, "version": "9", "model": model})
    tensors = {str(number): array for number, array in enumerate(arrays)}
    tensors["checksum"] = np.array([model_file._checksum(description, list(arrays))], np.uint32)
    safetensors.numpy.save_file(tensors, path, {"steepest": description})


def test_plain_values_come_back_with_their_types(path):
    value = {
        "numbers": [1, 2**80, 0.1, -float("inf"), True, None, np.float32(0.1), np.int8(3)],
        (1, "键"): ({"a"}, frozenset({2}), slice(1, None), np.str_("é"), "\ud800"),
        3: [datetime.date(2024, 2, 29), datetime.time(18), datetime.datetime(2020, 1, 1, 5)],
        "types": [np.float64, float, np.dtype("int16"), np.dtype(object), np.log1p],
    }
    assert repr(round_trip(value, path)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3),
        np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        np.arange(10, dtype=np.uint16)[::2],
        np.zeros((0, 3)),
        np.array(5),
        np.array([True, False]),
        np.array(["价格", ""]),
        np.array([], dtype=str),
        np.array([["a", None], [1.5, (1, 2)]], dtype=object),
        np.array(["2024-01-01"], "datetime64[D]"),
        np.array([(1, 2.0)], [("left", "i4"), ("value", "f8")]),
    ],
)
def test_arrays_keep_type_shape_and_order(array, path):
    loaded = round_trip(array, path)
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert np.isfortran(loaded) == np.isfortran(array)
    assert loaded.flags.writeable and loaded.flags.aligned


def test_frames_and_sparse_matrices(path):
    frame = pl.DataFrame(
        {
            "n": [2**60 + 1, None],
            "x": [float("nan"), None],
            "flag": [None, True],
            "text": ["猫", None],
            "day": [datetime.date(2020, 1, 2), None],
            "clock": [datetime.time(1, 2), None],
            "moment": [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), None],
            "wait": [datetime.timedelta(hours=2), None],
            "nothing": [None, None],
        }
    )
    matrix = sparse.csr_array(np.eye(3))
    loaded = round_trip([frame, frame.head(0), matrix], path)
    assert_frame_equal(loaded[0], frame)
    assert_frame_equal(loaded[1], frame.head(0))
    assert (loaded[2].toarray() == np.eye(3)).all()


def test_a_shared_part_is_stored_once(path):
    big = np.zeros(100_000)
    first, second = round_trip([big, big], path)
    assert first is second
    assert path.stat().st_size < 1.1 * big.nbytes


def test_scikit_learn_preprocessing(path):
    frame = pd.DataFrame({"a": [1.0, np.nan, 3, 4], "b": list("xyxz"), "c": [1, 2, 3, 5]})
    numbers = make_pipeline(
        impute.SimpleImputer(add_indicator=True),
        preprocessing.FunctionTransformer(np.log1p),
        preprocessing.PolynomialFeatures(),
        preprocessing.StandardScaler(),
    )
    columns = compose.make_column_transformer(
        (numbers, ["a"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", min_frequency=2), ["b"]),
        remainder="passthrough",
    ).fit(frame)
    np.testing.assert_array_equal(
        round_trip(columns, path).transform(frame), columns.transform(frame)
    )
    assert describe(path)["kind"] == "ColumnTransformer"


def test_a_wrapper_that_was_fitted_on_a_frame(path):
    frame, y = pd.DataFrame({"a": [0.0, 1, 2]}), np.exp([1, 3, 5])
    model = compose.TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)
    np.testing.assert_allclose(round_trip(model.fit(frame, y), path).predict(frame), y)


def test_loading_heeds_no_setting_for_the_output_of_transformers(path):
    X = np.arange(9.0)[:, None]
    bins = preprocessing.KBinsDiscretizer(3).fit(X)  # Its sparse output cannot be a frame.
    with sklearn.config_context(transform_output="pandas"):
        loaded = round_trip(bins, path)
    np.testing.assert_array_equal(loaded.transform(X).toarray(), np.eye(3).repeat(3, axis=0))


def test_a_loaded_pipeline_opens_no_cache_folder(path):
    assert round_trip(make_pipeline("passthrough", memory="cache"), path).memory is None


def test_unknown_classes_and_subclasses_are_refused_by_name(path):
    class StandardScaler(preprocessing.StandardScaler):
        pass

    with pytest.raises(SteepestError, match=r"<locals>\.StandardScaler \(in Pipeline\.steps\)"):
        save(make_pipeline(StandardScaler()), path)
    with pytest.raises(SteepestError, match="<lambda>"):
        save(preprocessing.FunctionTransformer(lambda x: x), path)
    assert not list(path.parent.iterdir())


def test_what_saves_also_loads_at_the_limit_of_nesting(path):
    nested = []
    for _ in range(99):
        nested = [nested]
    assert round_trip(nested, path) == nested
    with pytest.raises(SteepestError, match="nested"):
        save([nested], path)


def test_the_same_model_gives_the_same_bytes_and_usual_permissions(path):
    save({"a": np.arange(3), "b": {"x", "y"}}, path)
    first = path.read_bytes()
    save({"a": np.arange(3), "b": {"y", "x"}}, path)
    assert path.read_bytes() == first
    plain = path.with_name("plain")
    plain.write_bytes(first)
    assert path.stat().st_mode == plain.stat().st_mode
    assert is_model_file(plain)


def test_every_changed_byte_and_every_cut_is_noticed(path):
    value = {"weights": np.arange(4.0), "name": "abc"}
    save(value, path)
    whole = path.read_bytes()
    for position in range(len(whole)):
        flipped = bytearray(whole)
        flipped[position] ^= 1
        for damaged in (flipped, whole[:position]):
            path.write_bytes(damaged)
            with pytest.raises(SteepestError):
                load(path)


def test_other_files_are_named_as_such(tmp_path):
    other = tmp_path / "model.pkl"
    other.write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(SteepestError, match="is not a steepest model"):
        load(other)
    with pytest.raises(SteepestError, match="no model file"):
        load(tmp_path / "absent")


def test_a_newer_format_asks_for_an_upgrade(path):
    forge(path, None, format=FORMAT + 1)
    with pytest.raises(SteepestError, match=rf"format {FORMAT + 1}.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"object": ["os.getcwd", {"dict": [[], []]}]}, "does not load"),
        ({"function": "numpy.load"}, "does not load"),
        ({"object": ["numpy.log", {"dict": [[], []]}]}, "damaged"),
        ({"object": ["sklearn.Pipeline", {"dict": [["fit"], [1]]}]}, "replaces the method"),
        ({"array": {"tensor": 0, "dtype": "|O", "shape": [1]}}, "damaged"),
        ({"array": {"items": [1], "shape": [10**12]}}, "damaged"),
        (json.loads("[" * 200 + "]" * 200), "nested"),
    ],
)
def test_forged_files_are_refused(model, cause, path):
    forge(path, model, [np.zeros(8, np.uint8)])
    with pytest.raises(SteepestError, match=cause):
        load(path)


def test_shared_parts_cannot_multiply_without_limit(path):
    doubling = [{"array": {"items": [], "shape": [0]}}]
    doubling += [{"array": {"items": [{"same": n}] * 2, "shape": [2]}} for n in range(60)]
    forge(path, doubling)
    with pytest.raises(SteepestError, match="parts"):
        load(path)


def test_a_full_disk_keeps_the_earlier_file(path):
    resource = pytest.importorskip("resource")
    save("earlier", path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with pytest.raises(SteepestError, match="Could not write"):
            save(np.zeros(2_000_000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(path) == "earlier"
    assert list(path.parent.iterdir()) == [path]
