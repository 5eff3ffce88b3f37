"""``steepest detect``: a table in; its unusual rows out."""

from steepest.jobs.detect.job import detect

__all__ = ["detect"]
