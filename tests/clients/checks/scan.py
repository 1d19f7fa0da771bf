from redis import RedisCluster

from checks import Interrupted, insist
from recipes import scan
from stage import HOST, PORT, order

# One slot takes several calls to scan, so a fault finds the cursor in the middle of it.
WANTED = {f"session:{{big}}:{number}" for number in range(5000)}
WANTED |= {f"session:{number}" for number in range(100)}
OTHERS = {f"cart:{number}" for number in range(100)}


def kill() -> None:
    order("kill", "big")


def kill_and_restart() -> None:
    """The client reconnects without an error, to a process that reads the cursor differently."""
    kill()
    order("heal")


def kill_and_wait() -> None:
    """Another client waits out the failover, so this one has yet to learn of it."""
    with RedisCluster(HOST, PORT) as other:
        kill()
        insist(other.exists, "big")


def move() -> None:
    order("move", "big")


db = Interrupted(HOST, PORT)
db.mset_nonatomic(dict.fromkeys(WANTED | OTHERS, 1))
expected = {key.encode() for key in WANTED}
for fault in [kill, kill_and_restart, move]:
    order("heal")
    # Two commands read the layout, and two scan.
    db.interrupt_after(4, fault)
    assert scan.scan_each_node(db, "session:*") == expected
    assert db.countdown < 0

for fault in [kill_and_wait, move]:
    order("heal")
    found = set()
    for count, key in enumerate(scan.cluster_scan(db, "session:*")):
        found.add(key)
        if count == len(expected) // 2:
            fault()
    assert found == expected
