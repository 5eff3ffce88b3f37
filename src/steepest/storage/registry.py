"""Every class and function that a model file may name, and where each is found.

A name is frozen once it is released. When a class moves or is renamed, only its location changes
here. Nothing is imported until a file names it, so a model needs only its own extras.
"""

import functools
import importlib
from typing import Any

from steepest.core.errors import SteepestError
from steepest.storage.families import CLASSES


def _from(module: str, names: str) -> dict[str, str]:
    library = module.partition(".")[0]
    return {f"{library}.{name}": f"{module}.{name}" for name in names.split()}


# What users put around our estimators. No model that a command saves holds any of these.
NUMERIC_TRANSFORMERS = {  # These take any row of numbers.
    **_from("sklearn.feature_selection", "SelectKBest VarianceThreshold"),
    **_from("sklearn.preprocessing", "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler"),
    **_from("sklearn.preprocessing", "Binarizer KBinsDiscretizer Normalizer PolynomialFeatures"),
    **_from("sklearn.preprocessing", "PowerTransformer QuantileTransformer"),
}
_OTHERS = {
    **_from("sklearn.compose", "ColumnTransformer TransformedTargetRegressor make_column_selector"),
    **_from("sklearn.feature_selection", "f_classif f_regression"),
    **_from("sklearn.impute", "KNNImputer MissingIndicator SimpleImputer"),
    **_from("sklearn.multiclass", "OneVsRestClassifier"),
    **_from("sklearn.multioutput", "ClassifierChain RegressorChain"),
    **_from("sklearn.multioutput", "MultiOutputClassifier MultiOutputRegressor"),
    **_from("sklearn.pipeline", "FeatureUnion Pipeline"),
    **_from("sklearn.preprocessing", "FunctionTransformer LabelBinarizer LabelEncoder"),
    **_from("sklearn.preprocessing", "OneHotEncoder OrdinalEncoder TargetEncoder"),
    **_from("numpy", "absolute exp expm1 log log1p log2 log10 sqrt square"),
}
_LOCATIONS = CLASSES | NUMERIC_TRANSFORMERS | _OTHERS


class UnknownNameError(SteepestError):
    """A model file names something that is not in the registry."""


@functools.cache
def find(name: str) -> Any:
    """The class or function that a file calls ``name``."""
    if name not in _LOCATIONS:
        raise UnknownNameError(name[:80])
    module, _, member = _LOCATIONS[name].rpartition(".")
    return getattr(importlib.import_module(module), member)


def name_of(item: Any) -> str | None:
    """What a file calls this very class or function, or ``None`` if it may not be saved."""
    names = _names_by_member().get(getattr(item, "__name__", ""), ())
    return next((name for name in names if find(name) is item), None)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("steepest.")


@functools.cache
def _names_by_member() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, location in _LOCATIONS.items():
        names.setdefault(location.rpartition(".")[2], []).append(name)
    return names
