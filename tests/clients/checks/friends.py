from itertools import combinations
from random import Random

from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import friends

USERS = range(40)


def check(db: RedisCluster) -> None:
    pairs = Random(1).sample(list(combinations(USERS, 2)), 300)
    assert len({db.get_node_from_key(friends.key(0, part)) for part in range(friends.PARTS)}) == 3
    with_fault(db, friends.key(0, 0), lambda pair: friends.befriend(db, *pair), pairs)

    def known_to(user: int) -> set[int]:
        return {one + other - user for one, other in pairs if user in (one, other)}

    for user in USERS:
        for other in [user, (user + 1) % len(USERS)]:
            assert friends.mutual(db, user, other) == known_to(user) & known_to(other)


with_each_client(check)
