"""Boosting on partitions: on Dask's workers, or from files that are too large to hold.

Each partition keeps only its binned rows and their state. Both can be built again from the rows
and the trees so far, which is how a fit survives the loss of a worker.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.partitions import Partition, Partitions
from steepest.core.threads import sum_blocks
from steepest.core.worker_state import WorkerState, retry_after_loss
from steepest.trees.binned import bin_rows
from steepest.trees.binning import Bins
from steepest.trees.boosting_task import BoostingTask
from steepest.trees.ensemble import TreeEnsemble, join_trees
from steepest.trees.grower import GrownTree
from steepest.trees.partition_rows import RowCoding
from steepest.trees.predictor import sum_trees
from steepest.trees.remote_grower import FinalSplits, GrowerRows, RemoteGrower, SplitRequest
from steepest.trees.rounds import BoostingRounds, RawPredict
from steepest.trees.shard import (
    BoostingStart,
    Shard,
    WeightedTargets,
    boosting_start,
    hold_out,
)
from steepest.trees.workspace import GrowthRules


class ShardSpec(NamedTuple):
    """How a partition's rows become a shard."""

    coding: RowCoding
    bins: Bins
    task: BoostingTask
    validation_share: float
    seed: int  # Of the validation rows.


class _ShardWorker:
    """What a partition keeps between calls. Every method returns sums over its rows.

    ``raw_predict`` gives the predictions of the trees so far, if there are any.
    """

    def __init__(
        self,
        X: FloatMatrix,
        targets: WeightedTargets,
        first_row: int,
        spec: ShardSpec,
        raw_predict: RawPredict | None,
    ) -> None:
        self._shard = Shard(bin_rows([X], spec.bins, 1), targets, spec.task, first_row)
        self._resumed_scores = raw_predict(X) if raw_predict else None

    def totals_for_start(self) -> tuple[np.ndarray, np.ndarray]:
        return self._shard.totals_for_start()

    def initialise(
        self, start: BoostingStart, rules: GrowthRules, parameter: float, seed: int
    ) -> tuple[np.ndarray, float]:
        self._rows = GrowerRows(self._shard.data, rules, start.copies)
        self._shard.initialise(start, self._resumed_scores)
        self._resumed_scores = None
        return self.start_round(None, parameter, seed)

    def start_round(
        self, last_tree: FinalSplits | None, parameter: float, seed: int
    ) -> tuple[np.ndarray, float]:
        """Returns the totals of the new gradients, and the validation loss."""
        if last_tree is not None:
            self._rows.finish_tree(last_tree)
        return self._shard.compute_gradients(parameter, ~seed, 1), self._shard.validation_loss()

    def start_tree(
        self, last_tree: FinalSplits | None, output: int, totals: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if last_tree is not None:
            self._rows.finish_tree(last_tree)
        self._shard.totals[:] = totals
        return self._rows.start_tree(self._shard.samples[output], seed)

    def split(self, request: SplitRequest) -> np.ndarray:
        return self._rows.split(request)

    def residuals(self, scale: float, request: SplitRequest, leaves: np.ndarray) -> np.ndarray:
        return self._rows.residual_histograms(request, leaves, self._shard.objective.targets, scale)


def _build_worker(
    partition: Partition, spec: ShardSpec, raw_predict: RawPredict | None
) -> _ShardWorker:
    X, y, used, weights = spec.coding.read(partition)
    held_out = hold_out(spec.task, y, used, spec.validation_share, spec.seed + partition.number)
    targets = WeightedTargets(y=y, used=used, weights=weights, validation_rows=held_out)
    return _ShardWorker(X, targets, partition.first_row, spec, raw_predict)


def _raw_predict(
    earlier: RawPredict | None, baseline: np.ndarray, trees: TreeEnsemble, X: FloatMatrix
) -> np.ndarray:
    return sum_trees(trees, X, earlier(X) if earlier else baseline, 1)


class PartitionedRounds(BoostingRounds):
    """Rounds on partitions. The ``validation`` rows (``X_val``) are a shard in this process.

    ``earlier`` gives the raw predictions of a model that these rounds add to.
    """

    def __init__(
        self,
        partitions: Partitions,
        spec: ShardSpec,
        validation: tuple[FloatMatrix, WeightedTargets] | None,
        make_rules: Callable[[int], GrowthRules],
        seed: int,
        earlier: RawPredict | None,
    ) -> None:
        self._earlier = earlier
        self._partitions, self._spec, self._validation = partitions, spec, validation

        def first_pass() -> BoostingStart:
            self._build_workers(earlier)
            start = boosting_start(spec.task, *self._sum("totals_for_start"))
            self._rules = make_rules(start.copies)
            self._grower = RemoteGrower(spec.bins, self._rules, start.copies)
            self._totals, self._loss = self._sum(
                "initialise", start, self._rules, spec.task.parameter, seed
            )
            return start

        super().__init__(spec.task, spec.bins, retry_after_loss(first_pass), seed)

    def _grow(self, seed: int) -> list[GrownTree]:
        return retry_after_loss(partial(self._grow_round, seed), partial(self._restore, seed))

    def _grow_round(self, seed: int) -> list[GrownTree]:
        trees, last_tree, parameter = [], None, self._parameter
        split = partial(self._sum, "split", any_order=True)
        for output, totals in enumerate(self._totals):
            arguments = last_tree, output, self._totals, seed + output
            root = self._sum("start_tree", *arguments, any_order=True)
            self._grower.grow_remotely(totals, seed + output, root, split)
            if refit := self.task.refit:
                residuals = partial(self._sum, "residuals", refit.scale, any_order=True)
                parameter = self._grower.refit_remotely(refit, parameter, residuals)
            tree, last_tree = self._grower.finish()
            trees.append(tree)
        self._totals, self._loss = self._sum("start_round", last_tree, parameter, seed + len(trees))
        self._parameter = parameter
        return trees

    def _validation_loss(self) -> float:
        return self._loss

    def _restore(self, seed: int) -> None:
        """Put every shard back as it was at the start of this round."""
        raw_predict = self._earlier
        if grown := [tree for trees in self.trees for tree in trees]:
            ensemble = join_trees(grown, self.bins)
            raw_predict = partial(_raw_predict, self._earlier, self.start.baseline, ensemble)
        self._build_workers(raw_predict)
        self._totals, self._loss = self._sum(
            "initialise", self.start, self._rules, self._parameter, seed
        )

    def _build_workers(self, raw_predict: RawPredict | None) -> None:
        self._workers = WorkerState(self._partitions, _build_worker, self._spec, raw_predict)
        self._validation_worker = None
        if self._validation is not None:
            self._validation_worker = _ShardWorker(*self._validation, 0, self._spec, raw_predict)

    def _sum(self, method: str, *arguments: Any, any_order: bool = False) -> Any:
        """Call a method of every ``_ShardWorker``, and add up the results."""
        results = [self._workers.sum(method, *arguments, any_order=any_order)]
        if self._validation_worker is not None:
            results.append(getattr(self._validation_worker, method)(*arguments))
        return sum_blocks(lambda result: result, results, 1)
