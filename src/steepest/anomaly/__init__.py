"""Anomaly detection by density."""

from steepest.anomaly.detector import GaussianDetector

__all__ = ["GaussianDetector"]
