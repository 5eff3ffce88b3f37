from steepest.jobs.pca_model import PCAModel

CLASSES = (PCAModel,)
