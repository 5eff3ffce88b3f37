"""How long work reports its progress."""

from collections.abc import Callable

# Called with the fraction done and a few words.
OnProgress = Callable[[float, str], None]


def no_progress(fraction: float, text: str) -> None:
    """The default ``on_progress``, which does nothing."""


def progress_stage(on_progress: OnProgress, start: float, stop: float) -> OnProgress:
    """The callback for a stage that takes the whole job from ``start`` to ``stop``."""
    return lambda fraction, text: on_progress(start + fraction * (stop - start), text)
