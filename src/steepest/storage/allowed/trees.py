"""The tree classes that a model file may name."""

from steepest import trees
from steepest.trees.predictor import Trees

CLASSES = (
    trees.DecisionTreeClassifier,
    trees.DecisionTreeRegressor,
    trees.GradientBoostingClassifier,
    trees.GradientBoostingRegressor,
    trees.RandomForestClassifier,
    trees.RandomForestRegressor,
    Trees,
)
