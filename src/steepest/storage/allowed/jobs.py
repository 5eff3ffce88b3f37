"""The model that ``train`` saves. Its learners are on the lists of their own packages."""

from steepest.jobs.ranges import ErrorSpread
from steepest.jobs.supervised import Predictor, SupervisedModel
from steepest.jobs.targets import Target

CLASSES = (ErrorSpread, Predictor, SupervisedModel, Target)
