from steepest.jobs.space import Space

CLASSES = (Space,)
