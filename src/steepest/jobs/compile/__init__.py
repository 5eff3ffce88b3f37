"""``steepest compile``: fill the kernel cache ahead of time."""
