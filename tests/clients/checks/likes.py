from random import Random

from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import likes


def check(db: RedisCluster) -> None:
    users = Random(1).sample(range(10_000_000), 300)

    def react(user: int) -> None:
        likes.set_like(db, 1, user, True)
        if user % 3 == 0:
            likes.set_like(db, 1, user, False)

    with_fault(db, "likes:1", react, users)
    fans = [user for user in users if user % 3]
    assert [user for user in users if likes.has_liked(db, 1, user)] == fans
    assert (likes.count(db, 1), likes.count(db, 2)) == (len(fans), 0)
    assert db.strlen("likes:1") == max(users) // 8 + 1


with_each_client(check)
