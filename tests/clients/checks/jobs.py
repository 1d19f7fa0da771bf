import logging
from functools import partial
from typing import Any

from redis import RedisCluster

from checks import Repeating, with_each_client, with_fault
from recipes import jobs
from stage import HOST, PORT, running, wait_until

QUEUE = "mail"
BODIES = {f"job{number}": b"\x00body of %d" % number for number in range(150)}


def check(db: RedisCluster) -> None:
    done, attempts = {}, []

    def handle(job: str, body: bytes) -> None:
        attempts.append(job)
        if job == "poison" or (job == "flaky" and attempts.count(job) == 1):
            raise ValueError(job)
        done[job] = body

    jobs.create(db, QUEUE)
    for job in ["orphan", "flaky", "poison"]:
        jobs.submit(db, QUEUE, job, b"")
    assert db.xreadgroup(jobs.GROUP, "crashed", {QUEUE: ">"}, count=1)

    # A worker that lost every second delivery could lose all five of one job.
    steady = RedisCluster(HOST, PORT) if isinstance(db, Repeating) else db
    workers = [partial(jobs.work, steady, QUEUE, name, handle, claim_ms=200) for name in "ab"]
    with running(*workers):
        with_fault(db, QUEUE, lambda job: jobs.submit(db, QUEUE, *job), list(BODIES.items()))
        wait_until("the queue is empty", lambda: db.xlen(QUEUE) == 0)

    assert done == BODIES | {"orphan": b"", "flaky": b""}
    assert db.xpending(QUEUE, jobs.GROUP)["pending"] == 0
    failed: Any = db.xrange(f"{QUEUE}:failed")
    assert {job[b"id"] for _, job in failed} == {b"poison"}
    assert 1 < attempts.count("poison") <= jobs.MAX_DELIVERIES * len(failed)


logging.disable(logging.ERROR)
with_each_client(check)
