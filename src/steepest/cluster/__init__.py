"""k-means clustering, and help with choosing k."""

from steepest.cluster.kmeans import KMeans

__all__ = ["KMeans"]
