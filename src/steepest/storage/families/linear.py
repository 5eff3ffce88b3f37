from steepest.storage.records import Upgrade

CLASSES = {
    "EngineeredFeatures": "steepest.linear.features.EngineeredFeatures",
    "LinearRegression": "steepest.linear.regressors.LinearRegression",
    "LogisticRegression": "steepest.linear.classifier.LogisticRegression",
    "MeanNormalizer": "steepest.linear.features.MeanNormalizer",
    "Ridge": "steepest.linear.regressors.Ridge",
    "PCA": "steepest.decomposition.pca.PCA",
}
FROM_FORMAT_1 = {
    "linear.EngineeredFeatures": Upgrade("EngineeredFeatures", renamed={"recipes_": "formulas_"}),
    "linear.LinearRegression": Upgrade(
        "LinearRegression", defaults={"positive": False, "copy_X": True}
    ),
    "linear.LogisticRegression": Upgrade(
        "LogisticRegression",
        defaults={"penalty": "l2", "l1_ratio": 0.0, "verbose": 0, "warm_start": False},
    ),
    "linear.MeanNormalizer": Upgrade("MeanNormalizer"),
    "linear.Ridge": Upgrade("Ridge"),
    "decomposition.PCA": Upgrade("PCA", defaults={"tol": 0.0, "copy": True}),
}
