"""Atomic writes, and a private folder for caches."""

import contextlib
import glob
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from steepest.core.errors import SteepestError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` if the ``with`` block succeeds."""
    path = Path(path)
    temporary = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        replace_file(temporary, path)
    except OSError as error:
        raise SteepestError(
            f"Could not write {path}: {error.strerror or error}. "
            "Nothing was replaced; choose a place that is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def replace_file(new: Path, path: Path) -> None:
    """Move ``new`` to ``path``. It takes the permissions of a file that is there."""
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(path, new)
    new.replace(path)


def private_temporary_folder() -> str | None:
    """A cache folder for a user with no writable home; ``None`` if others could write in it."""
    with contextlib.suppress(OSError, AttributeError):  # Windows has no getuid.
        folder = Path(tempfile.gettempdir(), f"steepest-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return str(folder)
    return None


def expand_pattern(path: PathLike) -> list[PathLike]:
    """The paths that match, in order of name, as the shells of Windows leave them unexpanded.

    A path that exists, or that matches nothing, stands for itself.
    """
    matches = [] if os.path.exists(path) else sorted(glob.glob(os.fspath(path), recursive=True))
    return [*matches] or [path]
