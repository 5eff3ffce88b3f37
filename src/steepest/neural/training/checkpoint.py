"""A fit's whole state on disk, from which it resumes as if it had never stopped."""

import json
import os
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from steepest.core.errors import SteepestError
from steepest.core.files import atomic_write
from steepest.core.threads import row_blocks
from steepest.neural.training.batches import NetworkData

_KEY = "steepest checkpoint"


def fingerprint(settings: object, *datasets: NetworkData | None) -> int:
    """A checksum that tells one fit from another.

    It covers ``repr(settings)``, so renaming a field there invalidates users' checkpoints.
    """
    checksum = zlib.crc32(repr(settings).encode())
    for X, y, sample_weight, _ in filter(None, datasets):
        for values in (X, y, sample_weight):
            if isinstance(values, np.ndarray):
                for block in row_blocks(len(values), 1024):
                    checksum = zlib.crc32(values[block].tobytes(), checksum)
            else:
                checksum = zlib.crc32(ascii(getattr(values, "paths", None)).encode(), checksum)
    return checksum


class Checkpoint:
    """The file at ``path``. ``metadata`` is empty if there is none yet."""

    def __init__(self, path: str | os.PathLike[str], fit_id: int) -> None:
        self.path, self._fit_id = path, fit_id
        self.metadata: dict[str, Any] = {}
        if not os.path.exists(path):
            return
        try:
            with safetensors.safe_open(os.fspath(path), "np") as file:
                self.metadata = json.loads(file.metadata()[_KEY])
                self._arrays = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
            is_same_fit = self.metadata.pop("fit") == fit_id
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError):
            raise self._refusal("is not a checkpoint, or is damaged") from None
        if not is_same_fit:
            raise self._refusal("belongs to a fit with other data, layers or settings")

    def _refusal(self, problem: str) -> SteepestError:
        return SteepestError(
            f"{self.path} {problem}. Delete it, or choose another checkpoint path."
        )

    def arrays_like(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The saved arrays, which must have the shapes of these."""
        if [np.shape(array) for array in arrays] != [array.shape for array in self._arrays]:
            raise self._refusal(
                "was written with another optimiser, on a GPU, or by an earlier version"
            )
        return self._arrays

    def write(self, state: list[np.ndarray], metadata: dict[str, Any]) -> None:
        arrays = {str(index): np.array(array, order="C") for index, array in enumerate(state)}
        data = safetensors.numpy.save(arrays, {_KEY: json.dumps(metadata | {"fit": self._fit_id})})
        with atomic_write(self.path) as temporary:
            temporary.write_bytes(data)
