"""A fit's whole state on disk, from which it goes on exactly as if never stopped."""

import json
import os
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from steepest.core.errors import SteepestError
from steepest.core.files import written_atomically
from steepest.core.threads import row_blocks
from steepest.neural.batches import Examples

_KEY = "steepest checkpoint"


def fingerprint(settings: Any, *given: Examples | None) -> int:
    """A checksum that tells one fit from another."""
    total = zlib.crc32(repr(settings).encode())
    for X, y, weights, _ in filter(None, given):
        for values in (X, y, weights):
            if isinstance(values, np.ndarray):
                for block in row_blocks(len(values), 1024):
                    total = zlib.crc32(values[block].tobytes(), total)
            else:
                total = zlib.crc32(ascii(getattr(values, "paths", None)).encode(), total)
    return total


class Checkpoint:
    """``notes`` are those of the file found at ``path``, or empty."""

    def __init__(self, path: str | os.PathLike[str], fit: int) -> None:
        self.path, self._fit = path, fit
        self.notes: dict[str, Any] = {}
        if not os.path.exists(path):
            return
        try:
            with safetensors.safe_open(os.fspath(path), "np") as file:
                self.notes = json.loads(file.metadata()[_KEY])
                self._arrays = [file.get_tensor(str(at)) for at in range(len(file.keys()))]
            same = self.notes.pop("fit") == fit
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError):
            raise self._refusal("is not a checkpoint, or is damaged") from None
        if not same:
            raise self._refusal("belongs to a fit with other data, layers or settings")

    def _refusal(self, problem: str) -> SteepestError:
        return SteepestError(
            f"{self.path} {problem}. Delete it, or choose another checkpoint path."
        )

    def arrays_like(self, arrays: list[Any]) -> list[np.ndarray]:
        if [np.shape(one) for one in arrays] != [one.shape for one in self._arrays]:
            raise self._refusal("was written with another optimiser, or on another kind of machine")
        return self._arrays

    def write(self, state: list[Any], notes: dict[str, Any]) -> None:
        arrays = {str(at): np.array(one, order="C") for at, one in enumerate(state)}
        data = safetensors.numpy.save(arrays, {_KEY: json.dumps(notes | {"fit": self._fit})})
        with written_atomically(self.path) as temporary:
            temporary.write_bytes(data)
