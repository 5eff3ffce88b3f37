from steepest.storage.records import Upgrade

CLASSES = {
    "ClusterModel": "steepest.models.clusters.ClusterModel",
    "PCAModel": "steepest.models.components.PCAModel",
    "DetectModel": "steepest.models.anomalies.DetectModel",
    "RatioFeature": "steepest.models.anomalies.RatioFeature",
    "ReferenceStats": "steepest.models.anomalies.ReferenceStats",
    "FeatureSpace": "steepest.models.feature_space.FeatureSpace",
}
FROM_FORMAT_1 = {
    "cluster_model.ClusterModel": Upgrade("ClusterModel"),
    "pca_model.PCAModel": Upgrade("PCAModel"),
    "detect_model.DetectModel": Upgrade(
        "DetectModel",
        defaults={"label": None, "labelled_schema": None, "training_digest": None},
        renamed={"usual": "reference"},
    ),
    "detect_model.Ratio": Upgrade(
        "RatioFeature",
        renamed={"top": "numerator", "bottom": "denominator", "least": "zero_substitute"},
    ),
    "detect_model.Usual": Upgrade("ReferenceStats", renamed={"shares": "frequencies"}),
    "space.Space": Upgrade(
        "FeatureSpace", renamed={"purpose": "mode", "kept": "mask", "factor": "scale"}
    ),
}
