"""Boosting on partitions: on Dask's workers, or from files that are too large to hold.

Each partition keeps only its binned rows and their state. These can be built again from the rows
and the trees so far, which is how a fit outlives a worker.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import class_totals, partition_weights
from steepest.core.partitions import Partition, Partitions, StateLostError, despite_losses
from steepest.core.validation import check_fit_X_y
from steepest.trees import frames
from steepest.trees.binning import Bins, bin_rows
from steepest.trees.grower import Grown
from steepest.trees.predictor import Trees, join_trees, sum_trees
from steepest.trees.remote import RemoteGrower, RowOwner, Splits
from steepest.trees.rounds import Rounds
from steepest.trees.shard import Labelled, Shard, Start, Task, choose_start, hold_out
from steepest.trees.weights import Weighting, weight_sums
from steepest.trees.workspace import Rules


class Survey(NamedTuple):
    labels: frames.Labels
    weight_sums: np.ndarray
    classes: np.ndarray
    class_sums: np.ndarray


def survey(rows: Partitions, has_classes: bool) -> Survey:
    """The category labels, weights and classes of all partitions together."""
    if rows.head.y is None:
        raise SteepestError("Boosting requires y to be passed, but the target y is None.")
    found, sums = zip(*rows.map(_labels_and_weights), strict=True)
    labels = {
        column: sorted({label for one in found for label in one.get(column, ())}, key=str)
        for column in set().union(*found)
    }
    classes, class_sums = class_totals(rows) if has_classes else (np.empty(0), np.empty(0))
    return Survey(labels, np.sum(sums, axis=0), classes, class_sums)


def _labels_and_weights(part: Partition) -> tuple[frames.Labels, np.ndarray]:
    return frames.find_labels(part.X), weight_sums(partition_weights(part), part.rows)


class Recipe(NamedTuple):
    """How a partition's rows become a shard."""

    labels: frames.Labels
    classes: np.ndarray | None
    weighting: Weighting
    bins: Bins
    task: Task
    held_share: float
    seed: int


def as_matrix(X: Any, y: Any, labels: frames.Labels, has_classes: bool) -> tuple[Any, np.ndarray]:
    options = {"ensure_all_finite": False, "accept_sparse": "csr", "y_numeric": not has_classes}
    return check_fit_X_y(None, frames.encode(X, labels) if labels else X, y, **options)


class _Owner:
    """What a partition keeps between calls, and the calls."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        return self._shard.sums()

    def begin(self, start: Start, rules: Rules, scores: np.ndarray | None = None) -> int:
        self._rows = RowOwner(self._shard.data, rules, start.copies)
        self._shard.begin(start)
        if scores is not None:
            self._shard.objective.scores[:] = scores.T
        return 0

    def update(self, ending: Any, seed: int) -> tuple[np.ndarray, float]:
        """End the last tree. Returns the totals of the new gradients, and the validation loss."""
        if ending is not None:
            self._rows.score(*ending)
        return self._shard.update(seed, 1), self._shard.validation_loss()

    def root(self, ending: Any, output: int, totals: np.ndarray, seed: int) -> Any:
        if ending is not None:
            self._rows.score(*ending)
        self._shard.totals[:] = totals
        return self._rows.root(self._shard.samples[output], seed)

    def divide(self, asked: Splits) -> np.ndarray:
        return self._rows.divide(asked)


def _build(
    part: Partition, recipe: Recipe, resume: tuple[Start, Rules, Trees | None] | None
) -> Any:
    X, y = as_matrix(part.X, part.y, recipe.labels, recipe.classes is not None)
    y = np.array(y if recipe.classes is None else np.searchsorted(recipe.classes, y), np.float64)
    repeats, weights = recipe.weighting.split(partition_weights(part), y)
    held = hold_out(recipe.task, y, repeats, recipe.held_share, recipe.seed + part.number)
    data = bin_rows([X], recipe.bins, 1)
    shard = Shard(data, Labelled(y, repeats, weights, held), recipe.task, part.first_row)
    part.state["owner"] = owner = _Owner(shard)
    sums = owner.sums()
    if resume is not None:
        start, rules, trees = resume
        owner.begin(start, rules, None if trees is None else sum_trees(trees, X, start.scores, 1))
    return sums


def _call(part: Partition, method: str, *arguments: Any) -> Any:
    return getattr(part.state["owner"], method)(*arguments)


class PartitionedRounds(Rounds):
    """``validation`` rows, which the user gave apart, stay in this process."""

    def __init__(
        self,
        rows: Partitions,
        recipe: Recipe,
        validation: tuple[Any, Labelled] | None,
        make_rules: Any,
    ) -> None:
        self._rows, self._recipe, self._validation = rows, recipe, validation
        self.trees, self._loss = [], 0.0
        sums = rows.sum(_build, recipe, None)
        self._local = self._validation_owner()
        if self._local is not None:
            sums = tuple(map(np.add, sums, self._local.sums()))
        self.start = start = choose_start(recipe.task, *sums)
        self._rules = make_rules(start.copies)
        self._grower = RemoteGrower(recipe.bins, self._rules, start.copies)
        self._is_lost = False
        self._surviving(functools.partial(self._ask, "begin", start, self._rules))
        self._totals = self._surviving(lambda: self._update(None, recipe.seed))
        super().__init__(recipe.bins, start, recipe.seed)

    def _validation_owner(self) -> _Owner | None:
        if self._validation is None:
            return None
        X, labelled = self._validation
        return _Owner(Shard(bin_rows([X], self._recipe.bins, None), labelled, self._recipe.task))

    def _ask(self, method: str, *arguments: Any) -> Any:
        if self._local is not None:  # It has no training rows, so it adds only its loss.
            local = getattr(self._local, method)(*arguments)
        if method != "update":
            return self._rows.sum(_call, method, *arguments, any_order=True)
        totals, loss = self._rows.sum(_call, method, *arguments)
        return totals, loss + (0.0 if self._local is None else local[1])

    def _update(self, ending: Any, seed: int) -> np.ndarray:
        totals, self._loss = self._ask("update", ending, ~seed)
        return totals

    def _grow(self, seed: int) -> list[Grown]:
        def one_round() -> list[Grown]:
            totals = self._update(None, seed) if self._is_lost else self._totals
            grown, ending = [], None
            for output, of_output in enumerate(totals):
                root = self._ask("root", ending, output, totals, seed + output)
                divide = functools.partial(self._ask, "divide")
                tree, ending = self._grower.grow_remotely(of_output, seed + output, root, divide)
                grown.append(tree)
            self._totals = self._update(ending, seed + len(totals))
            return grown

        return self._surviving(one_round)

    def _validation_loss(self) -> float:
        return self._loss

    def _surviving(self, work: Any) -> Any:
        """``work()``; after a loss, with every shard put back as it was before this round."""

        def attempt() -> Any:
            if self._is_lost:
                self._restore()
            try:
                found = work()
            except StateLostError:
                self._is_lost = True
                raise
            self._is_lost = False
            return found

        return despite_losses(attempt)

    def _restore(self) -> None:
        grown = [tree for trees in self.trees for tree in trees]
        trees = join_trees(grown, self._recipe.bins) if grown else None
        self._rows.sum(_build, self._recipe, (self.start, self._rules, trees))
        self._local = self._validation_owner()
        if self._local is not None and self._validation is not None:
            X = self._validation[0]
            scores = None if trees is None else sum_trees(trees, X, self.start.scores, None)
            self._local.begin(self.start, self._rules, scores)
