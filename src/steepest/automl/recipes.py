"""The candidates of the search. To add one, add a row to ``RECIPES``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

NATIVE_CATEGORIES = 254  # As ``most_levels``: trees get every category that fits their bins.
UNPENALISED = "linear, no penalty"
SHALLOW = {"max_depth": 4, "max_features": 0.3, "min_samples_leaf": 2}


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What decides whether a recipe suits a table."""

    n_rows: int
    n_outputs: int  # 1 for a number or two classes.
    width: int  # About how many features a linear model gets.
    family: str | None  # The only one that the user wants.
    has_categories: bool
    is_series: bool
    is_skewed_amount: bool  # Never negative, with a long right tail, and judged by no deviance.
    is_constrained: bool  # Some column may move the prediction only one way.


class Stage(IntEnum):
    FIRST = 0  # Quick, so that there is a model however soon the search stops.
    PROBE = 1  # Features are tried on these, and later recipes get those that helped.
    MAIN = 2
    LATE = 3


class Recipe(NamedTuple):
    name: str
    family: str
    stage: Stage
    settings: Mapping[str, Any] = {}  # As ``--set`` takes them.
    when: Callable[[Facts], bool] = lambda _: True
    within: float = np.inf  # It runs only if its family is no further than this behind the lead.
    share: float = 1.0  # Of the usual work for one candidate.


def _asked(facts: Facts) -> bool:
    """For a recipe that is tried only if the user names its family."""
    return facts.family is not None


def _may_bend(facts: Facts) -> bool:
    """Products and curves of a column go both ways, and have no coefficients to read."""
    return not (facts.is_constrained or facts.family)


def _is_wide(facts: Facts) -> bool:
    """Where columns are many for the rows, few of them may matter."""
    return facts.width >= max(10, facts.n_rows / 20) and facts.n_outputs <= 10


def _may_go_unpenalised(facts: Facts) -> bool:
    has_room = facts.n_rows >= 5 * facts.width and facts.n_outputs == 1
    return _asked(facts) and has_room and not (facts.is_constrained or facts.is_series)


def _trees(leaves: int, leaf_rows: int, features: float, **more: Any) -> dict[str, Any]:
    sizes = {"max_depth": None, "max_leaf_nodes": leaves, "min_samples_leaf": leaf_rows}
    return sizes | {"max_features": features} | more


FIRST, PROBE, MAIN, LATE = Stage
# Within a stage the longest come first, so that the threads finish together.
RECIPES = (
    Recipe("linear", "linear", FIRST),
    Recipe("boosting", "boosting", PROBE, _trees(24, 5, 0.35, l2_regularization=3.0)),
    Recipe("networks", "neural", MAIN, when=lambda it: not it.is_constrained),
    Recipe("boosting, random cuts", "boosting", MAIN, _trees(24, 3, 0.7, splitter="random"),
           within=0.25),
    Recipe("boosting, depth 4", "boosting", MAIN, SHALLOW,
           when=lambda it: it.n_outputs == 1, within=0.25),
    Recipe("boosting, native categories", "boosting", MAIN,
           _trees(24, 20, 0.3, most_levels=NATIVE_CATEGORIES),
           when=lambda it: it.has_categories, within=0.25),
    Recipe("extra trees", "forest", MAIN,
           {"splitter": "random", "bootstrap": False, "max_features": 0.6}),
    Recipe("linear, lasso", "linear", MAIN, {"l1_ratio": 1.0}, when=_is_wide),
    Recipe(UNPENALISED, "linear", MAIN, {"alpha": 0.0}, when=_may_go_unpenalised),
    Recipe("linear, Gaussian basis", "linear", LATE, {"landmarks": 250},
           when=_may_bend, within=0.3),
    Recipe("linear, degree 2", "linear", LATE, {"degree": 2},
           when=lambda it: _may_bend(it) and it.n_outputs == 1, within=1.0),
    Recipe("linear, hinges", "linear", LATE, {"knots": 4}, when=_may_bend, within=0.08),
    Recipe("linear, Poisson", "linear", LATE, {"power": 1.0},
           when=lambda it: it.is_skewed_amount and not it.family, within=0.3),
    Recipe("random forest", "forest", FIRST, {"max_features": 0.4}, when=_asked),
    Recipe("random forest, large leaves", "forest", MAIN,
           {"max_features": 0.4, "min_samples_leaf": 5}, when=_asked),
    Recipe("networks, wide", "neural", MAIN, {"hidden_layer_sizes": (256, 256)},
           when=_asked, share=3),
    *(
        Recipe(f"tree, depth {depth or 'unlimited'}, leaves of {rows}", "tree", MAIN,
               {"max_depth": depth, "min_samples_leaf": rows}, when=_asked)
        for depth in (4, 2, 3, 6, 9, None)
        for rows in (20, 3)
    ),
)  # fmt: skip


def random_recipe(family: str, random: np.random.Generator, n_rows: int, number: int) -> Recipe:
    """For a budget that outlasts the table above."""
    settings: dict[str, Any] = {
        "min_samples_leaf": int(2 ** random.uniform(0, 6 if family == "boosting" else 3)),
        "max_features": round(random.uniform(0.15, 0.9), 2),
        "splitter": str(random.choice(["best", "random"])),
    }
    if family == "boosting":
        settings |= {
            "max_depth": None,
            "max_leaf_nodes": int(2 ** random.uniform(2, np.clip(np.log2(n_rows / 100), 4, 8))),
            "most_levels": int(random.choice([0, 0, 12, NATIVE_CATEGORIES])),
            "subsample": float(random.choice([0.6, 0.8, 1.0])),
            "l2_regularization": float(random.choice([0.1, 1, 3, 10, 30])),
        }
    elif family == "neural":
        settings = {
            "n_networks": 2,
            "hidden_layer_sizes": (int(random.choice([128, 256])),) * int(random.integers(1, 4)),
            "pieces": int(random.choice([0, 8, 32])),
            "dropout": float(random.choice([0.03, 0.1, 0.25])),
            "l2": float(random.choice([0.03, 0.3, 1.5])),
            "learning_rate_init": float(random.choice([0.001, 0.002, 0.004])),
        }
    return Recipe(
        f"{'networks' if family == 'neural' else family} #{number}", family, LATE, settings
    )
