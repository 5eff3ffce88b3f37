"""``steepest pca``: a table in; its principal components out."""

from steepest.jobs.pca.job import pca

__all__ = ["pca"]
