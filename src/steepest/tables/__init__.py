"""Files to typed frames; frames to feature matrices."""
