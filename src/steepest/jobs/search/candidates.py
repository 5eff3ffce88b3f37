"""What the search tries, sized to the table by counting work, never by the clock."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest import linear, trees
from steepest.core.errors import SteepestError, did_you_mean
from steepest.jobs.search.blend import LogScale
from steepest.jobs.search.expansions import Curves, LevelMeans
from steepest.jobs.search.pipeline import TablePipeline
from steepest.jobs.search.trials import Candidate, Rows
from steepest.tables import Schema, TableEncoder

# The histogram cells that one boosting candidate may fill over all folds: about a second's worth.
_BOOSTING_WORK = 1.6e9
_FEWEST_ROUNDS, _MOST_ROUNDS = 150, 2000


@dataclass
class Menu:
    """Makes the candidates for one table."""

    rows: Rows
    schema: Schema
    seed: int
    n_jobs: int | None = None
    effort: float = 1.0

    def __post_init__(self) -> None:
        self.size = len(self.rows.y)
        self.outputs = self.rows.n_classes if (self.rows.n_classes or 0) > 2 else 1
        self.kind = "Classifier" if self.rows.n_classes else "Regressor"
        sample = self.rows.frame[:: 1 + self.size // 5000]
        X = TableEncoder("trees", self.schema).fit_transform(sample)
        self.width = X.shape[1]
        self.bins = np.array([min(255, len(np.unique(column))) for column in X.T])

    def _pipeline(self, learner: Any, expander: Any) -> TablePipeline:
        style = "numeric" if isinstance(expander, Curves) else "trees"
        if hasattr(learner, "n_jobs"):
            learner.n_jobs = self.n_jobs if self.n_jobs == 1 else None
        encoder = TableEncoder(style, self.schema)
        return TablePipeline([("encode", encoder), ("expand", expander), ("learn", learner)])

    def linear(self, name: str, **curves: int) -> Candidate:
        learner = (
            linear.LogisticRegression(tol=1e-3)
            if self.rows.n_classes
            else linear.LinearRegression(1.0)
        )
        most_rows = int(self.effort * (8000 if curves else 30_000) / self.outputs) + 1000
        return Candidate(
            name, "linear", self._pipeline(learner, Curves(**curves)), most_rows=most_rows
        )

    def forest(self, name: str, **settings: Any) -> Candidate:
        leaf = max(1, round(self.size / 5000))  # This bounds the size of a tree.
        settings = {
            "max_features": 0.4,
            "min_samples_leaf": leaf,
            "random_state": self.seed,
        } | settings
        learner = getattr(trees, f"RandomForest{self.kind}")(40, **settings)
        return Candidate(
            name, "forest", self._pipeline(learner, LevelMeans()),
            most_rows=int(30_000 * self.effort), final=lambda _: {"n_estimators": 120},
        )  # fmt: skip

    def tree(self, depth: int | None, leaf: int) -> Candidate:
        make = getattr(trees, f"DecisionTree{self.kind}")
        learner = make(max_depth=depth, min_samples_leaf=leaf, max_bins=255)
        name = f"tree, depth {depth or 'unlimited'}, leaves of {leaf}"
        return Candidate(name, "tree", self._pipeline(learner, LevelMeans(254)))

    def network(self, *sizes: int) -> Candidate:
        from steepest import neural

        learner = getattr(neural, f"MLP{self.kind}")(sizes, random_state=self.seed)
        name = f"network {'-'.join(map(str, sizes))}"
        return Candidate(name, "neural", self._pipeline(learner, Curves()))

    def boosting(self, name: str, most_levels: int = 0, **settings: Any) -> Candidate:
        """The step is as small as the rounds that can be afforded allow."""
        settings = {"subsample": 0.8, "random_state": self.seed, "early_stopping": False} | settings
        learner = getattr(trees, f"GradientBoosting{self.kind}")(**settings)
        depth = learner.max_depth
        nodes = min(2**depth, self.size / (2 * learner.min_samples_leaf))
        scanned = np.minimum(self.bins, learner.max_bins) * (0.5 + learner.max_features) + 40
        cells = self.size * (0.6 + 0.25 * depth) * (self.width + 8) + nodes * scanned.sum()
        work = (cells + 50_000) * self.outputs * len(self.rows.folds)
        affordable = max(_FEWEST_ROUNDS, self.effort * _BOOSTING_WORK / work)
        rounds = int(min(affordable, _MOST_ROUNDS * self.effort))
        rate = float(f"{np.clip(40 / rounds, 0.04 / self.effort, 0.2):.1g}")
        learner.set_params(n_estimators=rounds, learning_rate=rate)

        def final(tuned: dict[str, Any]) -> dict[str, Any]:
            """More, smaller steps over the same distance, and a little further for more rows."""
            finer = float(np.clip(1.5 * rounds / tuned["n_estimators"], 1, 4))
            finer = min(finer, max(1.0, rate / 0.01))
            count = int(1.15 * finer * tuned["n_estimators"]) + 1
            return {"n_estimators": count, "learning_rate": float(f"{rate / finer:.2g}")}

        pipeline = self._pipeline(learner, LevelMeans(most_levels))
        return Candidate(name, "boosting", pipeline, final=final)

    def on_log_scale(self, candidate: Candidate) -> list[Candidate]:
        """The candidate again for a target that is not negative and has a long right tail."""
        y = self.rows.y
        if self.rows.n_classes or y.min() < 0 or np.mean((y - y.mean()) ** 3) <= y.std() ** 3:
            return []
        offset = 0.0 if y.min() > 0 else float(np.median(y[y > 0])) / 4
        scale = LogScale(offset, float(np.log(1.5 * y.max() + offset)))
        return [dataclasses.replace(candidate, name=f"{candidate.name}, log target", scale=scale)]


def quick_candidate(menu: Menu, family: str | None, params: dict[str, Any] | None) -> Candidate:
    """The first model, which is there however soon the search is stopped."""
    family = family or (_family_taking(menu, params) if params else "linear")
    candidate = _plain(menu, family)
    return _with_settings(candidate, params) if params else candidate


def _plain(menu: Menu, family: str) -> Candidate:
    if family == "boosting":
        return menu.boosting("boosting, depth 6", max_features=0.4)
    if family == "forest":
        return menu.forest("random forest")
    if family == "tree":
        return menu.tree(4, 10)
    return menu.network(128, 64) if family == "neural" else menu.linear("linear")


def _family_taking(menu: Menu, params: dict[str, Any]) -> str:
    """The first family that has all these parameters; else boosting, to name the one it lacks."""
    for family in ("boosting", "linear", "forest"):
        if params.keys() <= _plain(menu, family).pipeline.parameter_paths().keys():
            return family
    return "boosting"


def _with_settings(candidate: Candidate, params: dict[str, Any]) -> Candidate:
    """The user's parameters are used as given; rounds or λ are still tuned if not among them."""
    paths = candidate.pipeline.parameter_paths()
    for name, value in params.items():
        if name not in paths:
            raise SteepestError(
                f"--model {candidate.family} has no setting {name!r}. {did_you_mean(name, paths)}"
            )
        candidate.pipeline.set_params(**{paths[name]: value})
    tunes = not params.keys() & {"n_estimators", "alpha", "C"}
    is_as_given = bool(params.keys() & {"n_estimators", "learning_rate"})
    return dataclasses.replace(
        candidate,
        name=f"{candidate.family}, as set",
        tunes=tunes,
        final=dict if is_as_given else candidate.final,
    )


def first_candidates(
    menu: Menu, family: str | None, params: dict[str, Any] | None
) -> list[Candidate]:
    """The longest trials come first, so that the threads finish together."""
    if params:
        return []
    found: list[Candidate] = []
    if family in (None, "boosting"):
        found.append(
            menu.boosting(
                "boosting, random cuts", splitter="random", min_samples_leaf=3, max_features=0.7
            )
        )
        found += [_plain(menu, "boosting")] * (family is None)
        found += menu.on_log_scale(_plain(menu, "boosting"))
    if family in (None, "forest"):
        found.append(
            menu.forest("extra trees", splitter="random", bootstrap=False, max_features=0.6)
        )
    if family in (None, "linear"):
        found += [menu.linear("linear, degree 2", degree=2), menu.linear("linear, hinges", knots=4)]
    if family == "tree":
        found += [menu.tree(depth, leaf) for depth in (2, 3, 6, 9, None) for leaf in (3, 20)]
    if family == "neural":
        found += [menu.network(32), menu.network(256, 256, 128)]
    return found


def further_candidates(
    menu: Menu, ranked: list[Candidate], level: int, has_budget: bool, is_set: bool
) -> list[Candidate]:
    return []
