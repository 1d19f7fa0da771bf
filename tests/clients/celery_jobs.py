"""Celery, and redis-py's Sentinel, lose nothing when a group's primary is killed: ROLE PORT...

As `worker` it runs jobs. As `sender` it queues them, and prints `kill` when the primary should die.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from celery import Celery
from redis import Redis, exceptions
from redis.sentinel import Sentinel

HOST = "127.0.0.1"
ROLE, PORTS = sys.argv[1], [int(port) for port in sys.argv[2:]]
JOBS = 60
GATE = 10
PATIENCE_SECONDS = 60

app = Celery(broker=";".join(f"sentinel://{HOST}:{port}/1" for port in PORTS))
app.conf.update(
    broker_transport_options={"master_name": "mymaster"},
    task_acks_late=True,
    worker_prefetch_multiplier=1,
)
sentinel = Sentinel([(HOST, port) for port in PORTS])
notes = cast(Redis, sentinel.master_for("mymaster", db=2, decode_responses=True))


def wait_until(condition: Callable[[], object]) -> None:
    """redis-py's Sentinel does not wait for a failover, so a failed call counts as "not yet"."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        with suppress(exceptions.ConnectionError, exceptions.ReadOnlyError):
            if condition():
                return
        assert time.monotonic() < deadline, notes.smembers("done")
        time.sleep(0.02)


def work(number: int) -> None:
    """One job holds the worker up, so that the kill finds the later ones in the queue."""
    if number == GATE:
        wait_until(lambda: notes.set("held", 1))
        wait_until(lambda: notes.exists("killed"))
    wait_until(lambda: notes.sadd("done", number) is not None)


job = app.task(name="work")(work)

if ROLE == "worker":
    app.worker_main(["worker", "--pool=solo", "--without-mingle", "--loglevel=ERROR"])
else:
    for number in range(JOBS // 2):
        job.delay(number)
    wait_until(lambda: notes.exists("held"))
    print("kill", flush=True)
    sys.stdin.readline()
    wait_until(lambda: notes.set("killed", 1))
    for number in range(JOBS // 2, JOBS):
        job.delay(number)
    wait_until(lambda: notes.smembers("done") == {str(number) for number in range(JOBS)})
    print("done", flush=True)
