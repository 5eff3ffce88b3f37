"""lleaves, for a process of its own: it needs an older llvmlite than Numba does.

``LLEAVES_PATH`` names a folder with both:
``pip install --no-deps --target FOLDER lleaves 'llvmlite<0.45'``.
"""

import os
import sys
import tempfile
from pathlib import Path

_state = {}


def prepare(trees: str, X, threads: int) -> None:
    sys.path.insert(0, os.environ["LLEAVES_PATH"])
    import lleaves

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "trees.txt")).write_text(trees)
        model = lleaves.Model(path)
        model.compile()
    _state.update(model=model, X=X, threads=threads)


def predict() -> None:
    _state["model"].predict(_state["X"], _state["threads"])
