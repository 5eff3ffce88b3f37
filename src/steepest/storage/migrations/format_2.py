"""From format 2 to format 3, whose columns store more of how to read new rows."""

from steepest.storage.records import Upgrade

# With these values, a column reads new rows as it did before.
_COLUMN_FIELDS = {
    "pile_ups": (),
    "bounds": (),
    "first_year": 1950,
    "exact_case": False,
    "converts": False,
    "gap_level": None,
}
UPGRADES = {"Column": Upgrade("Column", then=lambda state: state.update(_COLUMN_FIELDS))}
