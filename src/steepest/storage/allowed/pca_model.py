from steepest.jobs.pca.model import PCAModel

CLASSES = (PCAModel,)
