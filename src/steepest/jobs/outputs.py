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

RUNS = Path("runs")
MODEL, REPORT, RESULT = "model.steepest", "report.html", "result.json"
ROWS = "rows.csv"

PathLike = str | os.PathLike[str]


class OutputFolder:
    """A job's folder. Make this before the work, so that a bad ``out`` is refused at once.

    Without ``out``, it is ``runs/NAME-1``, or the next free number. Other files in an existing
    folder are left alone; ``files`` names those that mark an earlier result. Not even ``force``
    replaces one of the job's ``inputs``.
    """

    def __init__(
        self,
        out: PathLike | None,
        name: str = "result",
        force: bool = False,
        files: Sequence[str] = (MODEL, REPORT, RESULT),
        inputs: Sequence[Any] = (),
    ) -> None:
        self._inputs = inputs
        self._name = name if out is None else None
        self._force = force and out is not None
        self.path = _free_folder(name) if out is None else Path(out)
        _check_writable(self.path)
        self._refuse_to_replace(files)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Give a hidden folder to fill. Its files appear at ``path`` if the block succeeds."""
        stage = _nearest_existing(self.path) / f".steepest-{secrets.token_hex(6)}"
        try:
            stage.mkdir()
            yield stage
            self._publish(stage)
        except OSError as error:
            raise SteepestError(
                f"Could not write {self.path}: {error.strerror or error}. "
                "Choose a place that is writable and has room."
            ) from error
        except SteepestError as error:
            raise SteepestError(str(error).replace(str(stage), str(self.path))) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def _publish(self, stage: Path) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while self._name is not None:  # Another run may have taken the number meanwhile.
            with contextlib.suppress(FileExistsError):
                self.path.mkdir()
                break
            self.path = _free_folder(self._name)
        if not self.path.exists():
            stage.rename(self.path)
            return
        names = sorted(file.name for file in stage.iterdir())
        self._refuse_to_replace(names)
        for name in names:
            (stage / name).replace(self.path / name)

    def _refuse_to_replace(self, names: Sequence[str]) -> None:
        for name in names:
            check_output_file(self.path / name, self._force, self._inputs)


def check_output_file(path: PathLike, force: bool = False, inputs: Sequence[Any] = ()) -> None:
    """Refuse a file that cannot be written, exists unless ``force``, or is one of ``inputs``."""
    path = Path(path)
    _check_writable(path.parent)
    if os.path.isdir(path):
        raise SteepestError(f"{path} is a folder. Give the name of a file to write.")
    if not os.path.exists(path):
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike) and any(map(path.samefile, _files_of(source))):
            raise SteepestError(f"{path} is the input. Write the result to another file.")
    if not force:
        raise SteepestError(
            f"{path} exists. Choose another --out, or add --force (force=True) to replace it."
        )


def _files_of(source: PathLike) -> list[Path]:
    from steepest.tables.formats.folders import find_files

    try:
        return [file for file in find_files(source).paths if os.path.exists(file)]
    except SteepestError:  # It is a model's folder, or reading it will say what is wrong.
        return []


def run_name(source: Any, job: str = "") -> str:
    """A name for a new folder: ``houses`` or ``houses-cluster`` for ``data/houses.csv.gz``."""
    is_path = isinstance(source, str | os.PathLike)
    stem = os.path.basename(os.path.abspath(source)).split(".")[0][:60] if is_path else ""
    stem = re.split(r"[-_ ]*[*?]", stem)[0]  # Of a glob.
    return "-".join(filter(None, [stem, job])) or "result"


def json_text(data: Any, ascii_only: bool = False) -> str:
    """Strict JSON: NumPy values become plain ones, dates text, and NaN and infinity null."""
    return json.dumps(plain(data), indent=2, ensure_ascii=ascii_only, allow_nan=False)


def write_json(data: Any, path: Path) -> None:
    """For use inside ``OutputFolder.writing``."""
    path.write_text(json_text(data) + "\n", encoding="utf-8", errors="backslashreplace")


def plain(data: Any) -> Any:
    """``data`` with only the types that JSON has."""
    if hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain(value) for value in data]
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    return data if isinstance(data, str | int | None) else str(data)


def _free_folder(name: str) -> Path:
    numbered = (RUNS / f"{name}-{number}" for number in itertools.count(1))
    return next(path for path in numbered if not os.path.lexists(path))


def _nearest_existing(path: Path) -> Path:
    return next((place for place in (path, *path.parents) if os.path.exists(place)), path)


def _check_writable(folder: Path) -> None:
    existing = _nearest_existing(folder)
    if not existing.is_dir():
        raise SteepestError(f"{existing} is a file, not a folder. Choose another --out.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise SteepestError(f"Cannot write in {existing.absolute()}. Choose another --out.")
