"""Agents. ``mdp`` lists the decision processes."""

from steepest.rl import DQN
from steepest.rl.history import Progress, Score
from steepest.rl.spaces import Spaces

CLASSES = (DQN, Progress, Score, Spaces)
