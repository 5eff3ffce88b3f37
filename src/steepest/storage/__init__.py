"""Save and load models. Loading never runs code from the file."""

from steepest.storage.migrations import FORMAT
from steepest.storage.model_file import SUFFIX, describe, is_model_file, load, save

__all__ = ["FORMAT", "SUFFIX", "describe", "is_model_file", "load", "save"]
