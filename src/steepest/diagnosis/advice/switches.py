"""The step of switching to a reference model."""

from steepest.diagnosis.advice.gains import StepProposal
from steepest.diagnosis.introspection import family_of
from steepest.diagnosis.records import Step
from steepest.diagnosis.references import FAMILY_NAMES, ReferenceModels


def propose_switches(references: ReferenceModels) -> list[StepProposal]:
    """A step for each reference model that could be fitted."""
    proposals = []
    for family, trial in references.competitors().items():
        action = f"Switch to {FAMILY_NAMES[family]}"
        step = Step(action=action, kind="switch", estimator=references.pipeline(family))
        proposals.append(StepProposal(step, trial))
    return proposals


def drop_redundant_switch(steps: list[Step], family: str) -> list[Step]:
    """Leave out the switch to the model's own family, unless it beats every other step by 10%."""
    own = next(
        (step for step in steps if step.kind == "switch" and family_of(step.estimator) == family),
        None,
    )
    others = [step for step in steps if step is not own]
    if not (own and own.helped and all(own.gain > 1.1 * step.gain for step in others)):
        return others
    own.action += ", with other settings"
    return steps
