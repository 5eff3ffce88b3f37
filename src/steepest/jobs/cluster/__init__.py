"""``steepest cluster``: a table in; groups of rows, each described, out."""

from steepest.jobs.cluster.job import cluster

__all__ = ["cluster"]
