"""Ctrl-C, SIGTERM and SIGHUP, put off until the state can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from jaxpar.core.errors import STOP_SIGNALS, Interrupted

# Tools such as `timeout` send one signal twice.
_DOUBLE_SECONDS = 1.0
Result = TypeVar("Result")


class StopRequest:
    def __init__(self, run: Path):
        self.run = run
        self.signal = 0
        self.can_wait = False
        """There is something to save, and the loop will see the request."""
        self._when, self._abandoned = 0.0, False

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()  # No other can listen.
        numbers = [number for number in STOP_SIGNALS if in_main and not _under_nohup(number)]
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        except BaseException:
            # Raised inside a physics callback, it has come back as an error of JAX's.
            if self._abandoned:
                raise Interrupted(self.signal, self.run) from None
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _receive(self, number: int, _frame: object) -> None:
        if not self.signal:
            self.signal, self._when = number, time.monotonic()
        insists = number == signal.SIGINT and time.monotonic() - self._when > _DOUBLE_SECONDS
        if insists or not self.can_wait:
            self._abandoned = True
            raise KeyboardInterrupt


def _under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


def interruptibly(work: Callable[[], Result]) -> Result:
    """Do `work` in another thread: this one would not hear a signal while XLA compiles."""
    worker = ThreadPoolExecutor(max_workers=1)
    result = worker.submit(work)
    worker.shutdown(wait=False)
    return result.result()
