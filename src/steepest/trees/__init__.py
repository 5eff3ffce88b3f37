"""Decision trees, random forests and gradient boosting, on one histogram grower."""

from steepest.trees.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from steepest.trees.forest import RandomForestClassifier, RandomForestRegressor
from steepest.trees.tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
