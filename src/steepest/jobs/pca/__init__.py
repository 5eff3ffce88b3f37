"""``steepest pca``: a table in; its principal components out."""
