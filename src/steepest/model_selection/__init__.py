"""Honest validation: one dataset record, splits, metrics and one cross-validator."""
