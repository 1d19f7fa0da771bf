from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import tickets


def check(db: RedisCluster) -> None:
    tickets.open_sale(db, 7, seats=1001)
    granted = {}

    def buy(order: str) -> None:
        if tickets.reserve(db, 7, order, seats=2):
            granted[order.encode()] = b"2"

    with_fault(db, "show:7", buy, [f"order{number}" for number in range(600)])
    tickets.open_sale(db, 7, seats=1001)
    assert not tickets.reserve(db, 7, "refund", seats=-5)
    assert not tickets.reserve(db, 8, "no such show", seats=1)
    assert len(granted) == 500
    assert db.hgetall("{show:7}:orders") == granted
    assert db.get("{show:7}:left") == b"1"


with_each_client(check)
