"""Decision processes. They are apart from the agents, because they need no extra."""

from steepest.rl.mdp import MDP

CLASSES = (MDP,)
