"""What ``recommend fit`` found, as plain data."""

from dataclasses import dataclass
from typing import TypedDict

from steepest.jobs.results import JobSummary
from steepest.recommend import CollaborativeFilter, TwoTower
from steepest.recommend.evaluation import ScoresByMethod
from steepest.recommend.experiment import RetrievalExperiment

LIST_LENGTH = 10  # of the lists that are scored


@dataclass(frozen=True)
class InteractionColumns:
    """The input's name for each column. ``None`` is one that is absent, or yet to be found."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None


class InteractionSplitSizes(TypedDict):
    train: int
    test: int
    history: int
    kind: str  # "time" or "random"


@dataclass(eq=False, repr=False, kw_only=True)
class RecommendSummary(JobSummary):
    """The last three are ``None`` when there is too little data for them."""

    model: CollaborativeFilter | TwoTower
    columns: InteractionColumns
    rows_read: int
    split: InteractionSplitSizes | None = None
    methods: ScoresByMethod | None = None
    experiment: RetrievalExperiment | None = None
