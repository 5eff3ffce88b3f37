"""``monitor``: how new rows differ from a model's training rows."""
