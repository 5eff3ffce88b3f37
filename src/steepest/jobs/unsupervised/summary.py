"""The base of the summaries of cluster, pca and detect."""

from dataclasses import dataclass

import polars as pl

from steepest.jobs.results import JobSummary
from steepest.jobs.source import TableSource
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs


@dataclass(eq=False, repr=False, kw_only=True)
class UnsupervisedSummary(JobSummary):
    """Fields with an entry for each row describe ``inputs.table``, which may be a sample."""

    inputs: UnsupervisedInputs
    outputs: pl.DataFrame  # The model's columns.

    def __post_init__(self) -> None:
        self.file, self.seed, self.reading = self.source.path, self.inputs.seed, self.inputs.notes

    @property
    def source(self) -> TableSource:
        return self.inputs.source
