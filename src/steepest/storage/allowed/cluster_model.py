from steepest.jobs.cluster.model import ClusterModel

CLASSES = (ClusterModel,)
