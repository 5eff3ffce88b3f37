"""A process that runs entries of ``workloads.WORKLOADS`` by name, to fill the kernel cache."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import Any

from steepest.core.errors import SteepestError


class CompileWorker:
    """A fresh interpreter: unlike one from multiprocessing, it does not run the user's script."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "steepest.jobs.compile.workloads"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the caller.
        )

    def start(self, name: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{name}\n".encode())

    def run(self, name: str) -> None:
        self.start(name)
        while line := self._process.stdout.readline():
            if line.strip() == name.encode():
                return
        self._errors.seek(0)
        cause = self._errors.read().strip().rpartition("\n")[2] or "perhaps for lack of memory"
        raise SteepestError(
            f"The process that was compiling {name} stopped ({cause}). To use fewer at once, set "
            "OMP_NUM_THREADS=1."
        )

    def close(self) -> None:
        with self._errors, self._process:
            self._process.kill()
