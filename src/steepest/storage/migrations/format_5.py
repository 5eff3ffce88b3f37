"""From format 5 to format 6, which adds profiles, and the fields of newer unsupervised models."""

from typing import Any

from steepest.storage.records import Upgrade

_NEW_FIELDS: dict[str, dict[str, Any]] = {
    "SupervisedModel": {"profile": None},
    "ClusterModel": {"profile": None},
    "PCAModel": {"profile": None},
    "DetectModel": {"profile": None, "rules": []},
    "GaussianDetector": {"time_ordered": False},
    "MixtureGroup": {"neighbours": None},
    "FeatureSpace": {"unskew": None},
}
UPGRADES = {name: Upgrade(name, defaults=fields) for name, fields in _NEW_FIELDS.items()}
