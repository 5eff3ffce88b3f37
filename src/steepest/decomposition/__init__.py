"""Principal component analysis."""

from steepest.decomposition.pca import PCA

__all__ = ["PCA"]
