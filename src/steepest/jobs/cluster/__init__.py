"""``steepest cluster``: a table in; groups of rows, each described, out."""
