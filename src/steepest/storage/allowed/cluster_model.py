from steepest.jobs.cluster_model import ClusterModel

CLASSES = (ClusterModel,)
