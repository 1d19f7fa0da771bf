from redis import RedisCluster

PARTS = 16


def key(user: int, part: int) -> str:
    return f"{{friends:{part}}}:{user}"


def befriend(db: RedisCluster, one: int, other: int) -> None:
    db.sadd(key(one, other % PARTS), other)
    db.sadd(key(other, one % PARTS), one)


def mutual(db: RedisCluster, one: int, other: int) -> set[int]:
    pipeline = db.pipeline()
    for part in range(PARTS):
        # The pipeline's own sinter() refuses to run on a cluster, whatever the keys.
        pipeline.execute_command("SINTER", key(one, part), key(other, part))
    return {int(friend) for part in pipeline.execute() for friend in part}
