"""Each family's settings, sized to the table by counting work and never by the clock."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from steepest import linear, neural, trees
from steepest.automl.candidates import Candidate, Params
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import is_right_skewed
from steepest.model_selection.metrics import Metric
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.blend import LogTarget
from steepest.models.pipeline import TablePipeline
from steepest.models.target_encoding import N_FOLDS, TargetEncoder
from steepest.tables import TableEncoder

FAMILIES = ("linear", "tree", "forest", "boosting", "neural")
UNPENALISED = "linear, no penalty"
NATIVE_CATEGORIES = 254  # As ``most_levels``: trees get every category that fits their bins.
_STEMS = {"tree": "DecisionTree", "forest": "RandomForest", "boosting": "GradientBoosting"}
# The histogram cells that one boosting candidate may fill on a small table: about a second's.
_BOOSTING_WORK = 1.8e9
_MIN_ROUNDS, _MAX_ROUNDS = 300, 2000


def make_learner(family: str, cv: CrossValidator, **params: Any) -> Any:
    """The family's classifier or regressor, on the loss of ``cv.metric`` if it has that one."""
    data, metric = cv.data, cv.metric
    if family == "linear" and data.classes:
        return linear.LogisticRegression(**params)
    if family == "linear":
        if power := params.pop("power", metric.power):
            # As strong as λ = 1 is for least squares: the loss is a mean, in the target's units.
            alpha = np.average(data.y, weights=data.weights) ** (2 - power) / len(data)
            return linear.TweedieRegressor(power=power, alpha=float(alpha)).set_params(**params)
        kind = linear.ElasticNet if "l1_ratio" in params else linear.LinearRegression
        return kind(1.0).set_params(**params)
    if family == "boosting":
        params = boosting_loss(metric) | params
    package, stem = (neural, "MLP") if family == "neural" else (trees, _STEMS[family])
    return getattr(package, stem + ("Classifier" if data.classes else "Regressor"))(**params)


def boosting_loss(metric: Metric) -> dict[str, Any]:
    """The parameters with which boosting minimises ``metric``, where the default does not."""
    if metric.quantile:
        return {"loss": "quantile", "quantile": metric.quantile}
    if metric.name.startswith("tweedie"):
        return {"loss": "tweedie", "power": metric.power}
    names = {"mae": "absolute_error", "poisson": "poisson", "gamma": "gamma"}
    return {"loss": names[metric.name]} if metric.name in names else {}


def reference_learner(family: str, cv: CrossValidator, n_rows: float) -> Any:
    """Settings that do well untuned on about ``n_rows``, for the diagnosis to compare with."""
    boosting = {
        "n_estimators": 300,
        "learning_rate": 0.1,
        "max_depth": None,
        "max_leaf_nodes": int(np.clip(np.sqrt(n_rows) / 4, 4, 64)),
        "min_samples_leaf": int(np.clip(n_rows / 100, 2, 20)),
        "early_stopping": True,
        "random_state": cv.seed,
    }
    forest = {
        "n_estimators": 60,
        "min_samples_leaf": 3,
        "max_features": 0.4,
        "random_state": cv.seed,
    }
    params: dict[str, Any] = {"boosting": boosting, "forest": forest, "linear": {}}
    return make_learner(family, cv, **params[family])


@dataclass(kw_only=True)
class Presets:
    """Makes the search's candidates for the rows and folds of ``cv``."""

    cv: CrossValidator
    seed: int
    effort: float = 1.0  # Scales the work of each candidate.
    in_blocks: bool = False  # Whether the final fit must take its rows a block at a time.
    lean: bool = False  # Whether to leave out the candidates that seldom add much.
    monotonic: dict[str, int] = field(default_factory=dict)  # By column, for every candidate.

    def __post_init__(self) -> None:
        data = self.data = self.cv.data
        self.n_rows, n_classes = len(data), data.n_classes or 0
        self.n_outputs = n_classes if n_classes > 2 else 1
        encoder = TableEncoder("trees", data.schema)
        X = encoder.fit_transform(data.frame[:: 1 + self.n_rows // 5000])
        bins = np.array([min(255, len(np.unique(column))) for column in X.T])
        levels = bins[encoder.categorical_ & (bins > 2)]
        # About how many features a linear model gets, with a category's levels one-hot.
        self.width = int(np.where(encoder.categorical_, np.minimum(bins, 64), 1).sum())
        self.has_categories = len(levels) > 0
        # A target-encoded level takes one value for each fold of the encoder.
        encoded_bins = np.minimum(255, N_FOLDS * levels).repeat(min(self.n_outputs, 8))
        # An indicator of one value, such as 999, would let a constrained column go the wrong way.
        columns = (
            replace(one, pile_ups=()) if one.name in self.monotonic else one for one in data.schema
        )
        self._schema = replace(data.schema, columns=tuple(columns))
        self._bins = np.append(bins, encoded_bins)

    def linear(self, name: str, basis: dict[str, int] | None = None, **params: Any) -> Candidate:
        if self.data.classes:
            params = {"tol": 1e-3} | params
        elif self.monotonic:  # Of the regressors, only the elastic nets can fix a sign.
            params = {"l1_ratio": 0.0} | params
        learner, basis = make_learner("linear", self.cv, **params), basis or {}
        max_rows = int(self.effort * (6000 if basis else 20_000) / self.n_outputs) + 1000
        is_against_a_sum = isinstance(learner, linear.LinearRegression | linear.LogisticRegression)
        growth = max(1.0, self.n_rows / max_rows) if is_against_a_sum else 1.0

        def for_final_fit(tuned: Params) -> Params:
            """λ weighs as much against all rows as it did against the sample that chose it."""
            return {
                key: value * growth ** (-1 if key == "C" else 1) for key, value in tuned.items()
            }

        return self._candidate(
            name,
            "linear",
            BasisExpansion(**basis),
            learner,
            max_rows=max_rows,
            for_final_fit=for_final_fit,
        )

    def unpenalised(self) -> Candidate:
        params = {"penalty": None, "tol": 1e-5} if self.data.classes else {"alpha": 0.0}
        return self.linear("", **params).variant(UNPENALISED, tunes=False, max_rows=None)

    def forest(self, name: str, **params: Any) -> Candidate:
        leaf_rows = max(1, round(self.n_rows / 5000))  # This bounds the size of a tree.
        params = {"max_features": 0.4, "min_samples_leaf": leaf_rows} | params
        return self._candidate(
            name,
            "forest",
            TargetEncoder(),
            make_learner("forest", self.cv, n_estimators=32, random_state=self.seed, **params),
            max_rows=int(50_000 * self.effort),
            for_final_fit=lambda _: {"n_estimators": 100},
        )

    def tree(self, depth: int | None, leaf_rows: int) -> Candidate:
        learner = make_learner(
            "tree", self.cv, max_depth=depth, min_samples_leaf=leaf_rows, max_bins=255
        )
        name = f"tree, depth {depth or 'unlimited'}, leaves of {leaf_rows}"
        return self._candidate(name, "tree", TargetEncoder(NATIVE_CATEGORIES), learner)

    def network(self, *sizes: int) -> Candidate:
        learner = make_learner("neural", self.cv, hidden_layer_sizes=sizes, random_state=self.seed)
        name = f"network {'-'.join(map(str, sizes))}"
        return self._candidate(name, "neural", BasisExpansion(), learner)

    def boosting(self, name: str, most_levels: int = 0, **params: Any) -> Candidate:
        """The learning rate is the smallest that the affordable rounds allow."""
        if "max_leaf_nodes" in params:
            params["max_depth"] = None
        learner = make_learner(
            "boosting", self.cv, random_state=self.seed, early_stopping=False, **params
        )
        rounds = self._affordable_rounds(learner)
        rate = float(f"{np.clip(40 / rounds, 0.05 / max(self.effort, 1), 0.2):.1g}")
        learner.set_params(n_estimators=rounds, learning_rate=rate)

        def for_final_fit(tuned: Params) -> Params:
            """More, smaller steps over the same distance, and 15% further for the extra rows."""
            finer = np.clip(1.2 * rounds / tuned["n_estimators"], 1, min(3, max(1, rate / 0.01)))
            count = int(1.15 * finer * tuned["n_estimators"]) + 1
            return {"n_estimators": count, "learning_rate": float(f"{rate / finer:.2g}")}

        # In blocks there is no cross-fitting, so target means would leak to the sample's rows.
        expander = TargetEncoder(2**31 if self.in_blocks else most_levels)
        return self._candidate(name, "boosting", expander, learner, for_final_fit=for_final_fit)

    @property
    def is_skewed_amount(self) -> bool:
        y = self.data.y
        return not self.data.classes and y.min() >= 0 and is_right_skewed(y)

    def with_log_target(self, candidate: Candidate) -> list[Candidate]:
        """The candidate again, if the target is never negative and has a long right tail."""
        y = self.data.y
        # A deviance has its own logarithm.
        if not self.is_skewed_amount or self.cv.metric.power:
            return []
        offset = 0.0 if y.min() > 0 else float(np.median(y[y > 0])) / 4
        log_target = LogTarget(offset=offset, max_log=float(np.log(1.5 * y.max() + offset)))
        return [candidate.variant(f"{candidate.name}, log target", log_target=log_target)]

    def _candidate(
        self,
        name: str,
        family: str,
        expander: BasisExpansion | TargetEncoder,
        learner: Any,
        **fields: Any,
    ) -> Candidate:
        if hasattr(learner, "n_jobs"):
            learner.n_jobs = 1 if self.cv.n_jobs == 1 else None
        style = "numeric" if isinstance(expander, BasisExpansion) else "trees"
        pipeline = TablePipeline(
            TableEncoder(style, self._schema), expander, learner, self.monotonic or None
        )
        return Candidate(name=name, family=family, estimator=pipeline, cache_key=style, **fields)

    def _affordable_rounds(self, learner: Any) -> int:
        """The budget of histogram cells over those that one round fills and scans."""
        leaves = learner.max_leaf_nodes or 2**learner.max_depth
        depth = np.log2(leaves) * (1.3 if learner.max_leaf_nodes else 1)
        nodes = min(leaves, self.n_rows / (2 * learner.min_samples_leaf))
        filled = self.n_rows * (0.6 + 0.25 * depth) * (len(self._bins) + 8)
        scanned = nodes * (self._bins * (0.5 + learner.max_features) + 40).sum()
        # Each fold is fitted once, and the chosen candidates about twice more.
        work = (filled + scanned + 50_000) * self.n_outputs * (len(self.cv.folds) + 2) / 1.4
        budget = _BOOSTING_WORK * np.clip(self.n_rows / 6000, 1, 2.5)  # More rows repay more.
        affordable = max(_MIN_ROUNDS / self.n_outputs**0.5, budget / work)
        # On few rows, the noise of the validation hides what smaller steps would gain.
        useful = np.clip(self.n_rows / 2, _MIN_ROUNDS, _MAX_ROUNDS)
        return max(20, int(self.effort * min(affordable, useful)))
