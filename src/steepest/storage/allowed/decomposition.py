from steepest.decomposition import PCA

CLASSES = (PCA,)
