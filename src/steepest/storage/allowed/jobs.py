"""The model that ``train`` saves. Its learners are on the lists of their own packages."""

from steepest.jobs.targets import Target
from steepest.jobs.training.model import Predictor, SupervisedModel
from steepest.jobs.training.ranges import ErrorSpread

CLASSES = (ErrorSpread, Predictor, SupervisedModel, Target)
