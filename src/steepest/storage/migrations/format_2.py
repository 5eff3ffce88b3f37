"""From format 2 to format 3, whose columns store more of how to read new rows."""

from typing import Any

from steepest.storage.records import Upgrade


def _upgrade_column(state: dict[str, Any]) -> None:
    """With these values, a column reads new rows as it did before."""
    state |= {
        "pile_ups": (),
        "bounds": (),
        "first_year": 1950,
        "exact_case": False,
        "gap_level": None,
    }
    if state["unit"] == "multiples":  # Any column of bare numbers now takes 1.2k.
        state["unit"] = ""


UPGRADES = {"Column": Upgrade("Column", then=_upgrade_column)}
