"""What ``diagnose`` returns: the records of a diagnosis, with ways to show and save them."""

import os

from steepest.diagnosis.pages.sections import build_report
from steepest.diagnosis.records import DiagnosisRecord
from steepest.report import Report


class Diagnosis(DiagnosisRecord):
    """The result of ``diagnose``. Print it, show it in a notebook, or ``save`` it as a page."""

    def report(self) -> Report:
        return build_report(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        self.report().save(path)

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()
