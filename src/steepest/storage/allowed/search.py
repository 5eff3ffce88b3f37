"""The parts of a model that ``train`` chose."""

from steepest.jobs.search.blend import Blend, LogScale, Member
from steepest.jobs.search.expansions import Curves, LevelMeans
from steepest.jobs.search.pipeline import TablePipeline

CLASSES = (Blend, Curves, LevelMeans, LogScale, Member, TablePipeline)
