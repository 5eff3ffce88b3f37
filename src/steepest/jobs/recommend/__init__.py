"""``steepest recommend``: a file of ratings or clicks in; a model, its scores and lists out."""
