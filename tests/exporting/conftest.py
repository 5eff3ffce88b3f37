import numpy as np
import polars as pl
import pytest

import steepest


def as_input(values):
    """A column in the form that the manual gives, by other code than the exporter's."""
    if values.dtype == pl.String:
        return values.fill_null("").to_numpy()
    if values.dtype == pl.Time:
        return values.cast(pl.Int64).to_numpy() / 1e9
    if values.dtype.is_temporal():
        return values.dt.epoch("us").to_numpy() / 1e6
    return values.cast(pl.Float64).to_numpy()


class Exported:
    def __init__(self, model, path):
        import onnx
        import onnxruntime

        self.result = steepest.export(model, path, force=True)
        onnx.checker.check_model(path, full_check=True)
        self.session = onnxruntime.InferenceSession(path)

    def __call__(self, rows):
        """The outputs by name. No row and one row must give the start of the same answers."""
        if isinstance(rows, pl.DataFrame):
            feed = {one.name: as_input(rows[one.name]) for one in self.session.get_inputs()}
        else:
            feed = {"X": rows}
        outputs = self.session.run(None, feed)
        for count in (0, 1):
            few = self.session.run(None, {name: one[:count] for name, one in feed.items()})
            for got, whole in zip(few, outputs, strict=True):
                self.assert_close(got, whole[:count])
        return dict(zip((one.name for one in self.session.get_outputs()), outputs, strict=True))

    def assert_close(self, got, expected):
        assert got.shape == expected.shape
        if expected.dtype.kind == "f":
            size = np.nanmean(np.abs(expected)) if expected.size else 0
            tolerance = self.result.tolerance
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * size)
        else:
            assert got.tolist() == expected.tolist()


@pytest.fixture
def exported(tmp_path):
    pytest.importorskip("onnxruntime")
    return lambda model: Exported(model, tmp_path / "model.onnx")


@pytest.fixture
def check_on(exported):
    """Export a model of train, cluster or pca, and compare the graph with it on some rows.

    ``cells`` are what the graph gets in place of the typed rows.
    """

    def check(model, rows, cells=None):
        run, frame = exported(model), steepest.tables.load_table(rows, model.schema).features
        got, expected = run(frame if cells is None else cells), []
        if model.job == "train":
            for predictor in model.predictors:
                outputs = predictor.outputs(frame)
                expected += [predictor.answers(frame, outputs), *[outputs] * (outputs.ndim == 2)]
        elif model.job == "cluster":
            expected = [column.to_numpy() for column in model.predict_table(frame)]
        else:
            expected = [model.predict_table(frame)[model.component_names].to_numpy()]
        for one, other in zip(got.values(), expected, strict=True):
            run.assert_close(one, other)
        return run

    return check
