from steepest.anomaly import GaussianDetector
from steepest.anomaly.density import View
from steepest.anomaly.mixture import Mixture
from steepest.anomaly.skew import Unskew

CLASSES = (GaussianDetector, View, Mixture, Unskew)
