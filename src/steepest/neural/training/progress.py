"""The progress bar of a fit."""

import contextlib
import sys
from collections.abc import Callable, Iterator

ProgressCallback = Callable[[float, str], None]  # Takes the fraction done and a description.


@contextlib.contextmanager
def progress_bar(progress: bool | ProgressCallback) -> Iterator[ProgressCallback | None]:
    """The callback that a fit reports to. ``True`` draws a bar in a terminal or a notebook."""
    if callable(progress):
        yield progress
        return
    if not (progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=1.0)
        yield lambda done, text: bar.update(task, completed=done, description=text)
        bar.update(task, completed=1.0)
