"""BullMQ finishes every job while its queue's slot moves and its primary is killed: PORT."""

import asyncio
from typing import Any

from bullmq import Job, Queue, Worker
from redis import exceptions
from redis.asyncio import RedisCluster

from stage import HOST, PATIENCE_SECONDS, PORT, order

JOBS = 90
FAULTS = {30: "move", 60: "kill"}
# A job whose delivery is lost with a connection waits out these, a minute by default.
TIMES = {"lockDuration": 3000, "stalledInterval": 1000, "runRetryDelay": 100}


def options() -> dict[str, Any]:
    return {"connection": RedisCluster(HOST, PORT, decode_responses=True), "prefix": "{bull}"}


async def double(job: Job, _token: str) -> int:
    await asyncio.sleep(0.02)
    return 2 * int(job.data["number"])


async def add(queue: Queue, number: int) -> None:
    """With an id of the caller's, adding a job again does nothing."""
    while True:
        try:
            delay = 100 if number % 10 == 0 else 0
            await queue.add("double", {"number": number}, {"jobId": f"n{number}", "delay": delay})
            return
        except (exceptions.ConnectionError, exceptions.ClusterDownError):
            await asyncio.sleep(0.1)


async def main() -> None:
    queue = Queue("numbers", options())
    worker = Worker("numbers", double, options() | TIMES | {"concurrency": 4, "maxStalledCount": 9})
    faults: list[asyncio.Task[None]] = []
    for number in range(JOBS):
        if number in FAULTS:
            await asyncio.gather(*faults)
            faults.append(asyncio.create_task(asyncio.to_thread(order, FAULTS[number], "bull")))
        await add(queue, number)
    await asyncio.gather(*faults)
    await add(queue, JOBS)

    async with asyncio.timeout(PATIENCE_SECONDS):
        while await queue.getCompletedCount() <= JOBS:
            await asyncio.sleep(0.05)
    results = {job.id: job.returnvalue for job in await queue.getCompleted()}
    assert results == {f"n{number}": 2 * number for number in range(JOBS + 1)}, results
    counts = await queue.getJobCounts("waiting", "active", "delayed", "failed")
    assert not any(counts.values()), counts
    await worker.close(force=True)
    await queue.close()


asyncio.run(main())
