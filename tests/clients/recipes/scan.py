from collections.abc import Iterator
from time import sleep

from redis import RedisCluster, exceptions


def cluster_scan(db: RedisCluster, pattern: str) -> Iterator[bytes]:
    cursor = b"0"
    while True:
        cursor, keys = db.execute_command("CLUSTERSCAN", cursor, "MATCH", pattern, "COUNT", 1000)
        yield from keys
        if cursor == b"0":
            return


def layout(db: RedisCluster) -> object:
    db.nodes_manager.initialize()  # Learn who the primaries are now.
    return db.cluster_info()["cluster_current_epoch"], db.cluster_slots()


def scan_each_node(db: RedisCluster, pattern: str, attempts: int = 10) -> set[bytes]:
    for _ in range(attempts):
        try:
            before = layout(db)
            keys = set(db.scan_iter(match=pattern, count=1000))
            if layout(db) == before:
                return keys
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            pass
        sleep(1)
    raise RuntimeError("the cluster changed during every scan")
