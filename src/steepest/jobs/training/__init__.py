"""``train`` and ``evaluate``, and the model that they share. ``jobs.search`` chooses it."""
