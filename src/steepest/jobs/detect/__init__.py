"""``steepest detect``: a table in; its unusual rows out."""

from steepest.jobs.detect.job import find_anomalies

detect = find_anomalies  # Under its command's name.
__all__ = ["detect", "find_anomalies"]
