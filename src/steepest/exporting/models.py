"""The models that ``train``, ``cluster`` and ``pca`` save."""

from functools import partial, singledispatch

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.exporting.columns import GraphFrame
from steepest.exporting.conversion import Conversion, Expected, expected_classes, expected_clusters
from steepest.exporting.encoders import encode, points_in
from steepest.exporting.estimators import convert_estimator
from steepest.exporting.generators import generate
from steepest.exporting.graph import Array, Graph
from steepest.exporting.learners import nearest_centre, predict, used_features
from steepest.exporting.transformers import transform
from steepest.model_selection.metrics import decide
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.blend import Blend, smooth
from steepest.models.clusters import ClusterModel
from steepest.models.components import PCAModel
from steepest.models.pipeline import TablePipeline
from steepest.models.supervised import Predictor, SupervisedModel
from steepest.models.target_encoding import TargetEncoder
from steepest.tables import Schema


@singledispatch
def convert(model: object) -> Conversion:
    """The graph of any model that can be exported. Others raise ``SteepestError``."""
    return convert_estimator(model)


def _start(schema: Schema) -> tuple[Conversion, GraphFrame]:
    if not schema.columns:
        raise SteepestError("This model reads no column, so there is nothing to export.")
    graph = Graph()
    return Conversion(graph, schema), GraphFrame.of(graph, schema)


@convert.register
def _supervised(model: SupervisedModel) -> Conversion:
    conversion, frame = _start(model.schema)
    for predictor in model.predictors:
        target, blend = predictor.target, predictor.estimator
        suffix = f"_{target.name}" if len(model.predictors) > 1 else ""
        outputs = _blend(blend, frame.select(predictor.features, predictor.derived))
        if target.classes is None:
            if predictor.exposure:
                exposures = frame.numbers(predictor.exposure)
                outputs = outputs * np.where(exposures < 0, np.nan, exposures)
            conversion.output(f"prediction{suffix}", outputs, f"the predicted {target.name}")
        else:
            chosen = decide(outputs, predictor.threshold, target.positive)
            conversion.output_classes(chosen, outputs, target.classes, suffix)
            facts = predictor.describe()
            for name in sorted(facts.keys() & {"positive", "threshold"}):
                conversion.facts[name + suffix] = facts[name]
        conversion.references.append(partial(_expected, predictor, model.schema))
        conversion.chains += [(one.pipeline.encoder, one.pipeline.learner) for one in blend.members]
    return conversion


def _expected(predictor: Predictor, schema: Schema, frame: pl.DataFrame) -> list[Expected]:
    # As the reader would: an encoder finds a cell's label by itself, but a series' key does not.
    frame = pl.DataFrame(
        [
            pl.Series(one.name, [*map(schema[one.name].label, one)], pl.String)
            if one.dtype == pl.String
            else one
            for one in frame
        ]
    )
    outputs, target = predictor.outputs(frame), predictor.target
    if predictor.exposure:  # The model refuses a negative one, for which the graph gives NaN.
        values = frame[predictor.exposure].cast(pl.Float64).to_numpy()
        frame = pl.DataFrame({predictor.exposure: np.where(values < 0, np.nan, values)})
    answers = predictor.answers(frame, outputs)
    if target.classes is None:
        return [Expected(answers)]
    return expected_classes(answers, outputs, predictor.threshold, target.positive)


def _blend(blend: Blend, frame: GraphFrame) -> Array:
    """``predict``, or for classes ``predict_proba``."""
    matrices = [_learner_matrix(member.pipeline, frame) for member in blend.members]
    each = []
    for member, X in zip(blend.members, matrices, strict=True):
        outputs, offset = predict(member.pipeline.learner, X), member.pipeline.offset(X)
        outputs = outputs if offset is None else outputs + offset
        if member.log_target:
            outputs = member.log_target.inverse_transform(outputs)
        if blend.n_classes and len(met := member.pipeline.classes_) < blend.n_classes:
            outputs = outputs @ np.eye(blend.n_classes)[met]  # 0 for a class that it never met.
        each.append(outputs)
    if not blend.n_classes:
        return blend.combine(each)
    probabilities: Array = smooth(blend.combine(each))
    if blend.calibration is None:
        return probabilities
    slope, shift = blend.calibration
    logits = probabilities.apply("Log") * slope + shift * np.eye(blend.n_classes)[-1]
    return smooth(logits.apply("Softmax"))


def _learner_matrix(pipeline: TablePipeline, frame: GraphFrame) -> Array:
    encoder, expander = pipeline.encoder, pipeline.expander
    # These expanders hand a text's features to the learner in their places, and nowhere else.
    keeps_text = isinstance(expander, TargetEncoder) or (
        isinstance(expander, BasisExpansion) and expander.is_identity
    )
    is_used = used_features(pipeline.learner, encoder.n_features_out_) if keeps_text else None
    generated = [generate(one, frame) for one in pipeline.generators]
    return transform(expander, np.hstack([encode(encoder, frame, is_used), *generated]))


@convert.register
def _clusters(model: ClusterModel) -> Conversion:
    conversion, frame = _start(model.schema)
    points = points_in(model.space, frame)
    for kmeans in model.clusterings:
        suffix = f"_k{kmeans.n_clusters}" if len(model.clusterings) > 1 else ""
        labels, distances = nearest_centre(kmeans, points)
        conversion.output(f"prediction{suffix}", labels + 1, "the cluster, from 1")
        conversion.output(f"distance{suffix}", distances, "the distance to its centre")

    def expected(rows: pl.DataFrame) -> list[Expected]:
        X = model.space.transform(rows)
        return [one for kmeans in model.clusterings for one in expected_clusters(kmeans, X, 1)]

    conversion.references, conversion.chains = [expected], [(model.space.encoder,)]
    return conversion


@convert.register
def _components(model: PCAModel) -> Conversion:
    conversion, frame = _start(model.schema)
    projected = transform(model.pca, points_in(model.space, frame))
    conversion.output("prediction", projected, "the principal components")
    conversion.references = [
        lambda rows: [Expected(model.predict_table(rows)[model.component_names].to_numpy())]
    ]
    conversion.chains = [(model.space.encoder,)]
    return conversion
