"""Recommenders."""

from typing import Any

from steepest.storage.records import Upgrade

CLASSES = {
    "ALSHyperparameters": "steepest.recommend.factorisation.ALSHyperparameters",
    "CoarseQuantizer": "steepest.recommend.ivf.CoarseQuantizer",
    "CollaborativeFilter": "steepest.recommend.collaborative.CollaborativeFilter",
    "ConfidenceWeighting": "steepest.recommend.implicit_feedback.ConfidenceWeighting",
    "Embeddings": "steepest.recommend.embeddings.Embeddings",
    "FeedbackScale": "steepest.recommend.interactions.FeedbackScale",
    "FittedItems": "steepest.recommend.embeddings.FittedItems",
    "FittedUsers": "steepest.recommend.embeddings.FittedUsers",
    "HistoryFeaturizer": "steepest.recommend.tower_inputs.HistoryFeaturizer",
    "IdMap": "steepest.recommend.ids.IdMap",
    "ImplicitFoldIn": "steepest.recommend.implicit_feedback.ImplicitFoldIn",
    "Interactions": "steepest.recommend.interactions.Interactions",
    "ItemMetadata": "steepest.recommend.embeddings.ItemMetadata",
    "SideFeatureEncoder": "steepest.recommend.side_features.SideFeatureEncoder",
    "TwoStage": "steepest.recommend.retrieval.TwoStage",
    "TwoTower": "steepest.recommend.two_tower.TwoTower",
}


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


FROM_FORMAT_1 = {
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
}
