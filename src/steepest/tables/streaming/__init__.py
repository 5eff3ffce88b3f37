"""Tables that are too large for memory, read a block at a time."""
