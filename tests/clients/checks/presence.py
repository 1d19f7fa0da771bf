from threading import Event

from redis import RedisCluster

from checks import Repeating, with_each_client, with_fault
from recipes import presence
from stage import running, wait_until

NEVER = 3600
# More than one batch of the sweep, on every bit of a byte.
USERS = range(0, 3 * 600, 3)


def room_beside_the_watcher(db: RedisCluster) -> int:
    """A room whose primary also holds the subscription, so that one kill takes both."""

    def subscribed() -> list[object]:
        return [node for node in db.get_primaries() if db.pubsub_channels(target_nodes=node)]

    wait_until("the watcher subscribes", subscribed)
    nodes = subscribed()
    return next(room for room in range(100) if db.get_node_from_key(f"room:{room}") in nodes)


def check(db: RedisCluster) -> None:
    rooms = range(100)
    swept = Event()

    def watch(stop: Event, sweep_seconds: float = NEVER) -> None:
        def live_rooms() -> range:
            swept.set()
            return rooms

        presence.watch(db, live_rooms, stop, sweep_seconds)

    def last_heartbeat(room: int, users: range) -> None:
        for user in users:
            presence.heartbeat(db, room, user, seconds=1)

    def expect(what: str, room: int, users: range) -> None:
        wait_until(what, lambda: presence.viewers(db, room) == list(users))
        assert presence.count(db, room) == len(users)

    with running(watch):
        room = room_beside_the_watcher(db)
        wait_until("the first sweep", swept.is_set)
        swept.clear()

        def visit(user: int) -> None:
            presence.heartbeat(db, room, user, seconds=1)
            if user < USERS[580]:
                presence.heartbeat(db, room, user, seconds=NEVER)

        with_fault(db, f"room:{room}", visit, USERS[::-1])
        expect("those who left around the kill are gone", room, USERS[:580])
        wait_until("the watcher is back", lambda: swept.is_set() or isinstance(db, Repeating))

        # No sweep is due, so only events can tell. Rooms 0 to 5 lie on all three shards.
        last_heartbeat(room, USERS[560:580])
        others = [other for other in range(6) if other != room]
        for other in others:
            last_heartbeat(other, USERS[:2])
        expect("events tell who left", room, USERS[:560])
        for other in others:
            expect("every shard's events arrive", other, USERS[:0])

    last_heartbeat(room, USERS[540:560])
    wait_until("the keys expire", lambda: not db.exists(*presence.keys(room, [USERS[559]])[1:]))
    expect("nobody has heard of it", room, USERS[:560])
    with running(watch):
        expect("a new watcher sweeps", room, USERS[:540])

    with running(lambda stop: watch(stop, sweep_seconds=0.1)):
        for left in [539, 538]:
            # A deletion raises no expiry event, like one that was lost.
            db.delete(presence.keys(room, [USERS[left]])[1])
            expect("the sweep comes round", room, USERS[:left])


with_each_client(check)
