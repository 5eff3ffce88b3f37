"""State that an iterative fit keeps beside each partition, and recovery when a worker is lost.

A fit builds one object for each partition with ``WorkerState``, and calls its methods on every
iteration. A lost worker takes its objects with it. The fit therefore runs inside
``retry_after_loss``: k-means repeats the start that it was in, and boosting rebuilds its scores
from its trees and repeats the round.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partition, Partitions, StateLostError

Result = TypeVar("Result")
_MAX_LOSSES = 10
_KEY = "worker state"


class WorkerState:
    """``build(partition, *arguments)`` for each partition, kept where the partition is.

    Several states may share the same partitions, and each is freed on its own. The rows of a
    partition that is not ``resident`` are released after each call, so an object must hold no view
    of them. Arguments and results are pickled on a cluster.
    """

    def __init__(self, partitions: Partitions, build: Callable[..., Any], *arguments: Any) -> None:
        # The object itself when all rows are in this process, and otherwise None.
        self.local = build(partitions.whole, *arguments) if partitions.whole else None
        if self.local is None:
            self._partitions = partitions.derive()
            self._partitions.map(_build, build, *arguments)

    def map(self, method: str, *arguments: Any) -> list[Any]:
        """Call ``method`` of every object, and return the results in partition order."""
        if self.local is not None:
            return [getattr(self.local, method)(*arguments)]
        return self._partitions.map(_call, method, *arguments)

    def sum(self, method: str, *arguments: Any, any_order: bool = False) -> Any:
        """The sum of ``map``'s results, as in ``Partitions.sum``."""
        if self.local is not None:
            return getattr(self.local, method)(*arguments)
        return self._partitions.sum(_call, method, *arguments, any_order=any_order)


def retry_after_loss(
    step: Callable[[], Result], restore: Callable[[], object] | None = None
) -> Result:
    """Run ``step``. Whenever a worker is lost, call ``restore`` and run it again from its start.

    ``restore`` builds the state as it was before the step. A step that builds its own needs none.
    """
    for attempt in range(_MAX_LOSSES):
        try:
            if attempt and restore:
                restore()
            return step()
        except StateLostError:
            continue
    raise SteepestError(
        f"Workers were lost {_MAX_LOSSES} times during one fit. They may be short of memory."
    )


def _build(partition: Partition, build: Callable[..., Any], *arguments: Any) -> None:
    partition.state[_KEY] = build(partition, *arguments)


def _call(partition: Partition, method: str, *arguments: Any) -> Any:
    return getattr(partition.state[_KEY], method)(*arguments)
