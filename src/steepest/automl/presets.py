"""A recipe as a candidate for one table. Its size comes from counting work, never from the clock.

Every candidate is allowed the same work, for its folds and its final fits together. It spends that
on rounds, on epochs or on rows. Work is in seconds of one typical core.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from steepest import linear
from steepest.automl.budget import FINAL_FITS
from steepest.automl.candidates import Candidate, Params
from steepest.automl.learners import make_learner, mlp_settings
from steepest.automl.recipes import NATIVE_CATEGORIES, UNPENALISED, Facts, Recipe
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import is_right_skewed
from steepest.models.basis_expansion import MAX_TERMS, BasisExpansion
from steepest.models.generators import FeatureGenerator
from steepest.models.network_inputs import NetworkInputs
from steepest.models.pipeline import Expander, TablePipeline
from steepest.models.target_encoding import N_FOLDS, TargetEncoder
from steepest.tables import TableEncoder

_WORK, _ROWS_FOR_MORE_WORK = 1.5, 8000
# Seconds for a histogram's cell, for a network's weight on one row, and for a linear model's
# coefficient on one row along a path of penalties.
_CELL, _WEIGHT, _COEFFICIENT = 0.8e-9, 0.11e-9, 60e-9
_MIN_ROUNDS, _MAX_ROUNDS, _MIN_EPOCHS, _MAX_EPOCHS = 100, 1500, 8, 100
_OVERDRAFT = 4.0  # A candidate is left out if its least size costs so many times its allowance.


class Features(NamedTuple):
    """What a pipeline gets beside its encoder's features: see ``TablePipeline``."""

    generators: tuple[FeatureGenerator, ...] = ()
    corrects: bool = False
    max_words: int = 256


COLUMNS = Features()


@dataclass(kw_only=True)
class Presets:
    """Makes the search's candidates for the rows and folds of ``cv``."""

    cv: CrossValidator
    family: str | None = None
    effort: float = 1.0  # Scales the work of each candidate.
    in_blocks: bool = False  # Whether the final fit must take its rows a block at a time.
    spare_bytes: float = np.inf  # The memory that expanded features may take.
    monotonic: dict[str, int] = field(default_factory=dict)  # By column, for every candidate.

    def __post_init__(self) -> None:
        cv, data = self.cv, self.cv.data
        encoder = TableEncoder("trees", data.schema, max_words=32)
        X = encoder.fit_transform(data.frame[:: 1 + len(data) // 5000])
        bins = np.array([min(255, len(np.unique(column))) for column in X.T])
        levels = bins[encoder.categorical_ & (bins > 2)]
        is_amount = not (data.classes or cv.metric.power) and data.y.min() >= 0
        self.facts = Facts(
            n_rows=len(data),
            n_outputs=data.n_classes if data.n_classes and data.n_classes > 2 else 1,
            width=int(np.where(encoder.categorical_, np.minimum(bins, 64), 1).sum()),
            family=self.family,
            has_categories=len(levels) > 0,
            is_series=cv.is_time_series,
            is_skewed_amount=bool(is_amount and is_right_skewed(data.y)),
            is_constrained=bool(self.monotonic),
        )
        # A target-encoded level takes one value for each fold of the encoder.
        encoded = np.minimum(255, N_FOLDS * levels).repeat(min(self.facts.n_outputs, 8))
        self._bins = np.append(bins, encoded)
        self._n_fits = sum(len(training) for training, _ in cv.folds) / len(data) + FINAL_FITS
        # An indicator of one value, such as 999, would let a constrained column go the wrong way.
        columns = (
            replace(one, pile_ups=()) if one.name in self.monotonic else one for one in data.schema
        )
        self._schema = replace(data.schema, columns=tuple(columns))

    @property
    def work(self) -> float:
        """What one candidate is allowed. More rows repay more."""
        return self.effort * _WORK * max(1, self.facts.n_rows / _ROWS_FOR_MORE_WORK) ** 0.5

    def candidate(self, recipe: Recipe, features: Features = COLUMNS, seed: int = 0) -> Candidate:
        settings, family = dict(recipe.settings), recipe.family
        kind = "mlp" if family == "neural" and mlp_settings(settings) else family
        expander = self._expander(kind, settings)
        if family == "linear":
            settings = self._linear_settings(settings)
        elif family == "boosting":
            settings["early_stopping"] = False
        elif family == "tree":
            settings["max_bins"] = 255
        if family != "linear":
            settings["random_state"] = self.cv.seed + seed
        learner = make_learner(kind, self.cv, **settings)
        if hasattr(learner, "n_jobs"):
            learner.n_jobs = 1 if self.cv.n_jobs == 1 else None
        candidate = self.plain(recipe.name, family, expander, learner, features)
        size = {
            "linear": self._size_linear,
            "boosting": self._size_boosting,
            "forest": self._size_forest,
            "neural": self._size_networks,
        }.get(kind)
        # The work of one fit, for each row.
        allowed = recipe.share * self.work / self._n_fits / self.facts.n_rows
        if size and (needed := size(candidate, allowed)):
            candidate.is_affordable = needed < _OVERDRAFT * allowed
        candidate.is_affordable &= self._has_room_for(expander)
        if recipe.name == UNPENALISED:
            candidate.tunes, candidate.max_rows = False, None
        return candidate

    def plain(
        self, name: str, family: str, expander: Expander, learner: Any, features: Features
    ) -> Candidate:
        style = "numeric" if isinstance(expander, BasisExpansion) else "trees"
        encoder = TableEncoder(style, self._schema, max_words=features.max_words)
        # A correction may be negative, which no deviance takes.
        has_deviance = isinstance(learner, linear.TweedieRegressor) or (
            getattr(learner, "loss", None) in ("poisson", "gamma", "tweedie")
        )
        corrects = features.corrects and not (has_deviance or isinstance(expander, NetworkInputs))
        pipeline = TablePipeline(
            encoder, expander, learner, self.monotonic or None, features.generators, corrects
        )
        key = pipeline.first_stage_key()
        return Candidate(name=name, family=family, estimator=pipeline, cache_key=key)

    def _expander(self, family: str, settings: dict[str, Any]) -> Expander:
        """It takes its own parameters out of ``settings``."""
        expander: Expander = TargetEncoder(NATIVE_CATEGORIES if family == "tree" else 0)
        if family in ("linear", "mlp", "neural"):
            expander = NetworkInputs() if family == "neural" else BasisExpansion()
        own = settings.keys() & expander.get_params().keys()
        expander.set_params(**{name: settings.pop(name) for name in own})
        if self.in_blocks and family == "boosting":
            # In blocks there is no cross-fitting, so target means would leak to the sample's rows.
            expander.set_params(most_levels=2**31)
        return expander

    def _has_room_for(self, expander: Expander) -> bool:
        """For its matrix twice over, as two folds or two members are fitted side by side."""
        needed = 2 * expander.row_bytes(self.facts.width) * self.facts.n_rows
        return needed <= max(self.spare_bytes, 0)

    def _linear_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        if self.cv.data.classes:
            return (
                {"penalty": None, "tol": 1e-5} if "alpha" in settings else {"tol": 1e-3} | settings
            )
        # Of the regressors, only the elastic nets can fix a sign.
        return {"l1_ratio": 0.0} | settings if self.monotonic else settings

    # Each of these sets the candidate's size. It returns the least work for a row, if it has one.

    def _size_linear(self, candidate: Candidate, allowed: float) -> float | None:
        """λ is chosen on as many rows as the work allows."""
        facts, (expander, learner) = self.facts, _stages(candidate)
        is_squared = isinstance(learner, linear.LinearRegression)
        coefficients = (facts.width + MAX_TERMS * (not expander.is_identity)) * facts.n_outputs
        needed = coefficients * _COEFFICIENT / (4 if is_squared else 1)
        candidate.max_rows = max(1000, 20 * facts.n_outputs, int(facts.n_rows * allowed / needed))
        is_against_a_sum = is_squared or isinstance(learner, linear.LogisticRegression)
        growth = max(1.0, facts.n_rows / candidate.max_rows) if is_against_a_sum else 1.0

        def for_final_fit(tuned: Params, _: float) -> Params:
            """λ weighs as much against all rows as it did against the sample that chose it."""
            return {key: one * growth ** (-1 if key == "C" else 1) for key, one in tuned.items()}

        candidate.for_final_fit = for_final_fit
        return None if expander.is_identity else needed / 2

    def _size_forest(self, candidate: Candidate, allowed: float) -> float | None:
        learner, n_rows = candidate.estimator.learner, self.facts.n_rows
        learner.n_estimators = 32
        learner.min_samples_leaf *= max(1, round(n_rows / 5000))  # This bounds a tree's size.
        candidate.for_final_fit = lambda _, room: {"n_estimators": int(32 * min(room, 3.125))}
        depth = np.log2(n_rows / learner.min_samples_leaf)
        return 100 * depth * (len(self._bins) + 4 * self.facts.n_outputs) * _CELL

    def _size_networks(self, candidate: Candidate, allowed: float) -> float | None:
        facts, (expander, learner) = self.facts, _stages(candidate)
        sizes = [expander.expected_width(facts.width), *learner.hidden_layer_sizes]
        epoch = np.dot(sizes, [*sizes[1:], facts.n_outputs + 16]) * _WEIGHT * learner.n_networks
        # A network gives all the classes at once, so it is worth more where trees afford least.
        allowed *= facts.n_outputs**0.5
        most = _MAX_EPOCHS * max(1, self.effort) ** 0.5
        learner.n_epochs = epochs = int(np.clip(allowed / epoch, _MIN_EPOCHS, most))
        count = learner.n_networks

        def for_final_fit(tuned: Params, room: float) -> Params:
            """What an early stop saves goes to more networks."""
            more = np.clip(2 * epochs / tuned["n_epochs"], 1, max(1, min(room, 4)))
            return {"n_networks": int(more * count)}

        candidate.for_final_fit = for_final_fit
        return _MIN_EPOCHS * epoch / facts.n_outputs**0.5

    def _size_boosting(self, candidate: Candidate, allowed: float) -> float | None:
        """The learning rate is the smallest that the affordable rounds allow."""
        learner, facts = candidate.estimator.learner, self.facts
        leaves = learner.max_leaf_nodes or 2**learner.max_depth
        depth = np.log2(leaves) * (1.3 if learner.max_leaf_nodes else 1)
        nodes = min(leaves, facts.n_rows / (2 * learner.min_samples_leaf))
        filled = (0.6 + 0.25 * depth) * (len(self._bins) + 8)
        scanned = nodes * (self._bins * (0.5 + learner.max_features) + 40).sum() + 50_000
        one_round = (filled + scanned / facts.n_rows) * facts.n_outputs * _CELL
        least = _MIN_ROUNDS / facts.n_outputs**0.5
        # On few rows, the noise of the validation hides what smaller steps would gain.
        useful = np.clip(facts.n_rows / 2, 3 * _MIN_ROUNDS, _MAX_ROUNDS) * max(1, self.effort)
        rounds = max(20, int(np.clip(allowed / one_round, least, useful)))
        rate = float(f"{np.clip(40 / rounds, 0.06 / max(self.effort, 1), 0.2):.1g}")
        learner.set_params(n_estimators=rounds, learning_rate=rate)

        def for_final_fit(tuned: Params, room: float) -> Params:
            """More, smaller steps over the same distance, and 15% further for the extra rows."""
            finer = max(1, min(rounds / tuned["n_estimators"], 3, rate / 0.01, room))
            count = int(1.15 * finer * tuned["n_estimators"]) + 1
            return {"n_estimators": count, "learning_rate": float(f"{rate / finer:.2g}")}

        candidate.for_final_fit = for_final_fit
        return max(20, least) * one_round


def _stages(candidate: Candidate) -> tuple[Any, Any]:
    return candidate.estimator.expander, candidate.estimator.learner
