import logging
import re
from collections.abc import Callable, Iterable
from threading import Event
from time import monotonic
from typing import cast

from redis import RedisCluster
from redis.exceptions import RedisClusterException, RedisError

ARRIVE = """
redis.call('SET', KEYS[2], 1, 'EX', ARGV[2])
redis.call('SETBIT', KEYS[1], ARGV[1], 1)
"""
# A viewer may be back by the time that the event arrives, so look at the key again.
DROP_ABSENT = """
for i, user in ipairs(ARGV) do
  if redis.call('EXISTS', KEYS[i + 1]) == 0 then redis.call('SETBIT', KEYS[1], user, 0) end
end
"""
VIEWER = re.compile(rb"\{room:(\d+)\}:viewer:(\d+)")


def keys(room: int, users: list[int]) -> list[str]:
    return [f"{{room:{room}}}:online", *(f"{{room:{room}}}:viewer:{user}" for user in users)]


def heartbeat(db: RedisCluster, room: int, user: int, seconds: int = 30) -> None:
    db.eval(ARRIVE, 2, *keys(room, [user]), user, seconds)


def count(db: RedisCluster, room: int) -> int:
    return db.bitcount(keys(room, [])[0])


def viewers(db: RedisCluster, room: int) -> list[int]:
    bitmap = cast(bytes, db.get(keys(room, [])[0]) or b"")
    used = ((index, byte) for index, byte in enumerate(bitmap) if byte)
    return [8 * index + bit for index, byte in used for bit in range(8) if byte & (128 >> bit)]


def drop_absent(db: RedisCluster, room: int, users: list[int]) -> None:
    for start in range(0, len(users), 500):
        batch = users[start : start + 500]
        db.eval(DROP_ABSENT, 1 + len(batch), *keys(room, batch), *batch)


def watch(
    db: RedisCluster, rooms: Callable[[], Iterable[int]], stop: Event, sweep_seconds: float = 60
) -> None:
    while not stop.is_set():
        try:
            with db.pubsub(node=db.get_random_primary_node()) as events:
                events.subscribe("__keyevent@0__:expired")
                next_sweep = monotonic() + sweep_seconds
                while not stop.is_set():
                    event = events.get_message(timeout=0.5) or {"type": None}
                    if event["type"] == "message" and (match := VIEWER.fullmatch(event["data"])):
                        drop_absent(db, int(match[1]), [int(match[2])])
                    if event["type"] == "subscribe" or monotonic() > next_sweep:
                        for room in rooms():
                            drop_absent(db, room, viewers(db, room))
                        next_sweep = monotonic() + sweep_seconds
        except (RedisError, RedisClusterException) as error:
            logging.warning("subscribing again after: %s", error)
            stop.wait(0.5)
