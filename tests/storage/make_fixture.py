"""Save models of the current format, with their answers: python tests/storage/make_fixture.py

Run it once for each new format. The files of a released format must never be made again.
"""

import json
from pathlib import Path

from saved_models import GROUPS, answers

import steepest
from steepest.storage import FORMAT

if __name__ == "__main__":
    for group, build in GROUPS.items():
        models = build()
        path = Path(__file__).with_name(f"format-{FORMAT}-{group}.steepest")
        steepest.save(models, path)
        expected = {name: answers(name, one) for name, one in models.items()}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
