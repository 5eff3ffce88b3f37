"""Whole tasks: a table in, a result out.

In a job's folder, ``run`` does the work and ``summary`` is the plain data of what it found.
``report`` renders a summary, and ``result`` adds to one the methods that users call.
"""
