from steepest.storage.records import Upgrade

CLASSES = {
    "ImageModel": "steepest.models.images.ImageModel",
    "GaussianDetector": "steepest.anomaly.detector.GaussianDetector",
    "Mixture": "steepest.anomaly.mixture.Mixture",
    "Unskew": "steepest.anomaly.skew.Unskew",
    "View": "steepest.anomaly.density.View",
}
FROM_FORMAT_1 = {
    "images.ImageModel": Upgrade("ImageModel"),
    "anomaly.GaussianDetector": Upgrade("GaussianDetector"),
    "anomaly.Mixture": Upgrade("Mixture"),
    "anomaly.Unskew": Upgrade("Unskew"),
    "anomaly.View": Upgrade("View"),
}
