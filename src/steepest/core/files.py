"""Write a file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from steepest.core.errors import SteepestError


@contextlib.contextmanager
def written_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write to, which replaces ``path`` once the block has succeeded."""
    path = Path(path)
    temporary = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        raise SteepestError(
            f"Could not write {path}: {error.strerror or error}. "
            "Nothing was replaced; choose a place that is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
