"""From format 1, which named each class after its package, to format 2.

``defaults`` are for the fields that the earliest files of format 1 lack.
"""

from typing import Any

import numpy as np

from steepest.storage.records import Record, Upgrade

_UNCHANGED = """
    tables.Column tables.Note tables.ReadOptions tables.Schema linear.MeanNormalizer linear.Ridge
    trees.DecisionTreeClassifier trees.DecisionTreeRegressor trees.GradientBoostingClassifier
    trees.GradientBoostingRegressor trees.RandomForestClassifier trees.RandomForestRegressor
    neural.AveragePool1D neural.AveragePool2D neural.BatchNorm neural.Conv1D neural.Conv2D
    neural.Dense neural.Dropout neural.Flatten neural.GlobalAveragePool neural.MLPRegressor
    neural.MaxPool1D neural.MaxPool2D neural.Network neural.Normalize neural.Residual
    cluster_model.ClusterModel pca_model.PCAModel jobs.Target
"""


def _upgrade_dqn(state: dict[str, Any]) -> None:
    if learner := state["_learner"]:
        # Optax's leaves: the step count, then each layer's bias and kernel for each moment.
        steps, *leaves = learner["adam"]
        pairs = zip(leaves[::2], leaves[1::2], strict=True)
        moments = [{"bias": bias, "kernel": kernel} for bias, kernel in pairs]
        n_layers = len(learner["weights"])
        fields = {
            "weights": learner["weights"],
            "target_weights": learner["target"],
            "adam_steps": steps,
            "adam_first_moments": moments[:n_layers],
            "adam_second_moments": moments[n_layers:],
            "observation_scaling": learner["units"],
            "reward_scale": learner["reward_unit"],
        }
        state["_learner"] = Record("QLearnerState", fields)
    if state["_replay"]:
        n_envs, transitions = state["_replay"]  # Oldest first.
        capacity = min(state["buffer_size"], 2**30 // transitions.itemsize)
        ring = transitions[-capacity:]
        fields = {"ring": ring, "capacity": capacity, "n_envs": n_envs, "n_added": len(ring)}
        state["_replay"] = Record("ReplayBuffer", fields)


def _upgrade_mdp(state: dict[str, Any]) -> None:
    for name, count in zip(("_states", "_actions"), state["rewards"].shape, strict=True):
        if state[name] is None:
            state[name] = count
    names = {"moves": "transitions", "rewards": "rewards", "ends": "may_end", "gamma": "gamma"}
    state["_tables"] = Record("MDPTables", {new: state.pop(old) for old, new in names.items()})


def _upgrade_fold_in(state: dict[str, Any]) -> None:
    """The earliest files have a padded Gram diagonal, and no bias shrinkage: it was always 4."""
    if "items_" not in state:
        return
    n_factors = state["items_"].state["implicit"].state["vectors"].shape[1]
    fold_in = state["implicit_fold_in_"].state
    fold_in["gram_diagonal"] = fold_in["gram_diagonal"][:n_factors]
    if state["scale_"].state["feedback"] == "ratings":
        state.setdefault("bias_shrinkage_", 4.0)


def _rename_implicit_head(state: dict[str, Any]) -> None:
    if "towers_" in state:
        towers = dict(state["towers_"])
        state["towers_"] = {"implicit": towers.pop("interest"), **towers}


def _fill_unused_bases(state: dict[str, Any]) -> None:
    """The products follow from the degree, and a kind of feature that is not used is empty."""
    state.pop("products_", None)
    if "low_" in state:
        state.setdefault("polynomial_columns_", np.empty(0, np.int64))
        state.setdefault("hinges_", np.empty((0, 2)))
        for name in ("polynomial_scales_", "kernel_scales_"):
            state.setdefault(name, np.empty(0))
        for name in ("landmarks_", "whitening_"):
            state.setdefault(name, np.empty((0, 0)))


def _name_the_steps(state: dict[str, Any]) -> None:
    """It was one of scikit-learn's pipelines, with that class's attributes."""
    (_, encoder), (_, expander), (_, learner) = state["steps"]
    state.clear()
    state.update(encoder=encoder, expander=expander, learner=learner)


UPGRADES = {
    **{name: Upgrade(name.partition(".")[2]) for name in _UNCHANGED.split()},
    # Tables
    "tables.CategoryPart": Upgrade(
        "CategoryEncoder",
        renamed={"shown": "n_one_hot", "gaps": "missing_indicator", "shares": "frequencies"},
    ),
    "tables.DatePart": Upgrade(
        "DateEncoder", renamed={"ends": "bounds", "gaps": "missing_indicator"}
    ),
    "tables.NumberPart": Upgrade(
        "NumberEncoder", renamed={"flagged": "indicated_markers", "gaps": "missing_indicator"}
    ),
    "tables.TableEncoder": Upgrade("TableEncoder", renamed={"parts_": "encoders_"}),
    "tables.TextPart": Upgrade("TextEncoder"),
    # Linear models and PCA
    "linear.EngineeredFeatures": Upgrade("EngineeredFeatures", renamed={"recipes_": "formulas_"}),
    "linear.LinearRegression": Upgrade(
        "LinearRegression", defaults={"positive": False, "copy_X": True}
    ),
    "linear.LogisticRegression": Upgrade(
        "LogisticRegression",
        defaults={"penalty": "l2", "l1_ratio": 0.0, "verbose": 0, "warm_start": False},
    ),
    "decomposition.PCA": Upgrade("PCA", defaults={"tol": 0.0, "copy": True}),
    # Trees and k-means
    "trees.Trees": Upgrade("TreeEnsemble"),
    "cluster.KMeans": Upgrade(
        "KMeans", defaults={"algorithm": "lloyd", "copy_x": True, "verbose": 0}
    ),
    # Networks and agents
    "neural.History": Upgrade("LossHistory"),
    "neural.MLPClassifier": Upgrade("MLPClassifier", renamed={"_label_dtype": "_multilabel_dtype"}),
    "neural.Sequential": Upgrade(
        "Sequential", renamed={"_unmeasured": "_pending_init", "_fits": "_n_fits"}
    ),
    "rl.DQN": Upgrade(
        "DQN",
        defaults={"learner": None, "replay": None},
        renamed={"learner": "_learner", "replay": "_replay"},
        then=_upgrade_dqn,
    ),
    "rl.Progress": Upgrade("LearningHistory"),
    "rl.Score": Upgrade("PolicyScore"),
    "rl.Spaces": Upgrade("Spaces", renamed={"sizes": "action_sizes", "starts": "action_starts"}),
    "mdp.MDP": Upgrade(
        "MDP", renamed={"states": "_states", "actions": "_actions"}, then=_upgrade_mdp
    ),
    # Recommenders
    "recommend.Catalogue": Upgrade("ItemMetadata"),
    "recommend.Cells": Upgrade(
        "CoarseQuantizer",
        renamed={
            "for_items": "item_projection",
            "for_queries": "query_projection",
            "centres": "centroids",
            "labels": "assignments",
        },
    ),
    "recommend.CollaborativeFilter": Upgrade(
        "CollaborativeFilter",
        renamed={"catalogue_": "item_metadata_", "interest_rule_": "implicit_fold_in_"},
        then=_upgrade_fold_in,
    ),
    "recommend.Deriver": Upgrade(
        "HistoryFeaturizer",
        renamed={
            "centre": "feature_mean",
            "directions": "components",
            "total_liking": "total_preference",
        },
    ),
    "recommend.Events": Upgrade(
        "Interactions",
        renamed={
            "starts": "indptr",
            "others": "indices",
            "columns": "n_columns",
            "times": "timestamps",
        },
    ),
    "recommend.FeatureEncoder": Upgrade(
        "SideFeatureEncoder",
        renamed={"table": "table_encoder", "lists": "multilabel", "dated": "year_columns"},
    ),
    "recommend.Ids": Upgrade("IdMap"),
    "recommend.InterestRule": Upgrade(
        "ImplicitFoldIn", renamed={"settings": "hyperparameters", "gram": "gram_diagonal"}
    ),
    "recommend.Items": Upgrade("FittedItems", renamed={"interest": "implicit"}),
    "recommend.Scale": Upgrade(
        "FeedbackScale",
        renamed={
            "low": "min",
            "high": "max",
            "spread": "std",
            "poor": "zero_preference",
            "good": "unit_preference",
        },
    ),
    "recommend.Settings": Upgrade("ALSHyperparameters"),
    "recommend.Side": Upgrade("Embeddings"),
    "recommend.TwoStage": Upgrade(
        "TwoStage",
        renamed={
            "items": "items_",
            "list_cells_": "ranking_quantizer_",
            "similar_cells_": "similarity_quantizer_",
        },
    ),
    "recommend.TwoTower": Upgrade(
        "TwoTower",
        renamed={"catalogue_": "item_metadata_", "deriver_": "featurizer_"},
        then=_rename_implicit_head,
    ),
    "recommend.Users": Upgrade("FittedUsers", renamed={"interest": "implicit"}),
    "recommend.Weighting": Upgrade("ConfidenceWeighting", renamed={"usual": "typical_count"}),
    # Images and the detector
    "images.ImageModel": Upgrade("ImageModel", renamed={"shares": "class_priors"}),
    "anomaly.GaussianDetector": Upgrade("GaussianDetector", renamed={"views_": "mixture_groups_"}),
    "anomaly.Mixture": Upgrade(
        "MixtureDensity", renamed={"shares": "weights", "whiteners": "precisions_cholesky"}
    ),
    "anomaly.View": Upgrade("MixtureGroup", renamed={"unskew": "skew_transform"}),
    "anomaly.Unskew": Upgrade("SkewTransform", renamed={"start": "origin", "width": "scale"}),
    # The models of cluster, pca and detect
    "detect_model.DetectModel": Upgrade(
        "DetectModel",
        defaults={"label": None, "labelled_schema": None, "training_digest": None},
        renamed={"usual": "reference"},
    ),
    "detect_model.Ratio": Upgrade(
        "RatioFeature",
        renamed={"top": "numerator", "bottom": "denominator", "least": "zero_substitute"},
    ),
    "detect_model.Usual": Upgrade("ReferenceStats", renamed={"shares": "frequencies"}),
    "space.Space": Upgrade(
        "FeatureSpace", renamed={"purpose": "mode", "kept": "mask", "factor": "scale"}
    ),
    # The models of train
    "jobs.ErrorSpread": Upgrade(
        "ConformalIntervals",
        defaults={"drift": 0.0, "clock": None, "period": (0.0, 0.0)},
        renamed={
            "predictions": "bin_centres",
            "usual_errors": "bin_mae",
            "scaled_errors": "quantiles",
            "rows": "n_rows",
            "clock": "time_column",
        },
    ),
    "jobs.Predictor": Upgrade(
        "Predictor",
        renamed={"spread": "intervals", "recipe": "description", "typical": "background"},
    ),
    "jobs.SupervisedModel": Upgrade("SupervisedModel", defaults={"training_digest": None}),
    "search.Blend": Upgrade("Blend", defaults={"limits": None}, renamed={"limits": "bounds"}),
    "search.Curves": Upgrade(
        "BasisExpansion",
        renamed={
            "multiplied_": "polynomial_columns_",
            "scales_": "polynomial_scales_",
            "stretch_": "kernel_scales_",
            "centres_": "landmarks_",
        },
        then=_fill_unused_bases,
    ),
    "search.LevelMeans": Upgrade(
        "TargetEncoder", renamed={"replaced_": "columns_", "tables_": "encodings_"}
    ),
    "search.LogScale": Upgrade("LogTarget", renamed={"highest": "max_log", "factor": "smearing"}),
    "search.Member": Upgrade("BlendMember", renamed={"scale": "log_target"}),
    "search.TablePipeline": Upgrade("TablePipeline", then=_name_the_steps),
}
