from steepest.storage.records import Upgrade

CLASSES = {
    "DecisionTreeClassifier": "steepest.trees.tree.DecisionTreeClassifier",
    "DecisionTreeRegressor": "steepest.trees.tree.DecisionTreeRegressor",
    "GradientBoostingClassifier": "steepest.trees.boosting.GradientBoostingClassifier",
    "GradientBoostingRegressor": "steepest.trees.boosting.GradientBoostingRegressor",
    "RandomForestClassifier": "steepest.trees.forest.RandomForestClassifier",
    "RandomForestRegressor": "steepest.trees.forest.RandomForestRegressor",
    "TreeEnsemble": "steepest.trees.ensemble.TreeEnsemble",
    "KMeans": "steepest.cluster.kmeans.KMeans",
}
FROM_FORMAT_1 = {
    "trees.DecisionTreeClassifier": Upgrade("DecisionTreeClassifier"),
    "trees.DecisionTreeRegressor": Upgrade("DecisionTreeRegressor"),
    "trees.GradientBoostingClassifier": Upgrade("GradientBoostingClassifier"),
    "trees.GradientBoostingRegressor": Upgrade("GradientBoostingRegressor"),
    "trees.RandomForestClassifier": Upgrade("RandomForestClassifier"),
    "trees.RandomForestRegressor": Upgrade("RandomForestRegressor"),
    "trees.Trees": Upgrade("TreeEnsemble"),
    "cluster.KMeans": Upgrade(
        "KMeans", defaults={"algorithm": "lloyd", "copy_x": True, "verbose": 0}
    ),
}
