"""``steepest cluster``: a table in; groups of rows, each described, out."""

from steepest.jobs.cluster.job import find_clusters

cluster = find_clusters  # Under its command's name.
__all__ = ["cluster", "find_clusters"]
