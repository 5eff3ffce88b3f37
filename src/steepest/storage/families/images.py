"""Image classifiers, and the Gaussian detector with its parts."""

from steepest.storage.records import Upgrade

CLASSES = {
    "ImageModel": "steepest.models.images.ImageModel",
    "GaussianDetector": "steepest.anomaly.detector.GaussianDetector",
    "MixtureDensity": "steepest.anomaly.mixture.MixtureDensity",
    "MixtureGroup": "steepest.anomaly.density.MixtureGroup",
    "SkewTransform": "steepest.anomaly.skew.SkewTransform",
}
FROM_FORMAT_1 = {
    "images.ImageModel": Upgrade("ImageModel", renamed={"shares": "class_priors"}),
    "anomaly.GaussianDetector": Upgrade("GaussianDetector", renamed={"views_": "mixture_groups_"}),
    "anomaly.Mixture": Upgrade(
        "MixtureDensity", renamed={"shares": "weights", "whiteners": "precisions_cholesky"}
    ),
    "anomaly.View": Upgrade("MixtureGroup", renamed={"unskew": "skew_transform"}),
    "anomaly.Unskew": Upgrade("SkewTransform", renamed={"start": "origin", "width": "scale"}),
}
