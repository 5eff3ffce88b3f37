"""Which candidates to try, in stages: each stage rests on the errors of those before it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from steepest.automl.menu import NATIVE, Menu
from steepest.automl.trials import Candidate
from steepest.core.errors import SteepestError, did_you_mean

# Candidates with their validation errors, best first.
Standings = Callable[[], list[tuple[Candidate, float]]]
_LARGE, _SMALL = 100_000, 3000


def stages(
    menu: Menu,
    family: str | None,
    params: dict[str, Any],
    standings: Standings,
    budget: float | None,
) -> Iterator[list[Candidate]]:
    """The first stage is one quick model, so that there is one however soon the search stops.

    Within a stage the longest trials come first, so that the threads finish together.
    """
    family = family or (_family_taking(menu, params) if params else None)
    if menu.in_blocks and (family not in (None, "linear", "boosting") or "most_levels" in params):
        raise SteepestError(
            f"{'most_levels' if 'most_levels' in params else f'--model {family}'} needs the whole "
            "table in memory, and this one is too large. Leave it out, or give more --memory."
        )
    if family and params:
        yield [_with_settings(_plain(menu, family), params)]
        return
    first = _plain(menu, family or "linear")
    yield [first]
    yield [one for one in _opening(menu, family) if one.name != first.name]
    yield _follow_ups(menu, family, standings())
    if budget is not None and family in (None, "boosting", "forest"):
        random = np.random.default_rng(menu.seed)
        for stage in itertools.count(1):
            menu.effort = min(1.4**stage, max(1.0, budget / 10))
            make = _random_forest if family == "forest" else _random_boosting
            yield [make(menu, random, f"#{4 * stage + number - 3}") for number in range(4)]


def _plain(menu: Menu, family: str) -> Candidate:
    if family == "boosting":
        return menu.boosting("boosting, depth 4", max_depth=4, max_features=0.3, min_samples_leaf=2)
    if family == "forest":
        return menu.forest("random forest")
    if family == "tree":
        return menu.tree(4, 10)
    return menu.network(128, 64) if family == "neural" else menu.linear("linear")


def _opening(menu: Menu, family: str | None) -> Iterator[Candidate]:
    if family in (None, "boosting"):
        leaves = 32 if menu.size < _LARGE else 96
        yield menu.boosting(
            "boosting, random cuts",
            splitter="random", max_leaf_nodes=leaves * 3 // 4, min_samples_leaf=3, max_features=0.7,
        )  # fmt: skip
        if not (menu.lean and menu.size < _SMALL):
            yield menu.boosting(
                f"boosting, {leaves} leaves",
                max_leaf_nodes=leaves, min_samples_leaf=5, max_features=0.35, l2_regularization=3.0,
            )  # fmt: skip
        if menu.size < _LARGE:
            yield _plain(menu, "boosting")
        if menu.has_categories:
            yield menu.boosting(
                "boosting, native categories",
                NATIVE, max_leaf_nodes=leaves, min_samples_leaf=20, max_features=0.3,
            )  # fmt: skip
    if family in (None, "forest") and not menu.in_blocks:
        yield menu.forest("random forest")
    if family == "tree":
        yield from (menu.tree(depth, leaf) for depth in (2, 3, 6, 9, None) for leaf in (3, 20))
    if family == "neural":
        yield from (menu.network(256, 256, 128), menu.network(32))


def _follow_ups(
    menu: Menu, family: str | None, standings: list[tuple[Candidate, float]]
) -> list[Candidate]:
    """More of each family that is near enough to the lead to earn a place in a blend."""
    leaders = {one.family: (one, error) for one, error in reversed(standings)}

    def is_near(name: str, margin: float) -> bool:
        margin = 0 if menu.lean and margin < 0.3 else margin
        return name in leaders and leaders[name][1] <= (1 + margin) * standings[0][1]

    found: list[Candidate] = []
    if "boosting" in leaders:
        best = leaders["boosting"][0]
        found += menu.on_log_scale(best)
        if menu.size < _SMALL and not menu.lean:  # The blend bags the two if that helps.
            again = clone(best.pipeline).set_params(learn__subsample=0.7)
            found.append(dataclasses.replace(best, name=f"{best.name}, bagged", pipeline=again))
    if family == "linear" or (is_near("linear", 0.3) and menu.size < _LARGE):
        kernel = menu.linear("linear, Gaussian basis", landmarks=250)
        found += [kernel, *menu.on_log_scale(kernel)]
    if family == "linear" or (is_near("linear", 0.08) and menu.size < 3 * _LARGE):
        found += [menu.linear("linear, degree 2", degree=2), menu.linear("linear, hinges", knots=4)]
    elif not (family or menu.lean or menu.rows.in_time or menu.outputs > 1 or menu.size >= _LARGE):
        # A product of two columns leaves a line far behind, and trees learn it slowly. In a series,
        # products also magnify any drift.
        found.append(menu.linear("linear, degree 2", degree=2))
    if family == "linear":
        found += [
            menu.linear("linear, degree 3", degree=3),
            *menu.on_log_scale(_plain(menu, family)),
        ]
    if family == "forest" or (is_near("forest", 0.1) and menu.size < 4 * _SMALL):
        found.append(
            menu.forest("extra trees", splitter="random", bootstrap=False, max_features=0.6)
        )
    if family == "forest":
        leaf = 5 * max(1, round(menu.size / 5000))
        found.append(menu.forest("random forest, large leaves", min_samples_leaf=leaf))
    return found


def _random_boosting(menu: Menu, random: np.random.Generator, number: str) -> Candidate:
    menu.seed += 1
    return menu.boosting(
        f"boosting {number}",
        int(random.choice([0, 0, 12, NATIVE])),
        max_leaf_nodes=int(2 ** random.uniform(2, np.clip(np.log2(menu.size / 100), 4, 8))),
        min_samples_leaf=int(2 ** random.uniform(0, 6)),
        max_features=round(random.uniform(0.15, 0.9), 2),
        subsample=float(random.choice([0.6, 0.8, 1.0])),
        l2_regularization=float(random.choice([0.1, 1, 3, 10, 30])),
        splitter=str(random.choice(["best", "random"])),
    )


def _random_forest(menu: Menu, random: np.random.Generator, number: str) -> Candidate:
    menu.seed += 1
    return menu.forest(
        f"forest {number}",
        min_samples_leaf=int(2 ** random.uniform(0, 4) * max(1, menu.size / 10_000)),
        max_features=round(random.uniform(0.1, 0.9), 2),
        splitter=str(random.choice(["best", "random"])),
    )


def _family_taking(menu: Menu, params: dict[str, Any]) -> str:
    """The first family that has all these parameters; else boosting, to name the one it lacks."""
    for family in ("boosting", "linear", "forest"):
        if params.keys() <= _plain(menu, family).pipeline.parameter_paths().keys():
            return family
    return "boosting"


def _with_settings(candidate: Candidate, params: dict[str, Any]) -> Candidate:
    """The user's parameters over the estimator's defaults. Rounds or λ are tuned unless given."""
    pipeline, learner = candidate.pipeline, candidate.pipeline.learner
    kept = ("n_estimators", "learning_rate", "tol")
    defaults = type(learner)().get_params()
    learner.set_params(
        **{k: defaults[k] for k in pipeline.settings() if k in defaults and k not in kept}
    )
    paths = pipeline.parameter_paths()
    for name, value in params.items():
        if name not in paths:
            raise SteepestError(
                f"--model {candidate.family} has no setting {name!r}. {did_you_mean(name, paths)}"
            )
        pipeline.set_params(**{paths[name]: value})
    is_as_given = bool(params.keys() & {"n_estimators", "learning_rate"})
    return dataclasses.replace(
        candidate,
        name=f"{candidate.family}, as set",
        tunes=not params.keys() & {"n_estimators", "alpha", "C"},
        final=dict if is_as_given else candidate.final,
    )
