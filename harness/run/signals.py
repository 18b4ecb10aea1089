"""Ctrl-C, SIGTERM and a hang-up: the first ends a run in good order, and a second gets the usual treatment."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def on_first_signal(act: Callable[[int], object], *, passes_on: bool = False) -> Iterator[None]:
    """passes_on: the earlier handler takes the signal too, after `act`."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in signal.Signals if is_main and number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    # Under nohup a hang-up is ignored, and must stay so.
    numbers = [number for number in numbers if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    before = {int(number): signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        while before:
            signal.signal(*before.popitem())

    def handle(number: int, frame: FrameType | None) -> None:
        earlier = before.get(number)
        restore()
        act(number)
        if passes_on and callable(earlier):
            earlier(number, frame)

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
