"""The model file: a safetensors file whose metadata holds a JSON description of the model."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import steepest
from steepest.core.errors import SteepestError
from steepest.core.files import atomic_write
from steepest.core.settings import default_settings
from steepest.storage import registry
from steepest.storage.building import build
from steepest.storage.decoding import Decoder
from steepest.storage.encoding import Encoder
from steepest.storage.migrations import FORMAT, migrate

SUFFIX = ".steepest"
# safetensors opens no header above 100 MB, and quoting the description makes it longer.
MAX_DESCRIPTION_BYTES = 64_000_000

_KEY = "steepest"
_CHECKSUM = "checksum"
_OPENING = b'{"__metadata__":{"steepest":'


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write ``model`` to one file, whole or not at all.

    ``model`` is any steepest model, or a scikit-learn pipeline of them and of scikit-learn's
    preprocessing. Anything else, a subclass included, is refused by name.
    """
    encoder = Encoder()
    contents = {"format": FORMAT, "version": steepest.__version__, "model": encoder.encode(model)}
    description = json.dumps(contents, separators=(",", ":"), allow_nan=False)
    if len(description) > MAX_DESCRIPTION_BYTES:
        raise SteepestError(
            f"The model holds {len(description) / 1e6:,.0f} MB of text, such as ids and "
            f"categories; a model file takes {MAX_DESCRIPTION_BYTES / 1e6:.0f} MB at most."
        )
    tensors = {str(number): array for number, array in enumerate(encoder.arrays)}
    tensors[_CHECKSUM] = np.array([_checksum(description, encoder.arrays)], np.uint32)
    with atomic_write(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        try:
            safetensors.numpy.save_file(tensors, temporary, {_KEY: description})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        temporary.chmod(usual_mode)  # safetensors leaves a file that only its owner can read.


@default_settings
def load(path: str | os.PathLike[str]) -> Any:
    """The model in a file that ``save`` wrote. A damaged or newer file raises ``SteepestError``."""
    return _open(_located(path))[1]


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a model file holds, as plain data. A model adds to it through its own ``describe()``."""
    contents, model = _open(_located(path))
    facts = {
        "kind": type(model).__name__,
        "format": contents["format"],
        "saved_by": f"steepest {contents.get('version')}",
        "bytes": _located(path).stat().st_size,
    }
    if hasattr(model, "describe"):
        return facts | model.describe()
    if hasattr(model, "get_params"):
        facts["parameters"] = {
            name: value if isinstance(value, bool | int | float | str | None) else repr(value)
            for name, value in model.get_params(deep=False).items()
        }
    return facts


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether ``path`` is named like a model file, or starts like one."""
    path = Path(path)
    if path.suffix == SUFFIX:
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(8 + len(_OPENING))[8:] == _OPENING


def _checksum(description: str, arrays: list[np.ndarray]) -> int:
    checksum = zlib.crc32(description.encode())
    for array in arrays:
        checksum = zlib.crc32(f"{array.dtype.str}{list(array.shape)}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum


def _located(path: str | os.PathLike[str]) -> Path:
    """A result folder stands for the model in it."""
    return Path(path) / f"model{SUFFIX}" if Path(path).is_dir() else Path(path)


def _open(path: Path) -> tuple[dict[str, Any], Any]:
    if not path.is_file():
        raise SteepestError(f"There is no model file at {path}. Check the path.")
    if not os.access(path, os.R_OK):
        raise SteepestError(f"Could not read {path}: permission denied.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = file.metadata()[_KEY]
            contents = json.loads(description)
            if contents["format"] > FORMAT:
                raise _NewerFormatError
            arrays = [file.get_tensor(str(number)) for number in range(len(file.keys()) - 1)]
            if file.get_tensor(_CHECKSUM).tolist() != [_checksum(description, arrays)]:
                raise SteepestError("its checksum does not match")
        decoder = Decoder(arrays)
        saved = decoder.decode(contents["model"])
        migrate(decoder.records, contents["format"])
        return contents, build(saved)
    except ImportError:  # The model needs an extra.
        raise
    except _NewerFormatError:
        raise SteepestError(
            f"{path} was saved by a newer steepest, in format {contents['format']}; this one "
            f"reads up to format {FORMAT}. Upgrade steepest to open it."
        ) from None
    except registry.UnknownNameError as error:
        raise SteepestError(
            f"{path} holds a {str(error)!r}, which this version of steepest does not load. "
            "If a newer steepest saved it, upgrade."
        ) from None
    except Exception as error:  # Whatever an untrusted file provokes, the caller sees one type.
        if not is_model_file(path):
            raise SteepestError(
                f"{path} is not a steepest model. Give the {SUFFIX} file that training saved."
            ) from error
        cause = str(error).rstrip(".") if type(error) is SteepestError else "it cannot be parsed"
        raise SteepestError(
            f"{path} is damaged or is not a steepest model: {cause}. "
            "Copy the file again, or train the model again."
        ) from error


class _NewerFormatError(Exception):
    pass
