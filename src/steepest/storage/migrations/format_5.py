"""From format 5 to format 6, in which a model for tables has a profile of its training rows."""

from steepest.storage.records import Upgrade

UPGRADES = {
    name: Upgrade(name, defaults={"profile": None})
    for name in ("SupervisedModel", "ClusterModel", "PCAModel", "DetectModel")
}
