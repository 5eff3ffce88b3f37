from steepest.storage.records import Upgrade

CLASSES = {
    "GaussianDetector": "steepest.anomaly.detector.GaussianDetector",
    "Mixture": "steepest.anomaly.mixture.Mixture",
    "Unskew": "steepest.anomaly.skew.Unskew",
    "View": "steepest.anomaly.density.View",
    "ClusterModel": "steepest.jobs.cluster.model.ClusterModel",
    "PCAModel": "steepest.jobs.pca.model.PCAModel",
    "DetectModel": "steepest.jobs.detect.model.DetectModel",
    "Ratio": "steepest.jobs.detect.model.Ratio",
    "Usual": "steepest.jobs.detect.model.Usual",
    "Space": "steepest.jobs.space.Space",
}
FROM_FORMAT_1 = {
    "anomaly.GaussianDetector": Upgrade("GaussianDetector"),
    "anomaly.Mixture": Upgrade("Mixture"),
    "anomaly.Unskew": Upgrade("Unskew"),
    "anomaly.View": Upgrade("View"),
    "cluster_model.ClusterModel": Upgrade("ClusterModel"),
    "pca_model.PCAModel": Upgrade("PCAModel"),
    "detect_model.DetectModel": Upgrade(
        "DetectModel", defaults={"label": None, "labelled_schema": None, "training_digest": None}
    ),
    "detect_model.Ratio": Upgrade("Ratio"),
    "detect_model.Usual": Upgrade("Usual"),
    "space.Space": Upgrade("Space"),
}
