"""Where results go: never over an earlier result unless forced, and never half written."""

import contextlib
import itertools
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike, replace_file
from steepest.core.run_files import (
    MODEL_FILE,
    REPORT_FILE,
    RESULT_FILE,
    RUNS_FOLDER,
    extra_files,
)


class OutputFolder:
    """A job's output folder. Create this before the work, so that a bad ``out`` is refused at once.

    Without ``out``, it is ``runs/NAME-1``, or the next free number. Other files in an existing
    folder are left alone; ``files`` names those that mark an earlier result. Not even ``force``
    replaces one of the job's ``inputs``.
    """

    def __init__(
        self,
        out: PathLike | None,
        name: str = "result",
        force: bool = False,
        files: Sequence[str] = (MODEL_FILE, REPORT_FILE, RESULT_FILE),
        inputs: Sequence[object] = (),
    ) -> None:
        self._inputs = inputs
        self._run_name = name if out is None else None
        self._force = force and out is not None
        self.path = _next_run_folder(name) if out is None else Path(out)
        _check_writable(self.path)
        self._refuse_to_replace(files)

    def refuse_model(self) -> None:
        """For a job that saves no model: not even ``force`` may part one from its own report."""
        if (self.path / MODEL_FILE).exists():
            raise SteepestError(f"{self.path} holds a model and its report. Choose another `out`.")

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a hidden folder to fill. Its files appear at ``path`` if the block succeeds."""
        staging = _existing_ancestor(self.path) / f".steepest-{secrets.token_hex(6)}"
        try:
            staging.mkdir()
            yield staging
            self._publish(staging)
        except OSError as error:
            raise SteepestError(
                f"Could not write {self.path}: {error.strerror or error}. "
                "Choose a place that is writable and has room."
            ) from error
        except SteepestError as error:  # Its message may name the hidden folder.
            raise SteepestError(str(error).replace(str(staging), str(self.path))) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _publish(self, staging: Path) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while self._run_name is not None:  # Another run may have taken the number meanwhile.
            with contextlib.suppress(FileExistsError):
                self.path.mkdir()
                break
            self.path = _next_run_folder(self._run_name)
        if not self.path.exists():
            staging.rename(self.path)
            return
        names = sorted(file.name for file in staging.iterdir())
        self._refuse_to_replace(names)
        stale = []  # Only the earlier result.json tells its files from the job's input.
        for name in set(extra_files(self.path)) - set(names) if RESULT_FILE in names else ():
            with contextlib.suppress(SteepestError):  # It is this job's input.
                check_output_file(self.path / name, self._force, self._inputs)
                stale.append(self.path / name)
        for name in names:
            replace_file(staging / name, self.path / name)
        for file in stale:
            file.unlink(missing_ok=True)

    def _refuse_to_replace(self, names: Sequence[str]) -> None:
        for name in names:
            check_output_file(self.path / name, self._force, self._inputs)


def check_output_file(path: PathLike, force: bool = False, inputs: Sequence[object] = ()) -> None:
    """Refuse a file that cannot be written, exists unless ``force``, or is one of ``inputs``."""
    path = Path(path)
    _check_writable(path.parent)
    if os.path.isdir(path):
        raise SteepestError(f"{path} is a folder. Give the name of a file to write.")
    if not os.path.exists(path):
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike) and any(map(path.samefile, _input_files(source))):
            raise SteepestError(f"{path} is the input. Write the result to another file.")
    if not force:
        raise SteepestError(
            f"{path} exists. Choose another `out`, or add `force=True` to replace it."
        )


def _input_files(source: PathLike) -> list[Path]:
    from steepest.tables.formats.folders import find_files

    try:
        return [file for file in find_files(source).paths if os.path.exists(file)]
    except SteepestError:  # It is a model's folder, or else the reader will report the problem.
        return []


def input_path(data: object) -> str | None:
    """``data`` as a string if it is a path."""
    return os.fspath(data) if isinstance(data, str | os.PathLike) else None


def run_name(source: object, job: str = "") -> str:
    """A name for a new folder: ``houses`` or ``houses-cluster`` for ``data/houses.csv.gz``."""
    stem = ""
    if (path := input_path(source)) is not None:
        stem = os.path.basename(os.path.abspath(path)).split(".")[0][:60]
        stem = re.split(r"[-_ ]*[*?]", stem)[0]  # A glob gives the part before its first wildcard.
    return "-".join(filter(None, [stem, job])) or "result"


def json_text(data: object, ascii_only: bool = False) -> str:
    """Strict JSON: NumPy values become plain ones, dates text, and NaN and infinity null."""
    return json.dumps(to_jsonable(data), indent=2, ensure_ascii=ascii_only, allow_nan=False)


def write_json(data: object, path: Path) -> None:
    """Not atomic: use it inside ``OutputFolder.writing``."""
    path.write_text(json_text(data) + "\n", encoding="utf-8", errors="backslashreplace")


def to_jsonable(data: Any) -> Any:
    """``data`` with only the types that JSON has."""
    if hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, dict):
        return {str(key): to_jsonable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [to_jsonable(value) for value in data]
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    return data if isinstance(data, str | int | None) else str(data)


def _next_run_folder(name: str) -> Path:
    numbered = (RUNS_FOLDER / f"{name}-{number}" for number in itertools.count(1))
    return next(path for path in numbered if not os.path.lexists(path))


def _existing_ancestor(path: Path) -> Path:
    """``path`` itself if it exists, or else its nearest parent that does."""
    return next(filter(os.path.exists, (path, *path.parents)), path)


def _check_writable(folder: Path) -> None:
    existing = _existing_ancestor(folder)
    if not existing.is_dir():
        raise SteepestError(f"{existing} is a file, not a folder. Choose another `out`.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise SteepestError(f"Cannot write in {existing.absolute()}. Choose another `out`.")
