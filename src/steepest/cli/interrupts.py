"""Hold back Ctrl-C while the main thread is inside the compiler, which cannot survive it."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_while_compiling() -> Iterator[None]:
    from numba.core import event

    main = threading.main_thread()
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_default and threading.current_thread() is main):
        yield
        return

    class Guard(event.Listener):
        depth, is_pending = 0, False

        def on_start(self, _event: event.Event) -> None:
            if threading.current_thread() is main:
                self.depth += 1

        def on_end(self, _event: event.Event) -> None:
            if threading.current_thread() is main:
                self.depth -= 1
                if self.is_pending:
                    self.interrupt()

        def interrupt(self, *_signal: object) -> None:
            self.is_pending = self.depth > 0
            if not self.is_pending:
                raise KeyboardInterrupt

    guard = Guard()
    signal.signal(signal.SIGINT, guard.interrupt)
    try:
        with event.install_listener("numba:compiler_lock", guard):
            yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
