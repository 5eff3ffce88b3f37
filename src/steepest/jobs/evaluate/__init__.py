"""``steepest evaluate``: a saved model and labelled rows in; scores out."""
