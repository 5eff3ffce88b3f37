"""Which candidates to try, in stages: each stage rests on the errors of those before it."""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from steepest.automl.candidates import Candidate
from steepest.automl.presets import NATIVE_CATEGORIES, Presets
from steepest.core.errors import SteepestError
from steepest.core.estimator import suggest_argument

# Candidates with their validation errors, best first.
Ranking = Callable[[], list[tuple[Candidate, float]]]
_LARGE_TABLE, _SMALL_TABLE = 100_000, 3000
_ROWS_FOR_NO_PENALTY, _ROWS_FOR_NO_LASSO = 5, 20  # For each feature.
_MIN_LASSO_COLUMNS, _MAX_LASSO_CLASSES = 10, 10


def stages(
    presets: Presets,
    family: str | None,
    params: dict[str, Any],
    ranking: Ranking,
    budget: float | None,
) -> Iterator[list[Candidate]]:
    """The first stage is one quick model, so that there is one however soon the search stops.

    Within a stage the longest trials come first, so that the threads finish together.
    """
    family = family or (_family_with(presets, params) if params else None)
    needs_all_rows = family not in (None, "linear", "boosting") or "most_levels" in params
    if presets.in_blocks and needs_all_rows:
        cause = "most_levels" if "most_levels" in params else f'`model="{family}"`'
        raise SteepestError(
            f"{cause} needs the whole table in memory, and this one is too large. Leave it out, or "
            "give more `memory`."
        )
    _check_family(presets, family, params)
    if family and params:
        yield [_with_settings(_default(presets, family, params), params)]
        return
    if family == "linear":
        yield [_default(presets, family)]
        yield list(_readable_rivals(presets))
        return
    family = "boosting" if presets.cv.metric.quantile else family
    first = _default(presets, family or "linear")
    yield [first]
    yield [candidate for candidate in _main_stage(presets, family) if candidate.name != first.name]
    yield _follow_ups(presets, family, ranking())
    if budget is not None and family in (None, "boosting", "forest"):
        random = np.random.default_rng(presets.seed)
        for stage in itertools.count(1):
            presets.effort = min(1.4**stage, max(1.0, budget / 10))
            make = _random_forest if family == "forest" else _random_boosting
            yield [make(presets, random, f"#{4 * stage + number - 3}") for number in range(4)]


def _check_family(presets: Presets, family: str | None, params: dict[str, Any]) -> None:
    if presets.cv.metric.quantile and family not in (None, "boosting"):
        raise SteepestError(f'Only boosting predicts a quantile. Leave out `model="{family}"`.')
    bending = [name for name in ("degree", "knots", "landmarks") if name in params]
    if presets.monotonic and (family == "neural" or bending):
        cause = f"the setting {bending[0]}" if bending else '`model="neural"`'
        raise SteepestError(f"`increasing` and `decreasing` cannot be kept with {cause}.")


def _readable_rivals(presets: Presets) -> Iterator[Candidate]:
    """Beside the penalised linear model: those whose coefficients are as easy to read."""
    has_room = presets.n_rows >= _ROWS_FOR_NO_PENALTY * presets.width and presets.n_outputs == 1
    if has_room and not (presets.monotonic or presets.cv.is_time_series):
        yield presets.unpenalised()
    yield from _lasso(presets)


def _lasso(presets: Presets) -> Iterator[Candidate]:
    """Where columns are many for the rows, few of them may matter."""
    is_wide = presets.width >= max(_MIN_LASSO_COLUMNS, presets.n_rows / _ROWS_FOR_NO_LASSO)
    if is_wide and presets.n_outputs <= _MAX_LASSO_CLASSES:
        yield presets.linear("linear, lasso", l1_ratio=1.0)


def _default(presets: Presets, family: str, params: Collection[str] = ()) -> Candidate:
    """``params`` are those that the user will set, which may need another linear learner."""
    if family == "boosting":
        return presets.boosting(
            "boosting, depth 4", max_depth=4, max_features=0.3, min_samples_leaf=2
        )
    if family == "forest":
        return presets.forest("random forest")
    if family == "tree":
        return presets.tree(4, 10)
    if family == "neural":
        return presets.network(128, 64)
    chosen: dict[str, Any] = {"l1_ratio": 1.0, "power": 1.0} if not presets.data.classes else {}
    return presets.linear("linear", **{name: chosen[name] for name in chosen if name in params})


def _main_stage(presets: Presets, family: str | None) -> Iterator[Candidate]:
    if family in (None, "boosting"):
        leaves = 32 if presets.n_rows < _LARGE_TABLE else 96
        yield presets.boosting(
            "boosting, random cuts",
            splitter="random",
            max_leaf_nodes=leaves * 3 // 4,
            min_samples_leaf=3,
            max_features=0.7,
        )
        if not (presets.lean and presets.n_rows < _SMALL_TABLE):
            yield presets.boosting(
                f"boosting, {leaves} leaves",
                max_leaf_nodes=leaves,
                min_samples_leaf=5,
                max_features=0.35,
                l2_regularization=3.0,
            )
        if presets.n_rows < _LARGE_TABLE:
            yield _default(presets, "boosting")
        if presets.has_categories:
            yield presets.boosting(
                "boosting, native categories",
                NATIVE_CATEGORIES,
                max_leaf_nodes=leaves,
                min_samples_leaf=20,
                max_features=0.3,
            )
    if family is None:
        yield from _lasso(presets)
    if family in (None, "forest") and not presets.in_blocks:
        yield presets.forest("random forest")
    if family == "tree":
        yield from (presets.tree(depth, leaf) for depth in (2, 3, 6, 9, None) for leaf in (3, 20))
    if family == "neural":
        yield from (presets.network(256, 256, 128), presets.network(32))


def _follow_ups(
    presets: Presets, family: str | None, ranking: list[tuple[Candidate, float]]
) -> list[Candidate]:
    """More of each family that is near enough to the lead to earn a place in a blend."""
    leaders = {candidate.family: (candidate, error) for candidate, error in reversed(ranking)}

    def is_near(name: str, margin: float) -> bool:
        margin = 0 if presets.lean and margin < 0.3 else margin  # Then it must be the lead.
        return name in leaders and leaders[name][1] <= (1 + margin) * ranking[0][1]

    candidates: list[Candidate] = []
    if "boosting" in leaders:
        best = leaders["boosting"][0]
        candidates += presets.with_log_target(best)
        if presets.n_rows < _SMALL_TABLE and not presets.lean:
            # On few rows, a blend with a subsampled copy may have less variance.
            bagged = clone(best.estimator).set_params(learner__subsample=0.7)
            candidates.append(best.variant(f"{best.name}, bagged", estimator=bagged))
        if presets.cv.metric.name == "mae":  # On noise that is near normal, the mean is surer.
            squared = clone(best.estimator).set_params(learner__loss="squared_error")
            candidates.append(best.variant(f"{best.name}, squared error", estimator=squared))
    if is_near("linear", 0.3) and presets.is_skewed_amount and not presets.cv.metric.power:
        candidates.append(presets.linear("linear, Poisson", power=1.0))
    if not (family or presets.monotonic):  # Products and curves of a column go both ways.
        candidates += _curves(presets, is_near)
    if family == "forest" or (is_near("forest", 0.1) and presets.n_rows < 4 * _SMALL_TABLE):
        candidates.append(
            presets.forest("extra trees", splitter="random", bootstrap=False, max_features=0.6)
        )
    if family == "forest":
        leaf = 5 * max(1, round(presets.n_rows / 5000))
        candidates.append(presets.forest("random forest, large leaves", min_samples_leaf=leaf))
    return candidates


def _curves(presets: Presets, is_near: Callable[[str, float], bool]) -> Iterator[Candidate]:
    if is_near("linear", 0.3) and presets.n_rows < _LARGE_TABLE:
        kernel = presets.linear("linear, Gaussian basis", {"landmarks": 250})
        yield from (kernel, *presets.with_log_target(kernel))
    if is_near("linear", 0.08) and presets.n_rows < 3 * _LARGE_TABLE:
        yield presets.linear("linear, degree 2", {"degree": 2})
        yield presets.linear("linear, hinges", {"knots": 4})
    elif not (
        presets.lean
        or presets.cv.is_time_series
        or presets.n_outputs > 1
        or presets.n_rows >= _LARGE_TABLE
    ):
        # A product of two columns leaves a line far behind, and trees learn it slowly. In a series,
        # products also magnify any drift.
        yield presets.linear("linear, degree 2", {"degree": 2})


def _random_boosting(presets: Presets, random: np.random.Generator, number: str) -> Candidate:
    presets.seed += 1
    return presets.boosting(
        f"boosting {number}",
        int(random.choice([0, 0, 12, NATIVE_CATEGORIES])),
        max_leaf_nodes=int(2 ** random.uniform(2, np.clip(np.log2(presets.n_rows / 100), 4, 8))),
        min_samples_leaf=int(2 ** random.uniform(0, 6)),
        max_features=round(random.uniform(0.15, 0.9), 2),
        subsample=float(random.choice([0.6, 0.8, 1.0])),
        l2_regularization=float(random.choice([0.1, 1, 3, 10, 30])),
        splitter=str(random.choice(["best", "random"])),
    )


def _random_forest(presets: Presets, random: np.random.Generator, number: str) -> Candidate:
    presets.seed += 1
    return presets.forest(
        f"forest {number}",
        min_samples_leaf=int(2 ** random.uniform(0, 4) * max(1, presets.n_rows / 10_000)),
        max_features=round(random.uniform(0.1, 0.9), 2),
        splitter=str(random.choice(["best", "random"])),
    )


def _family_with(presets: Presets, params: dict[str, Any]) -> str:
    """The first family that has all these parameters; else boosting, to name the one it lacks."""
    is_of_a_loss = "loss" in params or not params.keys() & {"alpha", "power"}
    for family in ("boosting", "linear", "forest") if is_of_a_loss else ("linear",):
        if params.keys() <= _default(presets, family, params).estimator.setting_paths().keys():
            return family
    return "boosting"


def _with_settings(candidate: Candidate, params: dict[str, Any]) -> Candidate:
    """The user's parameters over the estimator's defaults. Rounds or λ are tuned unless given."""
    pipeline, learner = candidate.estimator, candidate.estimator.learner
    kept = ("n_estimators", "learning_rate", "tol", "loss", "quantile", "power", "l1_ratio")
    defaults = type(learner)().get_params()
    reset = [name for name in pipeline.settings() if name in defaults and name not in kept]
    learner.set_params(**{name: defaults[name] for name in reset})
    paths = pipeline.setting_paths()
    for name, value in params.items():
        if name not in paths:
            raise SteepestError(
                f'`model="{candidate.family}"` has no setting {name!r}. '
                + suggest_argument(name, paths)
            )
        pipeline.set_params(**{paths[name]: value})
    tuned = {"alpha", "C"} if candidate.family == "linear" else {"n_estimators"}
    is_as_given = bool(params.keys() & {"n_estimators", "learning_rate"})
    return candidate.variant(
        f"{candidate.family}, as set",
        tunes=not params.keys() & tuned and params.get("penalty", "") is not None,
        for_final_fit=dict if is_as_given else candidate.for_final_fit,
    )
