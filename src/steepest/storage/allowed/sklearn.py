"""The parts of scikit-learn that surround our estimators in a pipeline."""

from typing import Any

from sklearn import (
    compose,
    feature_selection,
    impute,
    multiclass,
    multioutput,
    pipeline,
    preprocessing,
)

CLASSES = (
    compose.ColumnTransformer,
    compose.TransformedTargetRegressor,
    compose.make_column_selector,
    feature_selection.SelectKBest,
    feature_selection.VarianceThreshold,
    impute.KNNImputer,
    impute.MissingIndicator,
    impute.SimpleImputer,
    multiclass.OneVsRestClassifier,
    multioutput.ClassifierChain,
    multioutput.MultiOutputClassifier,
    multioutput.MultiOutputRegressor,
    multioutput.RegressorChain,
    pipeline.FeatureUnion,
    pipeline.Pipeline,
    preprocessing.Binarizer,
    preprocessing.FunctionTransformer,
    preprocessing.KBinsDiscretizer,
    preprocessing.LabelBinarizer,
    preprocessing.LabelEncoder,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.Normalizer,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    preprocessing.TargetEncoder,
)
FUNCTIONS = (feature_selection.f_classif, feature_selection.f_regression)


def check(instance: Any) -> None:
    # A pipeline's cache folder holds pickles, which a later fit would open.
    if isinstance(instance, pipeline.Pipeline):
        instance.memory = None
