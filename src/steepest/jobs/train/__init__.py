"""``steepest train``: a table in; a model, an honest score and a diagnosis out."""
