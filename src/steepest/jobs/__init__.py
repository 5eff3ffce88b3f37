"""Whole tasks: a table in, a result out."""
