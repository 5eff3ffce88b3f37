"""Which of a job's notes a user sees at once, and where the others go."""

from collections.abc import Iterable

from steepest.report import Block, Item, Items, Section
from steepest.tables import Note

# Decisions of the reader that lose nothing and seldom surprise. `steepest inspect` shows them.
_ROUTINE_CODES = frozenset(
    {
        "missing-word",
        "kept-word",
        "codes",
        "decimal-comma",
        "thousands-comma",
        "delimiter",
        "encoding",
    }
)
_MAX_NOTES = 12


def surprising(notes: Iterable[Note]) -> list[Note]:
    """``notes`` without repeats, and without the routine ones."""
    return [note for note in dict.fromkeys(notes) if note.code not in _ROUTINE_CODES]


def note_items(notes: Iterable[Note]) -> list[Block]:
    """The notes that a user should see at once."""
    shown = [Item(note.message) for note in surprising(notes)]
    if len(shown) > _MAX_NOTES:
        n_hidden = len(shown) - (_MAX_NOTES - 1)
        shown[_MAX_NOTES - 1 :] = [Item(f"{n_hidden} more are in the JSON result.")]
    return [Items(shown, "Notes")] if shown else []


def reading_section(notes: Iterable[Note], *first: Block) -> Section:
    """The last part of a report, with every decision of the reader."""
    items = [Item(note.message) for note in notes]
    blocks = [*first, Items(items)] if items else [*first]
    return Section("How the table was read", blocks, folded=True)
