"""The registry's entries and their migrations, by family of model."""

from steepest.storage.families import (
    images,
    linear,
    neural,
    recommend,
    supervised,
    tables,
    trees,
    unsupervised,
)

_ALL = (tables, linear, trees, neural, recommend, images, unsupervised, supervised)
CLASSES = {name: home for family in _ALL for name, home in family.CLASSES.items()}
FROM_FORMAT_1 = {name: step for family in _ALL for name, step in family.FROM_FORMAT_1.items()}
