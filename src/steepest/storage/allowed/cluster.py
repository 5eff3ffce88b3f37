from steepest.cluster import KMeans

CLASSES = (KMeans,)
