import logging
from collections.abc import Callable
from threading import Event
from typing import Any

from redis import RedisCluster
from redis.exceptions import ResponseError

GROUP = "workers"
MAX_DELIVERIES = 5


def create(db: RedisCluster, queue: str) -> None:
    try:
        db.xgroup_create(queue, GROUP, id="0", mkstream=True)
    except ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise


def submit(db: RedisCluster, queue: str, job_id: str, body: bytes) -> None:
    db.xadd(queue, {"id": job_id, "body": body})


def work(
    db: RedisCluster,
    queue: str,
    worker: str,
    handle: Callable[[str, bytes], None],
    stop: Event,
    claim_ms: int = 60_000,
) -> None:
    while not stop.is_set():
        try:
            # CLAIM first takes over a job that was delivered claim_ms ago and never acknowledged.
            reply: Any = db.xreadgroup(
                GROUP, worker, {queue: ">"}, count=1, block=1000, claim_min_idle_time=claim_ms
            )
            for entry, job, _idle_ms, earlier_deliveries in reply[0][1] if reply else []:
                if earlier_deliveries < MAX_DELIVERIES:
                    handle(job[b"id"].decode(), job[b"body"])
                else:
                    db.xadd(f"{queue}:failed", job)
                db.xackdel(queue, GROUP, entry)
        except Exception:
            logging.exception("the job in hand, if any, will be delivered again")
            stop.wait(0.1)
