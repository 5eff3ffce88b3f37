from steepest.storage.records import Upgrade

CLASSES = {
    "ClusterModel": "steepest.models.clusters.ClusterModel",
    "PCAModel": "steepest.models.components.PCAModel",
    "DetectModel": "steepest.models.anomalies.DetectModel",
    "Ratio": "steepest.models.anomalies.Ratio",
    "Usual": "steepest.models.anomalies.Usual",
    "FeatureSpace": "steepest.models.feature_space.FeatureSpace",
}
FROM_FORMAT_1 = {
    "cluster_model.ClusterModel": Upgrade("ClusterModel"),
    "pca_model.PCAModel": Upgrade("PCAModel"),
    "detect_model.DetectModel": Upgrade(
        "DetectModel", defaults={"label": None, "labelled_schema": None, "training_digest": None}
    ),
    "detect_model.Ratio": Upgrade("Ratio"),
    "detect_model.Usual": Upgrade("Usual"),
    "space.Space": Upgrade("FeatureSpace"),
}
