"""k-means clustering, and help with choosing k."""

from steepest.cluster.choosing import KChoice, choose_k
from steepest.cluster.kmeans import KMeans

__all__ = ["KChoice", "KMeans", "choose_k"]
