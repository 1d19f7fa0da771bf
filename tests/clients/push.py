"""Runs RPUSH for tests/tests/clients/libraries.rs, with default settings: LIBRARY PORT."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

import redis

HOST = "127.0.0.1"


async def connect(library: str, port: int) -> Callable[[str, str], Awaitable[object]]:
    if library == "glide":
        import glide

        glide.Logger.set_logger_config(glide.LogLevel.OFF)  # It logs to standard output.
        settings = glide.GlideClusterClientConfiguration([glide.NodeAddress(HOST, port)])
        client = await glide.GlideClusterClient.create(settings)
        return lambda key, number: client.rpush(key, [number])
    if library == "asyncio":
        return redis.asyncio.RedisCluster(HOST, port).rpush
    blocking = redis.RedisCluster(HOST, port)
    return lambda key, number: asyncio.to_thread(blocking.rpush, key, number)


async def main(library: str, port: int) -> None:
    push = await connect(library, port)
    while request := await asyncio.to_thread(sys.stdin.readline):
        try:
            print(await push(*request.split()), flush=True)
        except Exception as error:
            print(repr(error), flush=True)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
