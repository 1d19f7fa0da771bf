"""Drives a six-node cluster through redis-py. Run by tests/tests/clients/main.rs: PORT PROTOCOL."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from redis import Redis
from redis.cluster import LoadBalancingStrategy, RedisCluster

HOST = "127.0.0.1"
PATIENCE_SECONDS = 30
KEYS = [f"key:{number}" for number in range(100)]
VALUES = [b"\x00\r\n\xff" + key.encode() for key in KEYS]


def check_commands(cluster: RedisCluster) -> None:
    assert cluster.flushall()
    for key, value in zip(KEYS, VALUES, strict=True):
        assert cluster.set(key, value, ex=1000)
    assert cluster.mget_nonatomic(KEYS) == VALUES
    assert sorted(cluster.scan_iter("key:*")) == sorted(key.encode() for key in KEYS)
    assert cluster.mset({"{user}a": 1, "{user}b": 2})
    assert cluster.mget("{user}a", "{user}b") == [b"1", b"2"]


def check_pipeline(cluster: RedisCluster) -> None:
    pipeline = cluster.pipeline()
    for number, key in enumerate(KEYS):
        pipeline.incrby(f"count:{key}", number)
        pipeline.get(key)
    assert pipeline.execute() == [reply for pair in enumerate(VALUES) for reply in pair]


def check_replica_reads(cluster: RedisCluster, port: int, protocol: int) -> None:
    replicas = [cluster.get_redis_connection(node) for node in cluster.get_replicas()]
    assert len(replicas) == 3
    for primary in cluster.get_primaries():
        assert cluster.get_redis_connection(primary).wait(1, 0) == 1

    def hits() -> int:
        return sum(int(replica.info("stats")["keyspace_hits"]) for replica in replicas)

    before = hits()
    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    reader = RedisCluster(HOST, port, protocol=protocol, load_balancing_strategy=strategy)
    assert [reader.get(key) for key in KEYS] == VALUES
    assert hits() - before == len(KEYS)


def check_failover(cluster: RedisCluster) -> None:
    """No increment fails, is lost or runs twice while the counter's primary hands over."""
    replica = cluster.get_node_from_key("counter", replica=True)
    assert replica is not None
    successor = Redis(replica.host, replica.port)
    deadline = time.monotonic() + PATIENCE_SECONDS
    count = cluster.incr("counter")
    with ThreadPoolExecutor() as pool:
        failover = pool.submit(successor.execute_command, "CLUSTER", "FAILOVER")
        while not failover.done():
            assert time.monotonic() < deadline
            count += 1
            assert cluster.incr("counter") == count
        assert failover.result() == b"OK"
    assert cluster.incr("counter") == count + 1
    assert successor.get("counter") == str(count + 1).encode()


def main(port: int, protocol: int) -> None:
    cluster = RedisCluster(HOST, port, protocol=protocol)
    check_commands(cluster)
    check_pipeline(cluster)
    check_replica_reads(cluster, port, protocol)
    check_failover(cluster)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
