"""How much memory a job may use, and how much of that is left for rows."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from steepest.core.errors import SteepestError
from steepest.core.threads import thread_count

TABLE_COPIES = 10  # About how many copies a job makes in memory: cells, folds and matrices.
_PROGRAM_BYTES = 500e6  # Python, the libraries, and the compiler on a first run.
_RESERVED_BYTES = 2**30  # Address space that libraries and threads reserve but never use.
_CELL_BYTES = 48  # A cell's text, its typed value and one temporary copy.
_SIZE = re.compile(r"(?i)\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt])(i?)b?\s*")


@dataclass(frozen=True)
class MemoryBudget:
    """A memory budget. ``cap`` is in bytes, for the whole process."""

    cap: float

    @classmethod
    def of(cls, limit: str | float | None) -> Self:
        """From text such as "1.5GB", or bytes; by default three quarters of the machine's."""
        if limit is None:
            return cls(0.75 * machine_memory())
        size = limit if isinstance(limit, int | float) else 0
        if isinstance(limit, str) and (match := _SIZE.fullmatch(limit)):
            power = 1 + "kmgt".index(match[2].lower())
            size = float(match[1]) * (1024 if match[3] else 1000) ** power
        if not size >= 1e6:
            raise SteepestError(
                f"`memory` takes a size from 1MB up, with its unit, such as 4GB; got {limit!r}."
            )
        return cls(size)

    @property
    def room(self) -> float:
        """The bytes for rows. A cap too small for the program itself still leaves them some."""
        return max(self.cap - _PROGRAM_BYTES, self.cap / 4)

    @property
    def block(self) -> float:
        """The bytes of one block's cells, of which typing and encoding make several copies."""
        return float(min(max(self.room / 20, 2**16), 2**26))

    @property
    def blocks_at_once(self) -> int:
        return max(1, min(thread_count(), round(self.room / self.block / 10)))

    @classmethod
    def with_room(cls, room: float) -> Self:
        """The smallest cap whose ``room`` is at least this, with a margin for rounding it."""
        return cls(1.01 * min(room + _PROGRAM_BYTES, 4 * room))

    def __str__(self) -> str:
        return format_bytes(self.cap)


@functools.cache
def machine_memory() -> int:
    """The bytes of memory that this process may have: the machine's, a container's or ulimit's."""
    import psutil

    sizes = [psutil.virtual_memory().total, *_cgroup_limits(Path("/"))]
    with contextlib.suppress(ImportError):
        import resource

        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            if (soft_limit := resource.getrlimit(kind)[0]) > 0:
                sizes.append(max(soft_limit - _RESERVED_BYTES, soft_limit // 8))
    return int(min(sizes))


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The limits of this process's control groups and their parents, which psutil does not give.

    Docker sets one at the root of the tree; systemd and Slurm set theirs further down.
    """
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
                for level in (inner := Path(group.lstrip("/"))), *inner.parents:
                    with contextlib.suppress(OSError, ValueError):  # Hidden from here, or "max".
                        yield int((root / "sys/fs/cgroup" / controller / level / name).read_text())


def max_file_bytes() -> int:
    """The largest file, once unpacked. Its cells need the rest of the memory."""
    return machine_memory() // 4


def max_cells() -> int:
    """The most cells in a table that is read whole."""
    return machine_memory() // _CELL_BYTES


def check_bytes(size: int) -> None:
    if size > max_file_bytes():
        raise _too_large_error(
            f"it holds more than {format_bytes(max_file_bytes())}, a quarter of the memory"
        )


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > max_cells():
        raise _too_large_error(
            f"it spans {rows:,} rows and {columns:,} columns, and the memory has room for "
            f"{max_cells():,} cells"
        )


def _too_large_error(cause: str) -> SteepestError:
    return SteepestError(
        f"{cause}. Give fewer rows; train, cluster, pca, detect and predict read Parquet and plain "
        "CSV files of any size."
    )


def format_bytes(size: float) -> str:
    return f"{size / 1e9:.3g}GB" if size >= 999.5e6 else f"{size / 1e6:.3g}MB"
