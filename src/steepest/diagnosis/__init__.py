"""Judge any estimator by experiment."""
