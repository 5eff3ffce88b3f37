"""Machine code on disk, under a name that follows from all the source that it was made of.

Numba's own cache watches only a kernel's file, though the code includes its callees, and its index
can point at a file that a failed write left behind. The cache is an aid: if it fails, we compile.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import numba
from numba.core import caching, serialize

from steepest.core.files import atomic_write

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from steepest\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


class KernelCache(caching.FunctionCache):
    """Raises ``RuntimeError`` if Numba finds no folder to write in."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        stem = Path(self.cache_path, re.sub("[<>]", "", name))
        self._entries = _Entries(stem, function.__code__)
        self._cache_file = self._entries  # type: ignore[assignment]

    def has_entries(self) -> bool:
        return self._entries.exist()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


class _Entries:
    """One kernel's files, one for each signature and processor. Each is whole or is not used."""

    def __init__(self, stem: Path, code: CodeType) -> None:
        self._stem, self._source, self._line = stem, Path(code.co_filename), code.co_firstlineno

    def exist(self) -> bool:
        return any(self._stem.parent.glob(f"{self._stem.name}-{source_digest(self._source)}-*"))

    def load(self, key: Any) -> Any:
        stored = self._path(key).read_bytes()
        checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(contents).digest() != checksum:
            return None
        stored_key, data = pickle.loads(contents)
        return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        contents = serialize.dumps((key, data))
        with atomic_write(self._path(key)) as temporary:
            temporary.write_bytes(hashlib.sha256(contents).digest() + contents)
        for file in self._stem.parent.glob(f"{self._stem.name}-*.kernel"):
            if f"-{source_digest(self._source)}-" not in file.name:
                file.unlink()

    def _path(self, key: Any) -> Path:
        config: Any = numba.config
        variant = (
            key,
            self._line,
            numba.__version__,
            sys.implementation.cache_tag,
            config.BOUNDSCHECK,
        )
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        return Path(f"{self._stem}-{source_digest(self._source)}-{digest}.kernel")


@functools.cache
def source_digest(file: Path) -> str:
    """Of a file, and of every module of ours that it imports at its top, directly or not."""
    found, waiting = {file}, [file]
    while waiting:
        new = set(_read(waiting.pop())[1]) - found
        found |= new
        waiting += new
    return hashlib.sha256(b"".join(sorted(_read(one)[0] for one in found))).hexdigest()[:16]


@functools.cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A file's hash, and the modules that it imports."""
    source, modules = file.read_bytes(), []
    for module, names in _IMPORT.findall(source.decode()):
        path = _ROOT.joinpath(*module.split("."))
        modules += [path, *(path / name for name in re.findall(r"\w+", names))]
    files = (module.with_suffix(".py") for module in modules)
    return hashlib.sha256(source).digest(), [one for one in files if one.is_file()]
