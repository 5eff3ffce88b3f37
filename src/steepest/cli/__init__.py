"""Parse arguments, call one job, print."""
