"""``steepest detect``: a table in; its unusual rows out."""
