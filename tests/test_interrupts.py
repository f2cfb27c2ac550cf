"""Ctrl-C in the middle of a write."""

import signal
import threading
import time

import pytest

from toolpin import interrupts


def test_signals_wait_for_the_block_whichever_thread_gets_them():
    finished = threading.Event()
    (other := threading.Thread(target=finished.wait)).start()

    def write():
        with interrupts.deferred():
            signal.pthread_kill(other.ident, signal.SIGINT)
            time.sleep(0.05)
            finished.set()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write()
        assert finished.is_set()
    finally:
        finished.set()
        signal.signal(signal.SIGINT, before)
