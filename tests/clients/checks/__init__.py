"""A check for each recipe, run as `python -m checks.NAME PORT` by tests/tests/clients/."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from redis import RedisCluster, exceptions

from stage import HOST, PORT, order, wait_until

THREADS = 4

Item = TypeVar("Item")


class Repeating(RedisCluster):
    """Acts as if each command's first reply were lost. A kill has that effect only by luck."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]


class Interrupted(RedisCluster):
    """Calls `interruption` once, after the given number of further commands."""

    countdown = 0
    interruption: Callable[[], object]

    def interrupt_after(self, commands: int, interruption: Callable[[], object]) -> None:
        self.countdown, self.interruption = commands, interruption

    def execute_command(self, *args: Any, **options: Any) -> Any:
        reply = super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        self.countdown -= 1
        if self.countdown == 0:
            self.interruption()
        return reply


def with_each_client(check: Callable[[RedisCluster], None]) -> None:
    for client in [Repeating, RedisCluster]:
        with client(HOST, PORT) as db:
            db.flushall()
            check(db)


def insist(action: Callable[..., object], *args: object) -> None:
    """Repeats a call that outlasts the client's own retries, as on an overloaded machine."""

    def succeeds() -> bool:
        try:
            action(*args)
        except (exceptions.ConnectionError, exceptions.ClusterDownError):
            return False
        return True

    wait_until(f"{action} succeeds", succeeds)


def with_fault(
    db: RedisCluster, key: str, action: Callable[[Item], object], items: Sequence[Item]
) -> None:
    """Acts on every item from several threads, and after a third has the primary of `key` killed.

    The last third starts after the kill. A `Repeating` client brings its own fault instead.
    """
    third = len(items) // 3
    with ThreadPoolExecutor(THREADS) as pool:
        early = [pool.submit(insist, action, item) for item in items[:-third]]
        early[third].result()
        if not isinstance(db, Repeating):
            order("kill", key)
        for outcome in early + [pool.submit(insist, action, item) for item in items[-third:]]:
            outcome.result()
