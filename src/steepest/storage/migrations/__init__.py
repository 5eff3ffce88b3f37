"""What changed between formats. A released table of changes is never edited."""

from steepest.core.errors import SteepestError
from steepest.storage.migrations import format_1, format_2, format_3, format_4, format_5
from steepest.storage.records import Record

# By the format that they start from.
_UPGRADES = {
    1: format_1.UPGRADES,
    2: format_2.UPGRADES,
    3: format_3.UPGRADES,
    4: format_4.UPGRADES,
    5: format_5.UPGRADES,
}
FORMAT = max(_UPGRADES) + 1


def migrate(records: list[Record], saved_format: int) -> None:
    """Bring ``records`` up to the current format, in place. Each follows those that it holds."""
    if type(saved_format) is not int or saved_format < 1:
        raise SteepestError("it has no format number")
    for number in range(saved_format, FORMAT):
        known, upgraded = set(records), []
        for record in records:
            if upgrade := _UPGRADES[number].get(record.name):
                upgrade.apply(record)
            # An upgrade may gather some fields into a new record, which later ones must reach.
            parts = (value for value in record.state.values() if isinstance(value, Record))
            upgraded += [*(part for part in parts if part not in known), record]
        records = upgraded
