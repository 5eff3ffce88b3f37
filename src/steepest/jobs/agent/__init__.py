"""``steepest agent``: train a DQN, or play a saved one."""
