"""What the jobs save: a learner with all that it needs to answer raw rows."""
