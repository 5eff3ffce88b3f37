"""``steepest pca``: a table in; its principal components out."""

from steepest.jobs.pca.job import find_components

pca = find_components  # Under its command's name.
__all__ = ["find_components", "pca"]
