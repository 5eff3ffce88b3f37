"""What every job that fits a model returns, and the folder that it is saved as."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import steepest
from steepest.core.files import PathLike
from steepest.core.forks import fork_safe
from steepest.core.run_files import MODEL_FILE, REPORT_FILE, RESULT_FILE
from steepest.core.settings import UsesDefaultSettings
from steepest.jobs.outputs import OutputFolder, run_name, to_jsonable, write_json
from steepest.report import Report
from steepest.storage import save
from steepest.tables import Note


@dataclass(frozen=True)
class Score:
    """A score, its 95% interval, and the trivial model's score on the same rows."""

    value: float
    low: float
    high: float
    trivial: float


class ReportMixin(UsesDefaultSettings):
    """A mixin that shows ``report()`` as text at a prompt, and as a page in a notebook."""

    def report(self) -> Report:
        """The page of report.html. Its summary is what the terminal shows."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


@dataclass(eq=False, repr=False, kw_only=True)
class JobSummary:
    """The plain data of a job's outcome, which is all that its report reads.

    ``file`` is the input's path, if it had one. ``notes`` are the job's own decisions, and
    ``reading`` those of the table's reader.
    """

    model: Any
    file: str | None = None
    seed: int = 0
    seconds: float = 0.0
    notes: list[Note] = field(default_factory=list)
    reading: list[Note] = field(default_factory=list)

    def subtitle(self, size: str) -> str:
        """A report's subtitle: the input's name, if it has one, and its ``size``."""
        return f"{os.path.basename(os.path.abspath(self.file))}: {size}" if self.file else size


class Result(JobSummary, ReportMixin):
    """A job's outcome: ``model`` is ready to use, and ``save`` writes what the command writes."""

    job: ClassVar[str]

    def json_fields(self) -> dict[str, Any]:
        """The keys of result.json that are particular to the job."""
        raise NotImplementedError

    def write_extra_files(self, folder: Path) -> None:
        """Write the job's own files, if it has any, beside the model."""

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        return to_jsonable(
            {
                "steepest": steepest.__version__,
                "job": self.job,
                "file": self.file,
                **self.json_fields(),
                "notes": [asdict(note) for note in self.notes],
                "reading": [asdict(note) for note in self.reading],
                "seed": self.seed,
                "seconds": self.seconds,
            }
        )

    @fork_safe
    def save(self, out: PathLike | OutputFolder | None = None, *, force: bool = False) -> Path:
        """Write the result's files, all or none, and return their folder.

        Without ``out``, that is a new one in ``runs/``. Only ``force`` replaces an earlier result.
        """
        if not isinstance(out, OutputFolder):
            out = OutputFolder(out, run_name(self.file, self.job), force, inputs=[self.file])
        with out.writing() as staging:
            save(self.model, staging / MODEL_FILE)
            self.write_extra_files(staging)
            write_json(self.to_dict(), staging / RESULT_FILE)
            self.report().save(staging / REPORT_FILE)
        return out.path
