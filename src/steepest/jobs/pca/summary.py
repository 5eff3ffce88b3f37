"""What ``pca`` found, as plain data."""

from dataclasses import dataclass

import numpy as np

from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.models.components import PCAModel


@dataclass(eq=False, repr=False, kw_only=True)
class PCASummary(UnsupervisedSummary):
    model: PCAModel
    variance_ratios: np.ndarray  # Of the kept components, and of a few more for the scree plot.
    projection: np.ndarray  # The rows on the first three components, or fewer; never whitened.
