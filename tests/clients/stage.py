"""What the scripts that tests/tests/clients/ runs have in common.

A script is given the port of one node of six. It asks for a fault by printing a line, and reads a
line back once that is done: tests/tests/clients/script.rs lists the orders.
"""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

HOST = "127.0.0.1"
PORT = int(sys.argv[1])
PATIENCE_SECONDS = 25


def order(verb: str, key: str = "") -> None:
    print(verb, key, flush=True)
    assert sys.stdin.readline() == "done\n"


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.01)


@contextmanager
def running(*loops: Callable[[Event], object]) -> Iterator[None]:
    """Runs each loop in a thread, and at the end stops it and raises what it raised."""
    stop = Event()
    with ThreadPoolExecutor(len(loops)) as pool:
        outcomes = [pool.submit(loop, stop) for loop in loops]
        try:
            yield
        finally:
            stop.set()
            for outcome in outcomes:
                outcome.result()
