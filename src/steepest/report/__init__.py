"""Plain data to plots, HTML and terminal text."""
