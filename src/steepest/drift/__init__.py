"""Whether new rows are like a model's training rows, and what any change does to its answers."""
