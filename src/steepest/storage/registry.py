"""Every class and function that a model file may name, and where each is found.

A name is frozen once it is released. When a class moves or is renamed, only its location changes
here. Nothing is imported until a file names it, so a model needs only its own extras.
"""

import functools
import importlib
from typing import Any

from steepest.core.errors import SteepestError

CLASSES = {
    "MixtureGroup": "steepest.anomaly.density.MixtureGroup",
    "GaussianDetector": "steepest.anomaly.detector.GaussianDetector",
    "MixtureDensity": "steepest.anomaly.mixture.MixtureDensity",
    "NeighbourDensity": "steepest.anomaly.neighbours.NeighbourDensity",
    "SkewTransform": "steepest.anomaly.skew.SkewTransform",
    "KMeans": "steepest.cluster.kmeans.KMeans",
    "PCA": "steepest.decomposition.pca.PCA",
    "LevelProfile": "steepest.drift.columns.LevelProfile",
    "NumberProfile": "steepest.drift.columns.NumberProfile",
    "Profile": "steepest.drift.profile.Profile",
    "LogisticRegression": "steepest.linear.classifier.LogisticRegression",
    "EngineeredFeatures": "steepest.linear.features.EngineeredFeatures",
    "MeanNormalizer": "steepest.linear.features.MeanNormalizer",
    "ElasticNet": "steepest.linear.glm_regressors.ElasticNet",
    "GammaRegressor": "steepest.linear.glm_regressors.GammaRegressor",
    "Lasso": "steepest.linear.glm_regressors.Lasso",
    "PoissonRegressor": "steepest.linear.glm_regressors.PoissonRegressor",
    "TweedieRegressor": "steepest.linear.glm_regressors.TweedieRegressor",
    "LinearRegression": "steepest.linear.regressors.LinearRegression",
    "Ridge": "steepest.linear.regressors.Ridge",
    "Clock": "steepest.model_selection.dependence.time_columns.Clock",
    "NaiveForecasts": "steepest.model_selection.trivial.NaiveForecasts",
    "TrivialModel": "steepest.model_selection.trivial.TrivialModel",
    "ColumnRule": "steepest.models.column_rules.ColumnRule",
    "DetectModel": "steepest.models.anomalies.DetectModel",
    "RatioFeature": "steepest.models.anomalies.RatioFeature",
    "ReferenceStats": "steepest.models.anomalies.ReferenceStats",
    "BasisExpansion": "steepest.models.basis_expansion.BasisExpansion",
    "Blend": "steepest.models.blend.Blend",
    "BlendMember": "steepest.models.blend.BlendMember",
    "LogTarget": "steepest.models.blend.LogTarget",
    "ClusterModel": "steepest.models.clusters.ClusterModel",
    "PCAModel": "steepest.models.components.PCAModel",
    "ConformalIntervals": "steepest.models.conformal.ConformalIntervals",
    "FeatureSpace": "steepest.models.feature_space.FeatureSpace",
    "Formula": "steepest.models.formulas.Formula",
    "FormulaFeatures": "steepest.models.generators.FormulaFeatures",
    "History": "steepest.models.history.History",
    "NoCorrection": "steepest.models.history.NoCorrection",
    "NetworkInputs": "steepest.models.network_inputs.NetworkInputs",
    "AveragedNetworksClassifier": "steepest.models.networks.AveragedNetworksClassifier",
    "AveragedNetworksRegressor": "steepest.models.networks.AveragedNetworksRegressor",
    "Ngrams": "steepest.models.ngrams.Ngrams",
    "TextScores": "steepest.models.ngrams.TextScores",
    "Projection": "steepest.models.smoothing.Projection",
    "ImageModel": "steepest.models.images.ImageModel",
    "TablePipeline": "steepest.models.pipeline.TablePipeline",
    "Predictor": "steepest.models.supervised.Predictor",
    "SupervisedModel": "steepest.models.supervised.SupervisedModel",
    "Target": "steepest.models.target.Target",
    "TargetEncoder": "steepest.models.target_encoding.TargetEncoder",
    "BatchNorm": "steepest.neural.layers.basic.BatchNorm",
    "Dense": "steepest.neural.layers.basic.Dense",
    "Dropout": "steepest.neural.layers.basic.Dropout",
    "Flatten": "steepest.neural.layers.basic.Flatten",
    "Normalize": "steepest.neural.layers.basic.Normalize",
    "Residual": "steepest.neural.layers.residual.Residual",
    "AveragePool1D": "steepest.neural.layers.spatial.AveragePool1D",
    "AveragePool2D": "steepest.neural.layers.spatial.AveragePool2D",
    "Conv1D": "steepest.neural.layers.spatial.Conv1D",
    "Conv2D": "steepest.neural.layers.spatial.Conv2D",
    "GlobalAveragePool": "steepest.neural.layers.spatial.GlobalAveragePool",
    "MaxPool1D": "steepest.neural.layers.spatial.MaxPool1D",
    "MaxPool2D": "steepest.neural.layers.spatial.MaxPool2D",
    "MLPClassifier": "steepest.neural.mlp.MLPClassifier",
    "MLPRegressor": "steepest.neural.mlp.MLPRegressor",
    "Network": "steepest.neural.network.Network",
    "Sequential": "steepest.neural.sequential.Sequential",
    "LossHistory": "steepest.neural.training.history.LossHistory",
    "CollaborativeFilter": "steepest.recommend.collaborative.CollaborativeFilter",
    "Embeddings": "steepest.recommend.embeddings.Embeddings",
    "FittedItems": "steepest.recommend.embeddings.FittedItems",
    "FittedUsers": "steepest.recommend.embeddings.FittedUsers",
    "ItemMetadata": "steepest.recommend.embeddings.ItemMetadata",
    "ALSHyperparameters": "steepest.recommend.factorisation.ALSHyperparameters",
    "IdMap": "steepest.recommend.ids.IdMap",
    "ConfidenceWeighting": "steepest.recommend.implicit_feedback.ConfidenceWeighting",
    "ImplicitFoldIn": "steepest.recommend.implicit_feedback.ImplicitFoldIn",
    "FeedbackScale": "steepest.recommend.interactions.FeedbackScale",
    "Interactions": "steepest.recommend.interactions.Interactions",
    "CoarseQuantizer": "steepest.recommend.ivf.CoarseQuantizer",
    "RepeatModel": "steepest.recommend.repeats.RepeatModel",
    "TwoStage": "steepest.recommend.retrieval.TwoStage",
    "SideFeatureEncoder": "steepest.recommend.side_features.SideFeatureEncoder",
    "HistoryFeaturizer": "steepest.recommend.tower_inputs.HistoryFeaturizer",
    "TwoTower": "steepest.recommend.two_tower.TwoTower",
    "DQN": "steepest.rl.DQN",
    "MDPTables": "steepest.rl.bellman.MDPTables",
    "LearningHistory": "steepest.rl.history.LearningHistory",
    "PolicyScore": "steepest.rl.history.PolicyScore",
    "QLearnerState": "steepest.rl.learner_state.QLearnerState",
    "MDP": "steepest.rl.mdp.MDP",
    "ReplayBuffer": "steepest.rl.replay.ReplayBuffer",
    "Spaces": "steepest.rl.spaces.Spaces",
    "TableEncoder": "steepest.tables.encoding.encoder.TableEncoder",
    "CategoryEncoder": "steepest.tables.encoding.categories.CategoryEncoder",
    "DateEncoder": "steepest.tables.encoding.dates.DateEncoder",
    "NumberEncoder": "steepest.tables.encoding.numbers.NumberEncoder",
    "TextEncoder": "steepest.tables.encoding.text.TextEncoder",
    "ReadOptions": "steepest.tables.options.ReadOptions",
    "Column": "steepest.tables.schema.Column",
    "Note": "steepest.tables.schema.Note",
    "Schema": "steepest.tables.schema.Schema",
    "GradientBoostingClassifier": "steepest.trees.boosting.GradientBoostingClassifier",
    "GradientBoostingRegressor": "steepest.trees.boosting.GradientBoostingRegressor",
    "TreeEnsemble": "steepest.trees.ensemble.TreeEnsemble",
    "RandomForestClassifier": "steepest.trees.forest.RandomForestClassifier",
    "RandomForestRegressor": "steepest.trees.forest.RandomForestRegressor",
    "DecisionTreeClassifier": "steepest.trees.tree.DecisionTreeClassifier",
    "DecisionTreeRegressor": "steepest.trees.tree.DecisionTreeRegressor",
}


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
    **_from("sklearn.calibration", "CalibratedClassifierCV _CalibratedClassifier"),
    **_from("sklearn.calibration", "_SigmoidCalibration _TemperatureScaling"),
    **_from("sklearn.frozen", "FrozenEstimator"),
    **_from("sklearn.isotonic", "IsotonicRegression"),
    **_from("sklearn.model_selection", "GroupKFold KFold StratifiedKFold TimeSeriesSplit"),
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
