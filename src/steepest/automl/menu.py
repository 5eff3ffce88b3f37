"""Make candidates of each family, sized to the table by counting work, never by the clock."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest import linear, trees
from steepest.automl.trials import Candidate, Rows
from steepest.models.blend import LogScale, has_long_right_tail
from steepest.models.expansions import Curves, LevelMeans
from steepest.models.pipeline import TablePipeline
from steepest.tables import Schema, TableEncoder

# The histogram cells that one boosting candidate may fill on a small table: about a second's.
_BOOSTING_WORK = 1.8e9
_FEWEST_ROUNDS, _MOST_ROUNDS = 300, 2000
NATIVE = 254  # As ``most_levels``: leave categories to the trees wherever they have bins enough.


@dataclass
class Menu:
    rows: Rows
    schema: Schema
    seed: int
    n_jobs: int | None = None
    effort: float = 1.0  # Scales the work of each candidate.
    in_blocks: bool = False  # Whether the final fit must take its rows a block at a time.
    lean: bool = False  # Whether to leave out the candidates that seldom add much.

    def __post_init__(self) -> None:
        self.size, classes = len(self.rows.y), self.rows.n_classes or 0
        self.outputs = classes if classes > 2 else 1
        self.kind = "Classifier" if classes else "Regressor"
        encoder = TableEncoder("trees", self.schema)
        X = encoder.fit_transform(self.rows.frame[:: 1 + self.size // 5000])
        self.bins = np.array([min(255, len(np.unique(column))) for column in X.T])
        levels = self.bins[encoder.categorical_ & (self.bins > 2)]
        self.has_categories = len(levels) > 0
        # A level has a mean for each fold of ``LevelMeans``.
        self.bins = np.append(self.bins, np.minimum(255, 10 * levels).repeat(min(self.outputs, 8)))

    def _pipeline(self, learner: Any, expander: Any) -> TablePipeline:
        if hasattr(learner, "n_jobs"):
            learner.n_jobs = self.n_jobs if self.n_jobs == 1 else None
        encoder = TableEncoder("numeric" if isinstance(expander, Curves) else "trees", self.schema)
        return TablePipeline([("encode", encoder), ("expand", expander), ("learn", learner)])

    def linear(self, name: str, **curves: int) -> Candidate:
        classifier = self.rows.n_classes is not None
        learner = (
            linear.LogisticRegression(tol=1e-3) if classifier else linear.LinearRegression(1.0)
        )
        most_rows = int(self.effort * (6000 if curves else 20_000) / self.outputs) + 1000
        pipeline = self._pipeline(learner, Curves(**curves))
        growth = max(1.0, self.size / most_rows)

        def final(tuned: dict[str, Any]) -> dict[str, Any]:
            """λ weighs as much against all rows as it did against the sample that chose it."""
            return {
                key: value * growth ** (-1 if key == "C" else 1) for key, value in tuned.items()
            }

        return Candidate(name, "linear", pipeline, most_rows=most_rows, final=final)

    def forest(self, name: str, **settings: Any) -> Candidate:
        leaf = max(1, round(self.size / 5000))  # This bounds the size of a tree.
        settings = {"max_features": 0.4, "min_samples_leaf": leaf} | settings
        learner = getattr(trees, f"RandomForest{self.kind}")(32, random_state=self.seed, **settings)
        pipeline, most_rows = self._pipeline(learner, LevelMeans()), int(50_000 * self.effort)
        return Candidate(
            name, "forest", pipeline, most_rows=most_rows, final=lambda _: {"n_estimators": 100}
        )

    def tree(self, depth: int | None, leaf: int) -> Candidate:
        make = getattr(trees, f"DecisionTree{self.kind}")
        learner = make(max_depth=depth, min_samples_leaf=leaf, max_bins=255)
        name = f"tree, depth {depth or 'unlimited'}, leaves of {leaf}"
        return Candidate(name, "tree", self._pipeline(learner, LevelMeans(NATIVE)))

    def network(self, *sizes: int) -> Candidate:
        from steepest import neural

        learner = getattr(neural, f"MLP{self.kind}")(sizes, random_state=self.seed)
        name = f"network {'-'.join(map(str, sizes))}"
        return Candidate(name, "neural", self._pipeline(learner, Curves()))

    def boosting(self, name: str, most_levels: int = 0, **settings: Any) -> Candidate:
        """The step is as small as the rounds that can be afforded allow."""
        if "max_leaf_nodes" in settings:
            settings["max_depth"] = None
        learner = getattr(trees, f"GradientBoosting{self.kind}")(
            random_state=self.seed, early_stopping=False, **settings
        )
        rounds = self._affordable_rounds(learner)
        rate = float(f"{np.clip(40 / rounds, 0.05 / max(self.effort, 1), 0.2):.1g}")
        learner.set_params(n_estimators=rounds, learning_rate=rate)

        def final(tuned: dict[str, Any]) -> dict[str, Any]:
            """More, smaller steps over the same distance, and a little further for more rows."""
            finer = np.clip(1.2 * rounds / tuned["n_estimators"], 1, min(3, max(1, rate / 0.01)))
            count = int(1.15 * finer * tuned["n_estimators"]) + 1
            return {"n_estimators": count, "learning_rate": float(f"{rate / finer:.2g}")}

        # Means from a sample would tell its rows their own targets in a final fit on all rows.
        pipeline = self._pipeline(learner, LevelMeans(2**31 if self.in_blocks else most_levels))
        return Candidate(name, "boosting", pipeline, final=final)

    def _affordable_rounds(self, learner: Any) -> int:
        leaves = learner.max_leaf_nodes or 2**learner.max_depth
        depth = np.log2(leaves) * (1.3 if learner.max_leaf_nodes else 1)
        nodes = min(leaves, self.size / (2 * learner.min_samples_leaf))
        filled = self.size * (0.6 + 0.25 * depth) * (len(self.bins) + 8)
        scanned = nodes * (self.bins * (0.5 + learner.max_features) + 40).sum()
        # Each fold is fitted once, and the chosen candidates about twice more.
        work = (filled + scanned + 50_000) * self.outputs * (len(self.rows.folds) + 2) / 1.4
        allowance = _BOOSTING_WORK * np.clip(self.size / 6000, 1, 2.5)  # More rows repay more.
        affordable = max(_FEWEST_ROUNDS / self.outputs**0.5, allowance / work)
        # On few rows, the noise of the validation hides what smaller steps would gain.
        most = np.clip(self.size / 2, _FEWEST_ROUNDS, _MOST_ROUNDS)
        return max(20, int(self.effort * min(affordable, most)))

    def on_log_scale(self, candidate: Candidate) -> list[Candidate]:
        """The candidate again, for a target that is not negative and has a long right tail."""
        y = self.rows.y
        if self.rows.n_classes or not has_long_right_tail(y):
            return []
        offset = 0.0 if y.min() > 0 else float(np.median(y[y > 0])) / 4
        scale = LogScale(offset, float(np.log(1.5 * y.max() + offset)))
        return [dataclasses.replace(candidate, name=f"{candidate.name}, log target", scale=scale)]
