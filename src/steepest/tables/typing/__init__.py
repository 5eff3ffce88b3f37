"""Cells to typed columns: how each is spelled, and what it is used as."""
