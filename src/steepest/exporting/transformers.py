"""A matrix to a matrix: the expanders of ``train``, scalers and PCA."""

from functools import singledispatch

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from steepest.decomposition import PCA
from steepest.exporting.graph import Array
from steepest.exporting.learners import unsupported
from steepest.linear import MeanNormalizer
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.network_inputs import NetworkInputs
from steepest.models.target_encoding import TargetEncoder


@singledispatch
def transform(transformer: object, X: Array) -> Array:
    """``transformer.transform``."""
    raise unsupported(transformer)


@transform.register
def _basis_expansion(expansion: BasisExpansion, X: Array) -> Array:
    return expansion.transform(X)


@transform.register
def _target_encoder(encoder: TargetEncoder, X: Array) -> Array:
    features = [X]
    for column, means in zip(encoder.columns_, encoder.encodings_, strict=True):
        codes, last = X[:, column], len(means) - 1
        features.append(X.graph.constant(means)[np.where(codes < last, codes, last).astype(int)])
    return np.hstack(features)


@transform.register
def _network_inputs(inputs: NetworkInputs, X: Array) -> Array:
    kinds = inputs.features_by_kind(transform(inputs.target_encoder_, X))
    features = np.hstack([one.astype(np.float32) for one in kinds])
    return features - inputs.scaling_[2].astype(np.float32)


@transform.register
def _pca(pca: PCA, X: Array) -> Array:
    return (X - pca.mean_) @ pca._projection_matrix().T


@transform.register
def _mean_normalizer(scaler: MeanNormalizer, X: Array) -> Array:
    return (X - scaler.mean_) / scaler.scale_


@transform.register
def _standard_scaler(scaler: StandardScaler, X: Array) -> Array:
    X = X - scaler.mean_ if scaler.with_mean else X
    return X / scaler.scale_ if scaler.with_std else X


@transform.register
def _robust_scaler(scaler: RobustScaler, X: Array) -> Array:
    X = X - scaler.center_ if scaler.with_centering else X
    return X / scaler.scale_ if scaler.with_scaling else X


@transform.register
def _min_max_scaler(scaler: MinMaxScaler, X: Array) -> Array:
    X = X * scaler.scale_ + scaler.min_
    return X.clip(*scaler.feature_range) if scaler.clip else X


@transform.register
def _max_abs_scaler(scaler: MaxAbsScaler, X: Array) -> Array:
    X = X / scaler.scale_
    return X.clip(-1, 1) if getattr(scaler, "clip", False) else X
