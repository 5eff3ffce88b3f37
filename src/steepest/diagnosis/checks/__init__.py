"""Checks on the data. Each gives findings with a stable code, or raises ``SkippedError``."""
