import signal

import pytest
from numba.core.compiler_lock import global_compiler_lock

from steepest.cli.interrupts import deferred_while_compiling


def test_ctrl_c_waits_for_the_compiler_to_finish():
    previous, steps = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt), deferred_while_compiling():
            with global_compiler_lock:
                signal.raise_signal(signal.SIGINT)
                steps.append("compiled")
            steps.append("went on")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert steps == ["compiled"]
