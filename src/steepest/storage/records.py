"""A saved object as plain data, and the change that takes it from one format to the next."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from steepest.core.errors import SteepestError


@dataclass(eq=False)
class Record:
    """``name`` is the class's name in the file. The values of ``state`` may hold other records."""

    name: str
    state: dict[str, Any]


@dataclass(frozen=True)
class Upgrade:
    """How one class differs in the next format, where it is called ``name``.

    It speaks only of plain data, never of today's classes, so it needs no change when they do.
    """

    name: str
    _: KW_ONLY
    defaults: Mapping[str, Any] = field(default_factory=dict)  # For fields that a file may lack.
    renamed: Mapping[str, str] = field(default_factory=dict)
    then: Callable[[dict[str, Any]], object] | None = None  # Changes the state further, in place.

    def apply(self, record: Record) -> None:
        state = {**self.defaults, **record.state}
        record.name = self.name
        record.state = {self.renamed.get(name, name): value for name, value in state.items()}
        if len(record.state) < len(state):
            raise SteepestError(f"its {self.name} has a field twice")
        if self.then:
            self.then(record.state)
