"""Recommenders: collaborative filtering, two-tower networks, and retrieval with ranking."""

from steepest.recommend.collaborative import CollaborativeFilter
from steepest.recommend.evaluation import evaluate, split
from steepest.recommend.retrieval import TwoStage
from steepest.recommend.two_tower import TwoTower

__all__ = ["CollaborativeFilter", "TwoStage", "TwoTower", "evaluate", "split"]
