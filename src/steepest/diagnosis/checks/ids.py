"""Row ids among the features."""

from steepest.diagnosis.checks.ablation import ablate
from steepest.diagnosis.records import Finding
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.trials import Trial
from steepest.report import listed


def check_id_columns(
    cv: ScreeningValidator, main: Trial, references: ReferenceModels
) -> list[Finding]:
    names = cv.table().columns
    columns = [index for index, name in enumerate(names) if cv.data.is_id(name)]
    if not columns or len(columns) == len(names):
        return []
    ids = [names[index] for index in columns]
    evidence, scores = ablate(cv, main, references, columns)
    what = "looks like a row id" if len(ids) == 1 else "look like row ids"
    message = f"{listed(map(repr, ids))} {what}, which can say nothing about new rows. {scores}"
    return [Finding(code="id-column", columns=ids, message=message.strip(), evidence=evidence)]
