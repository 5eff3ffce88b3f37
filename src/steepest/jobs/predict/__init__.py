"""``steepest predict``: a saved model and rows in; the rows with its answers out."""
