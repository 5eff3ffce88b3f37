"""Recommenders and their parts."""

from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower
from steepest.recommend.approximate import Cells
from steepest.recommend.events import Events, Scale
from steepest.recommend.factorisation import Settings
from steepest.recommend.features import FeatureEncoder
from steepest.recommend.histories import Deriver
from steepest.recommend.ids import Ids
from steepest.recommend.interest import InterestRule, Weighting
from steepest.recommend.sides import Catalogue, Items, Side, Users

CLASSES = (
    *(CollaborativeFilter, InterestRule, Settings, Weighting),
    *(TwoTower, Deriver, FeatureEncoder),
    *(TwoStage, Cells),
    *(Catalogue, Events, Ids, Items, Scale, Side, Users),
)
