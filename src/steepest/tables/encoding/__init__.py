"""Typed frames to feature matrices."""
