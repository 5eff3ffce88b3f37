"""The base of the plain data that an unsupervised job's result and report share."""

from dataclasses import dataclass

import polars as pl

from steepest.jobs.unsupervised.inputs import UnsupervisedInputs


@dataclass(eq=False, kw_only=True)
class UnsupervisedSummary:
    """Fields with an entry for each row describe ``inputs.table``, which may be a sample."""

    inputs: UnsupervisedInputs
    outputs: pl.DataFrame  # The model's columns.
