from redis import RedisCluster


def set_like(db: RedisCluster, post: int, user: int, liked: bool) -> None:
    db.setbit(f"likes:{post}", user, liked)


def has_liked(db: RedisCluster, post: int, user: int) -> bool:
    return db.getbit(f"likes:{post}", user) == 1


def count(db: RedisCluster, post: int) -> int:
    return db.bitcount(f"likes:{post}")
